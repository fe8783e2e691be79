//! Starting and restarting the servers of one cluster.

use std::{
    fs, io,
    net::{Ipv4Addr, TcpListener},
    path::{Path, PathBuf},
    time::Duration,
};

use indexmap::IndexSet;
use kube::{Client, Config, client::Body};
use tokio::{
    net::TcpStream,
    runtime::{self, Handle},
    sync::Mutex,
    time::{Instant, sleep, timeout},
};

use super::{
    backup::Etcd,
    binaries::Binaries,
    credentials::Credentials,
    flags,
    inventory::Inventory,
    process::{Enclosure, Process},
};
use crate::Error;

/// Generous, because a test run may start many servers on few cores.
const READY_DEADLINE: Duration = Duration::from_secs(180);
const PROBE_DEADLINE: Duration = Duration::from_secs(5);
const PROBE_INTERVAL: Duration = Duration::from_millis(50);
const PORT_ATTEMPTS: u32 = 5;
const APISERVER: &str = "kube-apiserver";

pub(crate) struct Server {
    apiserver: Mutex<Process>,
    etcd: Mutex<Process>,
    etcd_setup: Etcd,
    _controller_manager: Option<Process>,
    enclosure: Enclosure,
    apiserver_binary: PathBuf,
    apiserver_flags: Vec<String>,
    config: Config,
    kubeconfig: PathBuf,
    kubectl: Option<PathBuf>,
    inventory: Inventory,
    /// A client works only while the runtime that made it does, so it is kept with that runtime's id.
    recent_client: parking_lot::Mutex<Option<(runtime::Id, Client)>>,
}

impl Server {
    pub(super) async fn start(binaries: &Binaries, controllers: &[String]) -> Result<Self, Error> {
        let mut attempt = 1;
        loop {
            match Self::start_once(binaries, controllers).await {
                Err(error) if lost_port(&error) && attempt < PORT_ATTEMPTS => attempt += 1,
                outcome => return outcome,
            }
        }
    }

    async fn start_once(binaries: &Binaries, controllers: &[String]) -> Result<Self, Error> {
        let enclosure = Enclosure::new().map_err(Error::io("prepare a temporary folder"))?;
        let [etcd_port, peer_port, port, manager_port] = free_ports().map_err(Error::io("find free ports"))?;
        let credentials = Credentials::issue(enclosure.folder()).map_err(Error::io("issue credentials"))?;
        let config_for = |port| credentials.config(port).map_err(Error::io("configure a client"));
        let config = config_for(port)?;
        let kubeconfig = enclosure.folder().join(flags::KUBECONFIG);
        fs::write(&kubeconfig, format!("{:#}\n", credentials.kubeconfig(port)))
            .map_err(Error::io("write the kubeconfig"))?;

        let etcd_setup = Etcd { binary: binaries.etcd.clone(), client_port: etcd_port, peer_port };
        let mut etcd = start_etcd(&enclosure, &etcd_setup).await?;

        let apiserver_flags = flags::apiserver(port, etcd_port);
        let mut apiserver = enclosure.spawn(APISERVER, &binaries.apiserver, &apiserver_flags)?;
        // The API server makes its namespaces in the background, and readiness does not wait for them.
        let ready = until_answering(&mut apiserver, &config, &["/readyz", "/api/v1/namespaces/default"]).await;
        // If etcd is dead, that is the cause, or else its port belongs to another cluster's.
        etcd.check_alive().and(ready)?;
        let inventory = Inventory::take(&connect(&config)?).await?;

        let mut controller_manager = None;
        if let Some(binary) = &binaries.controller_manager {
            let flags = flags::controller_manager(manager_port, controllers);
            let mut manager = enclosure.spawn("kube-controller-manager", binary, &flags)?;
            let mut anonymous = config_for(manager_port)?;
            anonymous.auth_info.token = None;
            until_answering(&mut manager, &anonymous, &["/healthz"]).await?;
            controller_manager = Some(manager);
        }
        Ok(Self {
            apiserver: Mutex::new(apiserver),
            etcd: Mutex::new(etcd),
            etcd_setup,
            _controller_manager: controller_manager,
            enclosure,
            apiserver_binary: binaries.apiserver.clone(),
            apiserver_flags,
            config,
            kubeconfig,
            kubectl: binaries.kubectl.clone(),
            inventory,
            recent_client: parking_lot::Mutex::default(),
        })
    }

