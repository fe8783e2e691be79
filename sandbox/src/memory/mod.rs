//! The in-memory API: a service that answers each request under one lock, without a task of its own.

mod apply;
mod call;
mod defaults;
mod delete;
mod discovery;
mod fields;
mod handle;
mod immutable;
mod journal;
mod kinds;
mod object;
mod read;
mod scale;
mod schema;
mod selector;
mod store;
mod table;
mod validation;
mod watch;
mod write;

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Method, request::Parts};
use indexmap::IndexSet;
use kube::{Client, api::ObjectMeta, client::Body};
use parking_lot::Mutex;
use serde_json::Value;
use tower::BoxError;

use crate::{
    Verb,
    reply::{self, Refusal, Reply},
    route::Route,
    webhook::Mutation,
};
use call::{Call, Subresource};
pub(crate) use handle::Handle;
pub use journal::{Change, Objects, Writer};
use kinds::KindId;
use object::{Draft, Object};
pub(crate) use store::Backup;
use store::Store;

const REQUEST_LIMIT: usize = 3 << 20;
const RESTORE_TIME: Duration = Duration::from_secs(5);

pub(crate) struct Server(Arc<Mutex<Store>>);

impl Server {
    pub(crate) fn new() -> Self {
        let mut store = Store::new();
        if let Some(namespaces) = store.catalog.find(&kinds::kind_id("", "namespaces"), "v1") {
            for name in ["default", "kube-node-lease", "kube-public", "kube-system"] {
                let metadata = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
                let draft = Draft { metadata, ..Draft::default() };
                let created =
                    write::prepare(&mut store, &namespaces, draft).and_then(|it| store.put(&namespaces.id, it));
                debug_assert!(created.is_ok(), "the names are valid and the store is empty");
            }
        }
        Self(Arc::new(Mutex::new(store)))
    }

    pub(crate) fn client(&self) -> Client {
        let store = self.0.clone();
        Client::new(tower::service_fn(move |request| serve(store.clone(), request)), "default")
    }

    pub(crate) fn handle(&self) -> Handle {
        Handle::new(self.0.clone())
    }

    pub(crate) fn reset(&self, kept_crds: &IndexSet<String>) {
        self.0.lock().reset(kept_crds);
    }

    pub(crate) fn admit_through(&self, mutation: &Arc<Mutation>) {
        let mut store = self.0.lock();
        store.webhooks.retain(|webhook| webhook.strong_count() > 0);
        store.webhooks.push(Arc::downgrade(mutation));
    }

    pub(crate) fn objects(&self) -> Vec<(String, Value)> {
        let store = self.0.lock();
        let typed = |(id, object): (&KindId, &Arc<Object>)| {
            let kind = store.catalog.versions(id).first().filter(|kind| !kind.is_crd())?;
            Some((id.1.clone(), kind.typed(object.value().ok()?)))
        };
        store.objects().filter_map(typed).collect()
    }

    pub(crate) fn round_serial_up(&self) {
        self.0.lock().round_serial_up();
    }

    pub(crate) fn backup(&self) -> Backup {
        self.0.lock().backup()
    }

    pub(crate) async fn restore(&self, backup: &Backup) {
        self.0.lock().close();
        tokio::time::sleep(RESTORE_TIME).await;
        self.0.lock().restore(backup);
    }

    pub(crate) fn cut_watches(&self) {
        self.0.lock().cut_watches();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.lock().close();
    }
}

async fn serve(shared: Arc<Mutex<Store>>, request: http::Request<Body>) -> Result<Reply, BoxError> {
    let (head, body) = request.into_parts();
    let body = body.collect_bytes().await?;
    let mut store = shared.lock();
    if store.closed {
        return Err(io::Error::new(io::ErrorKind::ConnectionRefused, "the in-memory cluster is not running").into());
    }
    Ok(answer(&shared, &mut store, &head, body).unwrap_or_else(|refusal| refusal.reply()))
}

fn answer(shared: &Arc<Mutex<Store>>, store: &mut Store, head: &Parts, body: Bytes) -> Result<Reply, Refusal> {
    store.attribute_to(head.extensions.get().cloned());
    let reply = dispatch(shared, store, head, body);
    store.attribute_to(None);
    delete::collect_garbage(store);
    reply
}

fn dispatch(shared: &Arc<Mutex<Store>>, store: &mut Store, head: &Parts, body: Bytes) -> Result<Reply, Refusal> {
    if body.len() > REQUEST_LIMIT {
        return Err(Refusal::new(413, format!("Request entity too large: limit is {REQUEST_LIMIT}")));
    }
    let not_allowed = || Refusal::new(405, "the server does not allow this method on the requested resource");
    let Some(route) = Route::parse(head.uri.path()) else {
        let document = discovery::document(&store.catalog, head.uri.path()).ok_or_else(call::no_such_path)?;
        return if head.method == Method::GET {
            Ok(reply::json(200, document.to_string()))
        } else {
            Err(not_allowed())
        };
    };
    let call = Call::new(&store.catalog, route, head, body)?;
    if let (Some(Subresource::Scale), Some(paths)) = (call.subresource, &call.kind.scale) {
        let allowed = matches!(call.verb, Verb::Get | Verb::Update | Verb::Patch);
        return if allowed { scale::serve(store, &call, paths) } else { Err(not_allowed()) };
    }
    match (call.verb, &call.name) {
        (Verb::Get, _) if call.metadata_only => call.reply(200, &read::find(store, &call)?.with_managers()?),
        (Verb::Get, _) => call.reply(200, &*read::find(store, &call)?),
        (Verb::List, _) => read::list(store, &call),
        (Verb::Watch, _) => watch::open(shared, store, &call),
        (Verb::Create, None) => write::create(store, &call),
        (Verb::Update, Some(_)) => write::update(store, &call),
        (Verb::Patch, Some(_)) if call.is_apply() => apply::apply(store, &call),
        (Verb::Patch, Some(_)) => write::patch(store, &call),
        (Verb::Delete, Some(_)) if call.subresource.is_none() => delete::one(store, &call),
        (Verb::Delete, None) => delete::collection(store, &call),
        _ => Err(not_allowed()),
    }
}
