//! Runs one test on the in-memory API or on a real server.

use std::{
    collections::BTreeMap,
    env,
    process::{ExitCode, Termination},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::runtime::Builder;
use tower::BoxError;

use crate::{Cluster, Error, Launcher, real::announce};

/// Real servers that no test is using, by the names that they were asked for under.
static IDLE: Mutex<Vec<(&str, Arc<Cluster>)>> = Mutex::new(Vec::new());
static SHARED: tokio::sync::Mutex<BTreeMap<&str, Arc<Cluster>>> = tokio::sync::Mutex::const_new(BTreeMap::new());

/// The argument of a [`scenario`](macro@crate::scenario).
pub trait Fixture: Sized {
    /// Whether the test gets a multi-threaded runtime when it runs on a real server.
    const MULTI_THREADED: bool = false;

    /// Makes the fixture for one test, on the clusters that it takes from `scenario`.
    fn set_up(scenario: &Scenario) -> impl Future<Output = Result<Self, BoxError>>;
}

/// A cluster with no CRDs that no other test is using.
impl Fixture for Arc<Cluster> {
    async fn set_up(scenario: &Scenario) -> Result<Self, BoxError> {
        scenario.exclusive("plain", Launcher::new(), async |_| Ok(())).await
    }
}

/// One run of a [`scenario`](macro@crate::scenario): the API that it is on, and the source of its clusters.
#[derive(Debug, Default)]
#[must_use]
pub struct Scenario {
    is_real: bool,
    is_bare: bool,
    controllers: Vec<&'static str>,
    needs: Option<&'static str>,
    borrowed: Mutex<Vec<(&'static str, Arc<Cluster>)>>,
    /// These last until the test ends, even if its fixture keeps only their clients.
    started: Mutex<Vec<Arc<Cluster>>>,
}

impl Scenario {
    /// A run on the in-memory API, under paused time.
    pub fn memory() -> Self {
        Self::default()
    }

    /// A run on a real server.
    pub fn real() -> Self {
        Self { is_real: true, ..Self::default() }
    }

    /// Gives the test a new cluster that has not been prepared, and that no test gets afterwards.
    pub fn bare(self) -> Self {
        Self { is_bare: true, ..self }
    }

    /// Like [`bare`](Self::bare), with these [controllers](Launcher::controllers).
    pub fn controllers(self, names: impl IntoIterator<Item = &'static str>) -> Self {
        Self { controllers: names.into_iter().collect(), ..self.bare() }
    }

    /// Skips the test, and says so, unless this environment variable is set.
    pub fn needs(self, variable: &'static str) -> Self {
        Self { needs: Some(variable), ..self }
    }

    /// A cluster that no other test is using. A real one is [reset](Cluster::reset) and used again by a later test
    /// that asks for the same `name`, unless this test fails. `prepare` runs once for each new cluster.
    pub async fn exclusive(
        &self,
        name: &'static str,
        launcher: Launcher,
        prepare: impl AsyncFnOnce(&Cluster) -> Result<(), BoxError>,
    ) -> Result<Arc<Cluster>, BoxError> {
        if !self.is_real || self.is_bare {
            return self.start(launcher, prepare).await;
        }
        let idle = IDLE.lock().extract_if(.., |(known, _)| *known == name).next();
        let cluster = match idle {
            Some((_, cluster)) => cluster.reset().await.map(|()| cluster)?,
            None => self.start(launcher, prepare).await?,
        };
        self.borrowed.lock().push((name, cluster.clone()));
        Ok(cluster)
    }

    /// A cluster that, if it is real, all tests that ask for this `name` use at once. Give each a namespace of its own.
    pub async fn shared(
        &self,
        name: &'static str,
        prepare: impl AsyncFnOnce(&Cluster) -> Result<(), BoxError>,
    ) -> Result<Arc<Cluster>, BoxError> {
        if !self.is_real || self.is_bare {
            return self.start(Launcher::new(), prepare).await;
        }
        let mut shared = SHARED.lock().await;
        if !shared.contains_key(name) {
            shared.insert(name, self.start(Launcher::new(), prepare).await?);
        }
        Ok(shared[name].clone())
    }

    async fn start(
        &self,
        launcher: Launcher,
        prepare: impl AsyncFnOnce(&Cluster) -> Result<(), BoxError>,
    ) -> Result<Arc<Cluster>, BoxError> {
        let launcher = if self.is_bare { launcher.controllers(self.controllers.clone()) } else { launcher };
        let cluster = if self.is_real { launcher.start().await? } else { Cluster::memory() };
        if !self.is_bare {
            prepare(&cluster).await?;
        }
        let cluster = Arc::new(cluster);
        self.started.lock().push(cluster.clone());
        Ok(cluster)
    }

    /// Runs the test on a runtime of its own.
    ///
    /// # Panics
    ///
    /// If the fixture cannot be set up. Where there is no real server the test is skipped aloud, unless `CI` is set.
    pub fn run<F: Fixture, R: Termination>(self, test: impl AsyncFnOnce(F) -> R) -> ExitCode {
        if let Some(variable) = self.needs.filter(|variable| env::var_os(variable).is_none()) {
            return skip(&format!("{variable} is not set"));
        }
        let is_multi_threaded = self.is_real && F::MULTI_THREADED;
        let mut runtime = if is_multi_threaded { Builder::new_multi_thread() } else { Builder::new_current_thread() };
        let runtime = runtime.worker_threads(2).enable_all().start_paused(!self.is_real).build();
        // The runtime, and so all that the test has started, ends before its server is used again.
        let outcome = runtime
            .map_err(BoxError::from)
            .and_then(|runtime| runtime.block_on(async { Ok(test(F::set_up(&self).await?).await.report()) }));
        match outcome {
            Ok(code) => {
                IDLE.lock().extend(self.borrowed.into_inner().into_iter().filter(|_| code == ExitCode::SUCCESS));
                code
            }
            Err(error)
                if matches!(error.downcast_ref(), Some(Error::Unavailable { .. })) && env::var_os("CI").is_none() =>
            {
                skip(&error.to_string())
            }
            Err(error) => panic!("{error}"),
        }
    }
}

fn skip(reason: &str) -> ExitCode {
    announce(&format!("*** SKIPPING {} ***\n    {reason}", std::thread::current().name().unwrap_or("a test")));
    ExitCode::SUCCESS
}
