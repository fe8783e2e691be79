//! coppice-actors, as the program that runs controllers uses it.

use std::{
    fmt::Debug,
    panic::{RefUnwindSafe, UnwindSafe},
    time::Duration,
};

use coppice_actors::{
    Action, Config, Controller, Election, Error, Handle, Health, Key, ObjectName, PlannedWrite, Preview, Runtime, Step,
    TreeState, WatchHealth,
};
use futures::Stream;
use kube::Client;
use prometheus_client::registry::Registry;
use serde_json::Value;

use crate::gives;

implements! {
    Runtime: [],
    Config: [Clone + Debug + Default + UnwindSafe + RefUnwindSafe],
    Election: [Clone + Debug + UnwindSafe + RefUnwindSafe],
    Handle: [Clone + Default],
    TreeState: [Clone + Debug + Eq],
    Health: [Clone + Debug],
    WatchHealth: [Clone + Debug],
    Preview: [Debug + Default],
    PlannedWrite: [Clone + Debug + PartialEq],
    Action: [Clone + Debug + PartialEq],
}

fn runtimes<C: Controller>(
    [running, previewing]: [Runtime; 2],
    controller: &C,
    root: &C::Root,
    shutdown: impl Future<Output = ()> + Send,
) {
    let _: fn(Client) -> Runtime = Runtime::new;
    let _: fn(Client, Config) -> Runtime = Runtime::with_config;
    let _: fn(&mut Runtime, C) -> Handle = Runtime::add::<C>;
    let _: fn(&Runtime) -> Health = Runtime::health;
    let _: fn(&Runtime, &mut Registry) = Runtime::register_metrics;
    gives::<()>(running.run(shutdown));
    gives::<Result<Preview, Error>>(previewing.preview::<C>(controller, root));
}

async fn a_shutdown_need_not_be_send(runtime: Runtime, shutdown: impl Future<Output = ()>) {
    runtime.run(shutdown).await;
}

fn configs(config: Config, name: &str, identity: impl Into<String>) -> Election {
    let _: (String, Option<Election>, bool) = (config.name, config.election, config.events);
    let _: [usize; 2] = [config.prompt_requests, config.slow_requests];
    let _: [Duration; 4] = [config.request_deadline, config.pass_deadline, config.max_backoff, config.shutdown_grace];
    Election::new(name, name, identity)
}

fn handles(
    handle: &Handle,
    root: impl Into<Key>,
    state: TreeState,
) -> Box<dyn Stream<Item = TreeState> + Send + Unpin + 'static> {
    let _: fn(&Handle) -> Vec<TreeState> = Handle::snapshot;
    let _: bool = handle.wake(root, &state.tree);
    let _: (Key, String, Option<Step>) = (state.root, state.tree, state.step);
    Box::new(handle.changes())
}

fn health(watch: WatchHealth) -> (ObjectName, bool, Option<String>, usize) {
    let _: fn(&Health) -> Vec<WatchHealth> = Health::watches;
    let _: [fn(&Health) -> bool; 2] = [Health::is_ready, Health::is_leader];
    let _: fn(&WatchHealth) -> bool = WatchHealth::is_up;
    (watch.watch, watch.synced, watch.failure, watch.objects)
}

fn previews(preview: Preview, write: PlannedWrite) -> Action {
    let _: (Vec<PlannedWrite>, Vec<(String, Step)>, bool) = (preview.writes, preview.stops, preview.paused);
    let _: (ObjectName, Option<Value>) = (write.object, write.live);
    let _: [fn(Value) -> Action; 2] = [Action::Create, Action::Patch];
    let (Action::Create(_) | Action::Patch(_) | Action::Delete) = write.action;
    Action::Delete
}
