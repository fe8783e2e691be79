//! The two phases that concern the host.

use std::{net::IpAddr, time::Duration};

use coppice_actors::{Context, Key, Stop};
use kube::{Resource, ResourceExt};

use crate::kinds::{BareMetalHost, DataImage};

const RECHECK: Duration = Duration::from_secs(30);
const MANAGED: &str = "image-based-install-managed";

fn state(host: &BareMetalHost) -> &str {
    host.status.as_ref().map_or("", |status| &status.provisioning.state)
}

pub(super) fn validate(host: &BareMetalHost, machine_network: &str) -> Result<(), Stop> {
    let uninspected = host.annotations().get("inspect.metal3.io").is_some_and(|value| value == "disabled");
    if host.spec.externally_provisioned || uninspected {
        return Ok(());
    }
    let (key, state) = (Key::of(host), state(host));
    if state != "available" {
        return Err(Stop::wait_for(RECHECK, format!("BareMetalHost {key} is {state:?}, not \"available\"")));
    }
    let Some(hardware) = host.status.as_ref().and_then(|status| status.hardware.as_ref()) else {
        return Err(Stop::wait_for(RECHECK, format!("BareMetalHost {key} has no hardware details yet")));
    };
    if machine_network.is_empty() {
        return Ok(());
    }
    let network = Network::parse(machine_network)
        .ok_or_else(|| Stop::fail(format!("spec.machineNetwork: {machine_network:?} is not a CIDR")))?;
    match hardware.nics.iter().any(|nic| nic.ip.parse().is_ok_and(|address| network.contains(address))) {
        true => Ok(()),
        false => Err(Stop::retry(format!("BareMetalHost {key} has no address in {machine_network}"))),
    }
}

/// Attaches the image at `url` to the host, and starts the host on it.
pub(super) async fn boot(host: &BareMetalHost, url: &str, cool_down: Duration, cx: &Context) -> Result<(), Stop> {
    let key = Key::of(host);
    let create = |image: &mut DataImage| {
        if image.metadata.uid.is_none() {
            image.spec.url = url.into();
            image.owner_references_mut().extend(host.controller_owner_ref(&()));
        }
    };
    cx.ensure_unowned(&key, create).await?;
    let image: DataImage = cx.require(&key).await?;
    if image.metadata.deletion_timestamp.is_some() {
        return Err(Stop::wait_for(RECHECK, format!("DataImage {key} is still being deleted")));
    }
    let age =
        image.creation_timestamp().and_then(|created| coppice_clock::now().duration_since(created.0).try_into().ok());
    if age.unwrap_or(Duration::ZERO) < cool_down {
        return Err(Stop::wait_for(cool_down, format!("DataImage {key} is younger than {cool_down:?}")));
    }

    // The mark keeps a later pass from rebooting a host that is installing.
    if host.annotations().contains_key(MANAGED) {
        return Ok(());
    }
    let state = state(host);
    if !matches!(state, "available" | "externally provisioned") {
        let wanted = r#""available" or "externally provisioned""#;
        return Err(Stop::wait(format!("BareMetalHost {key} is {state:?}, not {wanted}")));
    }
    let attached = image.status.is_some_and(|status| !status.attached_image.url.is_empty());
    let start = |host: &mut BareMetalHost| {
        host.spec.online = true;
        for annotation in [MANAGED].into_iter().chain((!attached).then_some("reboot.metal3.io")) {
            host.annotations_mut().entry(annotation.into()).or_default();
        }
    };
    cx.update(&key, start).await?;
    Ok(())
}

pub(crate) struct Network {
    base: IpAddr,
    host_bits: u32,
}

impl Network {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (base, prefix) = text.split_once('/')?;
        let base: IpAddr = base.parse().ok()?;
        let width: u32 = if base.is_ipv4() { 32 } else { 128 };
        Some(Self { base, host_bits: width.checked_sub(prefix.parse().ok()?)? })
    }

    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        let differing = match (self.base, address) {
            (IpAddr::V4(base), IpAddr::V4(address)) => (base.to_bits() ^ address.to_bits()).into(),
            (IpAddr::V6(base), IpAddr::V6(address)) => base.to_bits() ^ address.to_bits(),
            _ => return false,
        };
        differing.checked_shr(self.host_bits).unwrap_or(0) == 0
    }
}
