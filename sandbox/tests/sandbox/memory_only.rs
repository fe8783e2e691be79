//! Behaviour of the in-memory API that a real server cannot show, or not in the time that a test has.

use std::time::Duration;

use coppice_sandbox::{Cluster, scenario};
use serde_json::json;
use tokio::time::Instant;

use crate::session::*;

#[scenario(memory)]
async fn a_quiet_watch_gets_a_bookmark_each_minute(api: Session) {
    let mut asked = Events::open(&api.client, MAPS, "allowWatchBookmarks=true").await;
    let mut unasked = Events::open(&api.client, MAPS, "timeoutSeconds=170").await;
    let (start, latest) = (Instant::now(), version(&api.post(WIDGETS, &widget("a")).await.ok()));
    for minutes in 1..=2 {
        let event = asked.next().await.unwrap();
        assert_eq!((&event["type"], version(&event["object"])), (&json!("BOOKMARK"), latest));
        assert_eq!(start.elapsed(), Duration::from_secs(60 * minutes));
    }
    assert_eq!(unasked.next().await, None);
}

/// A real server refuses streaming lists on an etcd older than 3.4.31.
#[scenario(memory)]
async fn a_streaming_list_marks_its_end(api: Session) {
    api.post(MAPS, &map("a")).await.ok();
    let query = "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";
    let mut events = Events::open(&api.client, MAPS, query).await;
    assert_eq!(events.summary().await, "ADDED a");
    assert_eq!(events.next().await.unwrap()["object"]["metadata"]["annotations"]["k8s.io/initial-events-end"], "true");
}

#[scenario(memory)]
async fn old_versions_expire(api: Session) {
    let large = with(map("a"), json!({"data": {"filler": "x".repeat(1_000_000)}}));
    let old = version(&api.post(MAPS, &large).await.ok());
    api.post(MAPS, &map("b")).await.ok();
    let token = api.get(&format!("{MAPS}?limit=1")).await.ok()["metadata"]["continue"].take();
    for round in 0..36 {
        api.patch(&format!("{MAPS}/a"), &json!({"data": {"round": round.to_string()}})).await.ok();
    }
    let mut events = Events::open(&api.client, MAPS, &format!("resourceVersion={old}")).await;
    let event = events.next().await.unwrap();
    assert_eq!((&event["type"], &event["object"]["code"]), (&json!("ERROR"), &json!(410)));
    assert_eq!(events.next().await, None);
    api.get(&format!("{MAPS}?continue={}", token.as_str().unwrap())).await.refused(410, "Expired", "too old");
}

#[tokio::test(start_paused = true)]
async fn dropping_the_cluster_ends_its_watches_and_clients() {
    let cluster = Cluster::memory();
    let client = cluster.client();
    let mut events = Events::open(&client, MAPS, "").await;
    drop(cluster);
    assert_eq!(events.next().await, None);
    assert!(client.apiserver_version().await.is_err());
}

#[scenario(memory)]
async fn odd_requests_get_an_answer(api: Session) {
    api.post(MAPS, &map("a")).await.ok();
    let object = format!("{MAPS}/a");
    let paths = ["/", "/apis//", "/api/v1/namespaces/%ff/x", MAPS, &object, SETS, WIDGETS];
    let bodies = ["", "null", "[]", "7", r#"{"metadata":7}"#, r#"{"metadata":{"name":"a"},"spec":7,"status":[]}"#];
    for path in paths {
        for method in ["GET", "POST", "PUT", "PATCH"] {
            for body in bodies {
                let request = http::Request::builder().method(method).uri(format!("{path}?limit={}", u64::MAX));
                let answer =
                    api.send(request.header("content-type", "application/merge-patch+json"), body.into()).await;
                assert!(answer.code < 500 && answer.body.is_object(), "{method} {path} {body}: {answer:?}");
            }
        }
    }
    let mut endless = Events::open(&api.client, MAPS, &format!("timeoutSeconds={}", u64::MAX)).await;
    assert_eq!(endless.summary().await, "ADDED a");
    assert!(tokio::time::timeout(Duration::from_secs(1), endless.next()).await.is_err());
    for body in bodies.into_iter().filter_map(|body| serde_json::from_str(body).ok()) {
        let answer = api.apply(&object, "us", &with(map("a"), body)).await;
        assert!(answer.code < 500 && answer.body.is_object(), "{answer:?}");
    }
    let strategic = http::Request::patch(&object).header("content-type", "application/strategic-merge-patch+json");
    api.send(strategic, b"{}".to_vec()).await.refused(415, "UnsupportedMediaType", "merge-patch");
}
