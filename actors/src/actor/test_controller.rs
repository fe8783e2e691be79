//! Types for testing the state machines, which never call their controller.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;

use super::{
    contained::Contained,
    messages::{PlannedRoot, Report, StoredStatus},
};
use crate::{
    Context, Controller, Plan, Reader, Step, Stop, Summary, cache::Record, leadership::fence::Revision, object::Kind,
};

pub(super) struct Numbers;

impl Controller for Numbers {
    type Root = Node;
    type Tree = u8;
    type State = u8;
    /// The slowest reason, and each tree's reason and state.
    type Status = (String, Vec<(String, u8)>);

    async fn plan(&self, _: &Node, _: &Reader) -> Result<Plan<u8>, Stop> {
        Ok(Plan::paused())
    }

    async fn reconcile(&self, _: &u8, _: &mut u8, _: &Context) -> Result<(), Stop> {
        Ok(())
    }

    async fn prune(&self, _: &[Arc<u8>], _: &Context) -> Result<(), Stop> {
        Ok(())
    }

    fn status(&self, summary: &Summary<'_, Self>) -> Self::Status {
        (
            summary.step.reason().into(),
            summary.trees.iter().map(|tree| (tree.step.reason().into(), *tree.state)).collect(),
        )
    }
}

pub(super) fn planned(generation: u8, stored: StoredStatus) -> PlannedRoot<Numbers> {
    let text = format!(r#"{{"metadata":{{"name":"n","generation":{generation}}}}}"#);
    let record = Arc::new(Record::parse(&Kind::of::<Node>(), &text).unwrap());
    PlannedRoot { record, decoded: None, step: Step::Done, stored }
}

pub(super) fn report(revision: Revision, step: Step, state: u8) -> Arc<Report<u8>> {
    Arc::new(Report {
        revision,
        was_done: step.is_done(),
        step: Some(step),
        is_interim: false,
        state: Some(Contained::new(state)),
        waits: Box::default(),
    })
}
