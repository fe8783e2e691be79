//! Counts roots by their stored conditions, so that an alert sees exactly what `kubectl get` does.

use std::{collections::BTreeMap, fmt};

use prometheus_client::{
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{MetricType, gauge::ConstGauge},
};
use serde::Deserialize;

use crate::cache::Cache;

/// Anyone who may write a status can invent types, so the series have a limit.
const MOST_SERIES: usize = 256;

#[derive(Deserialize)]
struct Status<'a> {
    #[serde(borrow)]
    conditions: Vec<Condition<'a>>,
}

#[derive(Deserialize)]
struct Condition<'a> {
    r#type: &'a str,
    status: &'a str,
}

pub(super) fn encode<'a>(encoder: &mut DescriptorEncoder, roots: impl Iterator<Item = &'a Cache>) -> fmt::Result {
    let mut counts = BTreeMap::<_, i64>::new();
    for cache in roots {
        let records = cache.store.read().candidates(None, None);
        let statuses = records.iter().filter_map(|root| serde_json::from_str::<Status<'_>>(root.status()?).ok());
        // Text with an escape in it cannot be borrowed, so nothing here needs one in a label.
        for Condition { r#type, status } in statuses.flat_map(|status| status.conditions) {
            for value in ["True", "False", "Unknown"] {
                let labels = (&*cache.watch.kind.name, r#type.to_owned(), value);
                if counts.len() < MOST_SERIES || counts.contains_key(&labels) {
                    *counts.entry(labels).or_default() += i64::from(status == value);
                }
            }
        }
    }
    let help = "Roots by the conditions in their status.";
    let mut family = encoder.encode_descriptor("root_conditions", help, None, MetricType::Gauge)?;
    counts.iter().try_for_each(|((controller, condition, status), count)| {
        let labels = [("controller", *controller), ("condition", condition), ("status", status)];
        ConstGauge::new(*count).encode(family.encode_family(&labels)?)
    })
}
