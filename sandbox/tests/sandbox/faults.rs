//! The proxy's log, and each fault.

use std::time::Duration;

use coppice_sandbox::{Cluster, Fault, Proxy, Request, Verb, scenario};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, api::ListParams};
use tokio::time::{Instant, sleep, timeout};

use crate::session::*;

const SECOND: Duration = Duration::from_secs(1);

fn proxied(cluster: &Cluster) -> (Proxy, Api<ConfigMap>) {
    let proxy = Proxy::new(cluster.client());
    let maps = Api::default_namespaced(proxy.client());
    (proxy, maps)
}

async fn create(maps: Api<ConfigMap>, name: &str) -> kube::Result<ConfigMap> {
    maps.create(&Default::default(), &serde_json::from_value(map(name)).unwrap()).await
}

async fn stored(cluster: &Cluster) -> usize {
    Api::<ConfigMap>::default_namespaced(cluster.client()).list(&ListParams::default()).await.unwrap().items.len()
}

#[scenario(memory, real)]
async fn the_log_describes_each_request(api: Session) {
    let (proxy, maps) = proxied(&api.cluster);
    create(maps.clone(), "a").await.unwrap();
    maps.list(&ListParams::default().limit(5)).await.unwrap();
    maps.get_subresource("status", "a").await.unwrap_err();
    maps.delete("a", &Default::default()).await.unwrap();
    proxy.client().apiserver_version().await.unwrap();
    let lines: Vec<_> = proxy.requests().iter().map(Request::to_string).collect();
    let expected = [
        "create configmaps default/a -> 201",
        "list configmaps in default -> 200",
        "get configmaps/status default/a -> 404",
        "delete configmaps default/a -> 200",
        "get /version -> 200",
    ];
    assert_eq!(lines, expected);
    assert!(proxy.requests()[1].query.contains("limit=5"));
    assert_eq!((proxy.writes().len(), &proxy.writes()[0].body), (2, &Some(map("a"))));
    proxy.clear();
    assert_eq!((proxy.requests().len(), proxy.peak_in_flight()), (0, 0));
}

#[scenario(memory, real)]
async fn a_lost_reply_still_takes_effect(api: Session) {
    let (proxy, maps) = proxied(&api.cluster);
    let _fault = proxy.inject(Request::is_write, Fault::LoseReply);
    assert!(matches!(create(maps, "a").await, Err(kube::Error::Service(_))));
    assert_eq!((stored(&api.cluster).await, proxy.writes()[0].code), (1, None));
}

