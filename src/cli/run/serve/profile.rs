//! Follows the cluster's TLS profile.

use coppice_actors::{Context, Controller, Plan, Reader, Runtime, Stop, Summary, Watch};
use tokio::{sync::watch, task::JoinSet};
use tracing::{instrument::WithSubscriber, subscriber::NoSubscriber};

use crate::{
    api::openshift::APIServer,
    platform::{cluster::SINGLETON, tls::TlsProfile},
};

pub(super) struct ClusterProfile {
    latest: watch::Receiver<TlsProfile>,
    _follower: JoinSet<()>,
}

impl ClusterProfile {
    /// Without a cluster it stays the default profile.
    pub(super) fn follow(cluster: Option<kube::Client>) -> Self {
        let (sender, latest) = watch::channel(TlsProfile::default());
        let mut follower = JoinSet::new();
        if let Some(client) = cluster {
            // A runtime of its own, without an election, because a standby serves metrics too.
            let mut runtime = Runtime::new(client);
            runtime.add(ProfileFollower(sender));
            // Its "starting the controllers" would make a standby's log read like a leader's.
            follower.spawn(runtime.run(std::future::pending()).with_subscriber(NoSubscriber::new()));
        }
        Self { latest, _follower: follower }
    }

    pub(super) fn latest(&self) -> TlsProfile {
        self.latest.borrow().clone()
    }
}

/// A controller that writes nothing, and passes the cluster's TLS profile on.
struct ProfileFollower(watch::Sender<TlsProfile>);

impl Controller for ProfileFollower {
    type Root = APIServer;
    type Tree = TlsProfile;
    type State = ();
    type Status = ();

    async fn plan(&self, server: &APIServer, _: &Reader) -> Result<Plan<TlsProfile>, Stop> {
        TlsProfile::of(server).map(Plan::single).map_err(|error| Stop::fail(error.to_string()))
    }

    async fn reconcile(&self, profile: &TlsProfile, (): &mut (), _: &Context) -> Result<(), Stop> {
        self.0.send_replace(profile.clone());
        Ok(())
    }

    fn status(&self, _: &Summary<'_, Self>) {}

    fn watches(&self) -> Vec<Watch> {
        vec![Watch::all::<APIServer>().named(SINGLETON)]
    }
}
