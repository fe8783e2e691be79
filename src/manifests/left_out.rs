//! Keeps a DaemonSet off the nodes that its pool shares with pools that win them.

use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{NodeSelector, NodeSelectorRequirement, NodeSelectorTerm},
};
use kube::core::{Expression, ObjectMeta, Selector};

use super::put;

/// Names those pools, so that the template does not change back whenever they happen to share no node.
const RECORD: &str = "numaresourcesoperator.nodetopology.openshift.io/leaves-out-pools";
/// Each pool with several requirements multiplies the terms of the node affinity.
const MOST_TERMS: usize = 64;

#[derive(Debug, thiserror::Error)]
#[error("leaving out the nodes of MachineConfigPool {0} takes over {MOST_TERMS} node selector terms")]
pub(crate) struct TooManyTerms(String);

#[derive(Default)]
pub(crate) struct LeftOut {
    pools: Vec<String>,
    /// A node is in none of them if it meets all requirements of any one term.
    terms: Vec<Vec<NodeSelectorRequirement>>,
}

impl LeftOut {
    pub(crate) fn new<'a>(
        own: &Selector,
        winners: impl IntoIterator<Item = (&'a str, &'a Selector)>,
    ) -> Result<Self, TooManyTerms> {
        let own: Vec<_> = own.clone().into_iter().collect();
        let (mut pools, mut terms) = (Vec::new(), vec![Vec::new()]);
        for (pool, selector) in winners {
            let (shared, distinct): (Vec<_>, Vec<_>) = selector.clone().into_iter().partition(|it| own.contains(it));
            let ways: Vec<_> = if distinct.is_empty() { shared } else { distinct }.into_iter().map(negation).collect();
            if let [only] = &ways[..] {
                terms.iter_mut().for_each(|term| term.push(only.clone()));
            } else if terms.len() * ways.len() > MOST_TERMS {
                return Err(TooManyTerms(pool.into()));
            } else {
                let with = |term: &Vec<_>, way| [&term[..], std::slice::from_ref(way)].concat();
                terms = terms.iter().flat_map(|term| ways.iter().map(|way| with(term, way))).collect();
            }
            pools.push(pool.to_owned());
        }
        Ok(Self { pools, terms })
    }

    pub(crate) fn record(&self, set: &mut ObjectMeta) {
        match self.pools.is_empty() {
            true => drop(set.annotations.as_mut().map(|annotations| annotations.remove(RECORD))),
            false => put(&mut set.annotations, RECORD, &self.pools.join(",")),
        }
    }

    /// Narrows a DaemonSet that has just been given its own pool's placement.
    pub(crate) fn apply(&self, set: &mut DaemonSet) {
        self.record(&mut set.metadata);
        if self.pools.is_empty() {
            return;
        }
        let pod = set.spec.get_or_insert_default().template.spec.get_or_insert_default();
        let nodes = pod.affinity.get_or_insert_default().node_affinity.get_or_insert_default();
        let required = &mut nodes.required_during_scheduling_ignored_during_execution;
        let own =
            required.take().and_then(|mut own| own.node_selector_terms.pop()?.match_expressions).unwrap_or_default();
        let term =
            |rest: &Vec<_>| NodeSelectorTerm { match_expressions: Some([&own[..], rest].concat()), match_fields: None };
        *required = Some(NodeSelector { node_selector_terms: self.terms.iter().map(term).collect() });
    }

    pub(crate) fn recorded(set: &ObjectMeta) -> Vec<String> {
        let record = set.annotations.as_ref().and_then(|annotations| annotations.get(RECORD));
        record.into_iter().flat_map(|pools| pools.split(',')).map(Into::into).collect()
    }
}

fn negation(expression: Expression) -> NodeSelectorRequirement {
    let (key, operator, values) = match expression {
        Expression::Equal(key, value) => (key, "NotIn", Some(vec![value])),
        Expression::NotEqual(key, value) => (key, "In", Some(vec![value])),
        Expression::In(key, values) => (key, "NotIn", Some(values.into_iter().collect())),
        Expression::NotIn(key, values) => (key, "In", Some(values.into_iter().collect())),
        Expression::Exists(key) => (key, "DoesNotExist", None),
        Expression::DoesNotExist(key) => (key, "Exists", None),
    };
    NodeSelectorRequirement { key, operator: operator.into(), values }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use kube::core::SelectorExt;
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::platform::selector;

    fn any_selector() -> impl Strategy<Value = Selector> {
        let expression = ("[abc]", "[xy]", 0..4).prop_map(|(key, value, operator)| match operator {
            0 => Expression::Equal(key, value),
            1 => Expression::NotIn(key, [value].into()),
            2 => Expression::Exists(key),
            _ => Expression::DoesNotExist(key),
        });
        proptest::collection::vec(expression, 1..4).prop_map(Selector::from_iter)
    }

    proptest! {
        #[test]
        fn a_node_is_left_out_exactly_if_a_winner_matches_it(
            own in any_selector(),
            winners in proptest::collection::vec(any_selector(), 1..4),
            labels in proptest::collection::btree_map("[abc]", "[xy]", 0..4),
        ) {
            let labels: BTreeMap<String, String> = labels;
            let left_out = LeftOut::new(&own, winners.iter().map(|winner| ("pool", winner))).unwrap();
            let meets = |term| {
                let term = serde_json::from_value(json!({"matchExpressions": term})).unwrap();
                selector::parse(&term).unwrap().matches(&labels)
            };
            let is_won = winners.iter().any(|winner| winner.matches(&labels));
            prop_assert!(!own.matches(&labels) || left_out.terms.iter().any(meets) != is_won);
        }
    }

    #[test]
    fn too_many_terms_are_refused() {
        let wide = Selector::from_iter([("a", "1"), ("b", "1"), ("c", "1")]);
        let error = LeftOut::new(&Selector::default(), ["p", "q", "r", "s"].map(|pool| (pool, &wide))).err().unwrap();
        assert!(error.to_string().contains("MachineConfigPool s "));
    }
}
