//! A context for another cluster.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use thiserror_ext::AsReport;

use super::{Context, Reader};
use crate::{
    Access, Key, Stop,
    cluster::{Connection, Credentials, Kubeconfig, Source},
};

impl Context {
    /// This pass's context for another cluster, which is reached as [`Controller::access`](crate::Controller::access)
    /// says. A name without a namespace gets the root's.
    ///
    /// Reads there subscribe, and writes are fenced and judged, as they are here. The root, turns, the state, phases and
    /// Events stay those of this pass. It starts with the rules of [`adopt`](Self::adopt) and
    /// [`outlive_root`](Self::outlive_root) that this context has now.
    ///
    /// A child there belongs to the tree that wrote it, and is deleted in that tree's
    /// [last pass](crate::Controller::last_pass). While a watch of the cluster fails, so do the calls that need it.
    pub async fn cluster(&self, name: impl Into<Key>) -> Result<Context, Stop> {
        let name = name.into();
        let name = Key::new(name.namespace().or(self.root().namespace()), name.name());
        let connection = Box::pin(self.connect(&name)).await;
        let connection = connection.map_err(|stop| stop.map_message(|problem| format!("cluster {name}: {problem}")))?;
        let scope = self.scope.through(name, connection, self.pass.host.tree());
        Ok(Self {
            reader: self.reader.in_cluster(scope.clone()),
            writer: self.writer.in_cluster(scope),
            child_rules: Mutex::new(self.child_rules.lock().clone()),
            pass: self.pass.clone(),
        })
    }

    async fn connect(&self, name: &Key) -> Result<Arc<Connection>, Stop> {
        let (connections, home) = (&self.scope.services.connections, self.at_home());
        let home = if self.scope.remote.is_some() { &home } else { &self.reader };
        let Access { source, watches, is_trusted } = self.pass.host.access(name, home).await?;
        let join = |credentials: &_| connections.join(name, credentials, &watches, &self.subscriber);
        let (credentials, client) = match source {
            Source::Client { client, version } => {
                (Credentials::Client { controller: self.scope.controller.name.clone(), version }, client)
            }
            Source::Secret { secret, field } => {
                let unusable = |problem: String| {
                    Stop::fail(format!("Secret {secret}: data.{field}: {problem}")).reason("InvalidKubeconfig")
                };
                let text = home.secret_value(&secret, &field).await?.ok_or_else(|| unusable("it is not set".into()))?;
                let kubeconfig = Arc::new(Kubeconfig { text, is_trusted });
                let credentials = Credentials::Kubeconfig(kubeconfig.clone());
                if let Some(connection) = join(&credentials) {
                    return Ok(connection);
                }
                let config = kubeconfig.config().await.map_err(|problem| unusable(problem.to_string()))?;
                let connector = connections.connector.lock().clone();
                (credentials, connector(config).map_err(|error| unusable(error.to_report_string()))?)
            }
        };
        Ok(connections.open((name, credentials, client), watches, self.config(), &self.subscriber)?)
    }
}

impl Reader {
    async fn secret_value(&self, secret: &Key, field: &str) -> Result<Option<Vec<u8>>, Stop> {
        let Secret { data, .. } = self.require(secret).await?;
        Ok(data.unwrap_or_default().remove(field).map(|value| value.0))
    }
}
