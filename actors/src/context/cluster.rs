//! A context for another cluster.

use std::{fmt::Display, sync::Arc};

use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;

use super::Context;
use crate::{
    Access, Key, Stop,
    cluster::{self, Connection, Credentials, Kubeconfig, Login, Source, Unusable},
    object::Kind,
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
        self.secrets.note(&Kind::of::<Secret>(), connection.secret.as_ref());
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
        let login = match source {
            Source::Client { client, version } => {
                let credentials = Credentials::Client { controller: self.scope.controller.name.clone(), version };
                Login { credentials, client, secret: None }
            }
            Source::Secret { secret, field } => {
                let unusable = |problem: &dyn Display| {
                    Stop::fail(format!("Secret {secret}: data.{field}: {problem}")).reason("InvalidKubeconfig")
                };
                let Secret { data, .. } = home.unmasked().require(&secret).await?;
                let text = data.unwrap_or_default().remove(&field).ok_or_else(|| unusable(&"it is not set"))?.0;
                let kubeconfig = Kubeconfig { text, is_trusted };
                let credentials = Credentials::Kubeconfig(kubeconfig.clone());
                if let Some(connection) = connections.join(name, &credentials, &watches, &self.subscriber) {
                    return Ok(connection);
                }
                let config = kubeconfig.config().await.map_err(|problem| unusable(&problem))?;
                let (secret, connector) = (cluster::credentials(&config), connections.connector.lock().clone());
                let client = connector(config).map_err(|error| unusable(&Unusable::from(error)))?;
                Login { credentials, client, secret }
            }
        };
        Ok(connections.open(name, login, watches, self.config(), &self.subscriber)?)
    }
}