    pub(crate) fn client(&self) -> Client {
        // The same configuration made a client at the start. Should it fail now, each request says why.
        connect(&self.config).unwrap_or_else(|error| {
            let fail = move |_| std::future::ready(Err::<http::Response<Body>, _>(error.to_string()));
            Client::new(tower::service_fn(fail), "default")
        })
    }

    /// A client for the cluster's own requests, which spares each of them a TLS handshake.
    pub(crate) fn reused_client(&self) -> Client {
        let current = Handle::current().id();
        let mut recent = self.recent_client.lock();
        recent.take_if(|(runtime, _)| *runtime != current);
        recent.get_or_insert_with(|| (current, self.client())).1.clone()
    }

    pub(crate) fn config(&self) -> Config {
        self.config.clone()
    }

    pub(crate) fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    pub(crate) fn kubectl(&self) -> Option<&Path> {
        self.kubectl.as_deref()
    }

    pub(crate) async fn reset(&self, kept_crds: &IndexSet<String>) -> Result<(), Error> {
        self.inventory.restore(&self.reused_client(), kept_crds).await
    }

    pub(crate) async fn snapshot(&self) -> Result<String, Error> {
        self.etcd_setup.save(self.enclosure.folder()).await
    }

    pub(crate) async fn restore(&self, snapshot: &str) -> Result<(), Error> {
        let mut etcd = self.etcd.lock().await;
        self.apiserver.lock().await.kill();
        etcd.kill();
        self.etcd_setup.restore(self.enclosure.folder(), snapshot).await?;
        *etcd = start_etcd(&self.enclosure, &self.etcd_setup).await?;
        self.restart().await
    }

    pub(crate) async fn restart(&self) -> Result<(), Error> {
        let mut apiserver = self.apiserver.lock().await;
        let mut attempt = 1;
        loop {
            apiserver.kill();
            self.recent_client.lock().take();
            *apiserver = self.enclosure.spawn(APISERVER, &self.apiserver_binary, &self.apiserver_flags)?;
            match until_answering(&mut apiserver, &self.config, &["/readyz"]).await {
                // An outgoing connection can borrow the port while it is free.
                Err(error) if lost_port(&error) && attempt < PORT_ATTEMPTS => attempt += 1,
                outcome => return outcome,
            }
        }
    }
}

async fn start_etcd(enclosure: &Enclosure, setup: &Etcd) -> Result<Process, Error> {
    let mut etcd = enclosure.spawn("etcd", &setup.binary, &setup.flags())?;
    // An API server that finds etcd's port closed backs off for a second or more.
    until_ready(&mut etcd, || async { TcpStream::connect((Ipv4Addr::LOCALHOST, setup.client_port)).await.is_ok() })
        .await?;
    Ok(etcd)
}

/// Distinct ports that are free now. Another process may take one before a server binds it.
fn free_ports() -> io::Result<[u16; 4]> {
    let mut ports = [0; 4];
    let mut held = Vec::new();
    for port in &mut ports {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        *port = listener.local_addr()?.port();
        held.push(listener);
    }
    Ok(ports)
}

fn lost_port(error: &Error) -> bool {
    matches!(error, Error::Start { log, .. } if log.contains("address already in use"))
}

fn connect(config: &Config) -> Result<Client, Error> {
    Client::try_from(config.clone()).map_err(Error::api("make a client"))
}

async fn until_answering(process: &mut Process, config: &Config, paths: &[&str]) -> Result<(), Error> {
    let client = connect(config)?;
    for path in paths {
        until_ready(process, || answers(&client, path)).await?;
    }
    Ok(())
}

async fn answers(client: &Client, path: &str) -> bool {
    let Ok(request) = http::Request::get(path).body(Body::empty()) else { return false };
    client.send(request).await.is_ok_and(|response| response.status().is_success())
}

async fn until_ready<F: Future<Output = bool>>(process: &mut Process, probe: impl Fn() -> F) -> Result<(), Error> {
    let started = Instant::now();
    while timeout(PROBE_DEADLINE, probe()).await != Ok(true) {
        process.check_alive()?;
        if started.elapsed() > READY_DEADLINE {
            return Err(process.failure(format!("not ready after {READY_DEADLINE:?}")));
        }
        sleep(PROBE_INTERVAL).await;
    }
    Ok(())
}
