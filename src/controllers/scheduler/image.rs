//! Which scheduler images may run. The scheduler can bind and delete any pod, so not just any.

use coppice_actors::{Error, Reader};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ServiceAccount};
use kube::ResourceExt;

use crate::{
    Settings,
    manifests::scheduler::{deployment::INHERITED_IMAGE, names::NAME},
};

/// The annotation that the runtime puts on all that it writes.
const WRITTEN_BY_COPPICE: &str = "coppice.dev/controller";

/// The product builds that the Go operator trusts: its present release and the one before.
const BUILT_IN: [&str; 2] = [
    "sha256:55d3fe347f35c257b6f828ec0da1aeef057f723bbcec1576d4d0f9018fb74fe7",
    "sha256:fe33777a6227cfc85949982b9b01c56abc03eab6fad7104132b54d7c940feb8c",
];

pub(super) enum Trust {
    AnyImage,
    Digests(Vec<String>),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Refusal {
    #[error("imageSpec: it is empty")]
    Empty,
    #[error("image {0:?} must be referenced by digest, not by tag")]
    Tag(String),
    #[error("image {image:?} has malformed digest {digest:?}: expected sha256: and 64 lower-case hex digits")]
    Malformed { image: String, digest: String },
    #[error(
        "image {image:?} digest {digest:?} is not in the trusted list. \
         To trust it, add it to SCHEDULER_IMAGE_DIGESTS in the operator's environment"
    )]
    Untrusted { image: String, digest: String },
}

impl Trust {
    pub(super) fn new(settings: &Settings) -> Self {
        if !settings.validate_scheduler_image {
            return Self::AnyImage;
        }
        let (extra, malformed): (Vec<_>, _) = settings.scheduler_digests.iter().cloned().partition(|d| is_digest(d));
        for digest in malformed {
            tracing::warn!(digest, "ignoring a malformed scheduler image digest");
        }
        Self::Digests(BUILT_IN.map(String::from).into_iter().chain(extra).collect())
    }

    /// The `inherited` image passes: the Go operator accepted it, and took any before 4.22.
    pub(super) fn check(&self, image: &str, inherited: Option<&str>) -> Result<(), Refusal> {
        if image.trim().is_empty() {
            return Err(Refusal::Empty);
        }
        let Self::Digests(trusted) = self else { return Ok(()) };
        if inherited == Some(image) {
            return Ok(());
        }
        let (_, digest) = image.split_once('@').ok_or_else(|| Refusal::Tag(image.into()))?;
        let (image, digest) = (image.to_owned(), digest.to_owned());
        if !is_digest(&digest) {
            return Err(Refusal::Malformed { image, digest });
        }
        if trusted.contains(&digest) { Ok(()) } else { Err(Refusal::Untrusted { image, digest }) }
    }

    /// The image that the scheduler ran when Coppice took it over, if it would otherwise be refused. One that is put into
    /// a Deployment of Coppice's does not count.
    pub(super) async fn inherited(&self, namespace: &str, cx: &Reader) -> Result<Option<String>, Error> {
        let deployment = cx.get::<Deployment>((namespace, NAME)).await?.unwrap_or_default();
        let containers = deployment.spec.iter().flat_map(|spec| &spec.template.spec).flat_map(|pod| &pod.containers);
        let running =
            containers.filter(|container| container.name == NAME).find_map(|container| container.image.clone());
        let is_inherited = !deployment.annotations().contains_key(WRITTEN_BY_COPPICE);
        if is_inherited && running.as_ref().is_some_and(|image| self.check(image, None).is_err()) {
            return Ok(running);
        }
        let account = cx.get::<ServiceAccount>((namespace, NAME)).await?.unwrap_or_default();
        Ok([account.annotations(), deployment.annotations()]
            .into_iter()
            .find_map(|all| all.get(INHERITED_IMAGE).cloned()))
    }
}

fn is_digest(text: &str) -> bool {
    let is_hex = |digits: &str| digits.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    text.strip_prefix("sha256:").is_some_and(|digits| digits.len() == 64 && is_hex(digits))
}