#[scenario(memory, real)]
async fn a_cut_ends_the_chosen_watches(api: Session) {
    let (proxy, _) = proxied(&api.cluster);
    let mut cut = Events::open(&proxy.client(), SETS, "").await;
    let mut spared = Events::open(&proxy.client(), MAPS, "").await;
    proxy.cut_watches(|request| request.resource == "daemonsets");
    api.post(MAPS, &map("a")).await.ok();
    assert_eq!(cut.next().await, None);
    assert_eq!(spared.summary().await, "ADDED a");
    assert_eq!(proxy.peak_in_flight(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_cut_ends_a_watch_that_the_server_has_not_answered_yet() {
    let cluster = Cluster::memory();
    let slow_server = Proxy::new(cluster.client());
    let _slow = slow_server.inject(|_| true, Fault::Delay(2 * SECOND));
    let proxy = Proxy::new(slow_server.client());
    let cut = async {
        sleep(SECOND).await;
        proxy.cut_watches(|_| true);
    };
    let client = proxy.client();
    let (mut events, ()) = tokio::join!(Events::open(&client, MAPS, ""), cut);
    assert_eq!(events.next().await, None);
}

#[tokio::test(start_paused = true)]
async fn a_status_strikes_the_chosen_requests_as_often_as_asked() {
    let cluster = Cluster::memory();
    let (proxy, maps) = proxied(&cluster);
    let fault = proxy.inject(|request| request.name.as_deref() == Some("a"), Fault::Status(409)).times(2);
    create(maps.clone(), "b").await.unwrap();
    for _ in 0..2 {
        assert!(matches!(create(maps.clone(), "a").await, Err(kube::Error::Api(status)) if status.is_conflict()));
    }
    create(maps, "a").await.unwrap();
    assert_eq!(fault.hits(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_disconnect_sends_nothing_until_lifted() {
    let cluster = Cluster::memory();
    let (proxy, maps) = proxied(&cluster);
    let fault = proxy.inject(|_| true, Fault::Disconnect);
    assert!(matches!(create(maps.clone(), "a").await, Err(kube::Error::Service(_))));
    assert_eq!(stored(&cluster).await, 0);
    drop(fault);
    create(maps, "a").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn delays_add_up_and_overlap() {
    let cluster = Cluster::memory();
    let (proxy, maps) = proxied(&cluster);
    let _faults = [proxy.inject(|_| true, Fault::Delay(SECOND)), proxy.inject(|_| true, Fault::Delay(2 * SECOND))];
    let start = Instant::now();
    try_join_all(["a", "b", "c"].map(|name| create(maps.clone(), name))).await.unwrap();
    assert_eq!((start.elapsed(), proxy.peak_in_flight()), (3 * SECOND, 3));
}

#[tokio::test(start_paused = true)]
async fn a_held_request_goes_through_unless_its_caller_gave_up() {
    let cluster = Cluster::memory();
    let (proxy, maps) = proxied(&cluster);
    let fault = proxy.inject(Request::is_write, Fault::Hold);
    let patient = tokio::spawn(create(maps.clone(), "a"));
    assert!(timeout(60 * SECOND, create(maps.clone(), "b")).await.is_err());
    assert_eq!((stored(&cluster).await, fault.hits()), (0, 2));

    proxy.clear();
    assert_eq!(proxy.peak_in_flight(), 1);
    maps.get("a").await.unwrap_err();
    drop(fault);
    patient.await.unwrap().unwrap();
    assert_eq!((stored(&cluster).await, proxy.requests()[0].code), (1, Some(404)));
}

#[tokio::test(start_paused = true)]
async fn held_events_arrive_in_order_once_released() {
    let cluster = Cluster::memory();
    let (proxy, maps) = proxied(&cluster);
    let mut events = Events::open(&proxy.client(), MAPS, "timeoutSeconds=30").await;
    let fault = proxy.inject(|_| true, Fault::HoldEvents);
    create(maps.clone(), "b").await.unwrap();
    create(maps, "a").await.unwrap();
    assert!(timeout(60 * SECOND, events.next()).await.is_err());
    assert_eq!(fault.hits(), 1);
    drop(fault);
    assert_eq!([events.summary().await, events.summary().await], ["ADDED b", "ADDED a"]);
    assert_eq!(events.next().await, None);
}

#[tokio::test(start_paused = true)]
async fn each_event_lags_by_the_same_time() {
    let cluster = Cluster::memory();
    let (proxy, maps) = proxied(&cluster);
    let mut events = Events::open(&proxy.client(), MAPS, "").await;
    let _fault = proxy.inject(|_| true, Fault::LagEvents(5 * SECOND));
    let start = Instant::now();
    tokio::spawn(async move {
        create(maps.clone(), "a").await.unwrap();
        sleep(SECOND).await;
        create(maps, "b").await.unwrap();
    });
    assert_eq!((events.summary().await.as_str(), start.elapsed()), ("ADDED a", 5 * SECOND));
    assert_eq!((events.summary().await.as_str(), start.elapsed()), ("ADDED b", 6 * SECOND));
}

#[tokio::test(start_paused = true)]
async fn expiry_strikes_only_lists_and_watches() {
    let cluster = Cluster::memory();
    let (proxy, maps) = proxied(&cluster);
    let fault = proxy.inject(|_| true, Fault::Expire);
    create(maps.clone(), "a").await.unwrap();
    assert!(matches!(maps.list(&ListParams::default()).await, Err(kube::Error::Api(status)) if status.code == 410));
    let mut events = Events::open(&proxy.client(), MAPS, "").await;
    let event = events.next().await.unwrap();
    assert!(event["type"] == "ERROR" && event["object"]["code"] == 410, "{event}");
    assert_eq!(events.next().await, None);
    let watch = &proxy.requests()[2];
    assert_eq!((watch.verb, watch.code, fault.hits()), (Verb::Watch, Some(200), 2));
}

#[tokio::test(start_paused = true)]
async fn a_stale_list_shows_what_was_remembered() {
    let cluster = Cluster::memory();
    let (proxy, maps) = proxied(&cluster);
    let listed = async |limit| maps.list(&ListParams::default().limit(limit)).await.unwrap().items.len();
    let _stale = proxy.inject(|_| true, Fault::Stale).times(2);
    assert_eq!(listed(5).await, 0);
    create(maps.clone(), "a").await.unwrap();
    proxy.remember().await.unwrap();
    create(maps.clone(), "b").await.unwrap();
    assert_eq!([listed(9).await, listed(9).await], [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_panic_strikes_the_caller_and_spares_the_client() {
    let cluster = Cluster::memory();
    let (proxy, maps) = proxied(&cluster);
    let _panic = proxy.inject(|_| true, Fault::Panic).times(1);
    assert!(tokio::spawn(create(maps.clone(), "a")).await.unwrap_err().is_panic());
    create(maps, "b").await.unwrap();
    assert_eq!(stored(&cluster).await, 1);
}
