//! coppice-sandbox.

use std::{
    fmt::{Debug, Display},
    hash::Hash,
    io,
    path::Path,
    time::Duration,
};

use coppice_sandbox::{Cluster, Error, Fault, Injected, Launcher, Proxy, Request, Verb};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Client;
use serde_json::Value;
use tokio::time::Instant;

use crate::gives;

implements! {
    Cluster: [Debug],
    Launcher: [Clone + Debug + Default],
    Error: [std::error::Error + 'static],
    Proxy: [Clone + Debug],
    Injected: [Debug],
    Fault: [Copy + Debug + Eq],
    Request: [Clone + Debug + Display],
    Verb: [Copy + Debug + Display + Ord + Hash],
}

fn clusters(
    cluster: &Cluster,
    crds: impl IntoIterator<Item = CustomResourceDefinition> + Send,
    name: &str,
    object: &Value,
) {
    let _: fn() -> Cluster = Cluster::memory;
    let _: fn(&Cluster) -> Client = Cluster::client;
    let _: fn(&Cluster) -> Option<kube::Config> = Cluster::config;
    let _: [fn(&Cluster) -> Option<&Path>; 2] = [Cluster::kubeconfig, Cluster::kubectl];
    gives::<Result<Cluster, Error>>(Cluster::real());
    gives::<Result<(), Error>>(cluster.install_crds(crds));
    gives::<Result<(), Error>>(cluster.create_namespace(name));
    gives::<Result<Value, Error>>(cluster.apply(object));
    gives::<Result<(), Error>>(cluster.reset());
    gives::<Result<(), Error>>(cluster.restart());
}

fn launchers(names: impl IntoIterator<Item = impl Into<String>>) {
    gives::<Result<Cluster, Error>>(Launcher::new().controllers(names).start());
    gives::<Result<Option<Cluster>, Error>>(Launcher::new().start_for_test());
}

/// The variants can be built outside the crate, so a new field is a break.
fn errors(text: impl Fn() -> String, word: &'static str, failure: io::Error, refusal: Box<kube::Error>) -> [Error; 6] {
    [
        Error::Unavailable { reason: text() },
        Error::Start { program: word, outcome: text(), log: text() },
        Error::Io { action: text(), source: failure },
        Error::Api { action: text(), source: refusal },
        Error::Incomplete { field: word },
        Error::Timeout { awaited: text() },
    ]
}

fn proxies(
    proxy: &Proxy,
    when: impl Fn(&Request) -> bool + Send + Sync + 'static,
    borrowing: impl Fn(&Request) -> bool,
    fault: Fault,
) -> Injected {
    let _: fn(Client) -> Proxy = Proxy::new;
    let _: fn(&Proxy) -> Client = Proxy::client;
    let _: [fn(&Proxy) -> Vec<Request>; 2] = [Proxy::requests, Proxy::writes];
    let _: fn(&Proxy) = Proxy::clear;
    let _: fn(&Proxy) -> usize = Proxy::peak_in_flight;
    let _: fn(Injected, usize) -> Injected = Injected::times;
    let _: fn(&Injected) -> usize = Injected::hits;
    gives::<Result<(), kube::Error>>(proxy.remember());
    proxy.cut_watches(borrowing);
    proxy.inject(when, fault)
}

fn faults() {
    let _: fn(u16) -> Fault = Fault::Status;
    let _: [fn(Duration) -> Fault; 2] = [Fault::Delay, Fault::LagEvents];
    let _ = [Fault::Hold, Fault::Disconnect, Fault::LoseReply, Fault::HoldEvents];
    let _ = [Fault::Expire, Fault::Stale, Fault::Panic];
}

fn requests(request: Request) {
    let _: fn(&Request) -> bool = Request::is_write;
    let _ = [request.verb, Verb::Get, Verb::List, Verb::Watch, Verb::Create, Verb::Update, Verb::Patch, Verb::Delete];
    let _: [String; 2] = [request.resource, request.query];
    let _: [Option<String>; 3] = [request.namespace, request.name, request.subresource];
    let _: (Option<Value>, Instant, Option<u16>) = (request.body, request.at, request.code);
}
