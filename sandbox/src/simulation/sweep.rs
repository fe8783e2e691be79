//! Breaks one scenario at every place in turn.

use super::{Disturbance, Failure};
use crate::Fault;

/// What a passed [`FaultTest`](crate::FaultTest) or [sweep](super::Simulation::sweep) tried.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Survived {
    /// The runs with a kill.
    pub kills: usize,
    /// The runs with a failed request.
    pub failed_requests: usize,
}

/// Has `play` run the scenario once undisturbed, and then with each disturbance. It tells whether that struck.
pub(crate) async fn sweep(
    faults: &[Fault],
    mut play: impl AsyncFnMut(Option<Disturbance>) -> Result<bool, Failure>,
) -> Result<Survived, Failure> {
    let mut survived = Survived::default();
    play(None).await?;
    while play(Some(Disturbance::KillAfterWrite { resource: None, skip: survived.kills })).await? {
        survived.kills += 1;
    }
    if survived.kills == 0 {
        return Err(Failure("the controller wrote nothing, so the scenario tests nothing".into()));
    }
    for &fault in faults {
        let mut skip = 0;
        while play(Some(Disturbance::FailRequest { skip, fault })).await? {
            skip += 1;
        }
        survived.failed_requests += skip;
    }
    Ok(survived)
}
