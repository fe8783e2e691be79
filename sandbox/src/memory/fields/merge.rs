//! Listing, comparing, merging and pruning values part by part.

use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use super::{
    set::{FieldSet, spell},
    shape::{Part, Shape},
};

/// The fields that a configuration claims, or the path and the reason why it cannot be applied.
pub(super) fn claimed(shape: Shape, value: &Value) -> Result<FieldSet, String> {
    let mut set = FieldSet::default();
    let Some(parts) = shape.parts(value) else {
        set.member = true;
        return Ok(set);
    };
    set.member = parts.is_empty() && value.is_object();
    for part in parts {
        if part.step == "k:{}" {
            return Err(": associative list with keys has an element that omits all key fields".to_owned());
        } else if set.child(&part.step).is_some() {
            return Err(format!(": duplicate entries for key {}", spell(&part.step)));
        } else if matches!(part.shape, Shape::Undeclared) {
            return Err(format!("{}: field not declared in schema", spell(&part.step)));
        }
        let mut child = claimed(part.shape, part.value).map_err(|problem| spell(&part.step) + &problem)?;
        child.member |= !part.named;
        set.insert(part.step, child);
    }
    Ok(set)
}

#[derive(Default)]
pub(super) struct Difference {
    /// Added or modified.
    pub(super) changed: FieldSet,
    pub(super) removed: FieldSet,
}

impl Difference {
    pub(super) fn between(old: Vec<Part>, new: Vec<Part>) -> Self {
        let mut difference = Self::default();
        let mut old: IndexMap<_, _> = old.iter().map(|part| (part.step.as_str(), part)).collect();
        let mut seen = IndexSet::new();
        for part in new.iter().filter(|part| seen.insert(&part.step)) {
            let within = match old.swap_remove(part.step.as_str()) {
                Some(old) if old.value == part.value => continue,
                Some(old) => match (old.shape.parts(old.value), part.shape.parts(part.value)) {
                    (Some(old), Some(new)) => Self::between(old, new),
                    (old, _) => Self {
                        changed: whole(part, true),
                        removed: Self::between(old.unwrap_or_default(), Vec::new()).removed,
                    },
                },
                None => Self { changed: whole(part, false), removed: FieldSet::default() },
            };
            difference.changed.insert(part.step.clone(), within.changed);
            difference.removed.insert(part.step.clone(), within.removed);
        }
        for part in old.into_values() {
            difference.removed.insert(part.step.clone(), whole(part, true));
        }
        difference
    }
}

/// Every path of a part. Structs that always exist are left out unless `with_structs`.
fn whole(part: &Part, with_structs: bool) -> FieldSet {
    let mut set = FieldSet::default();
    for part in part.shape.parts(part.value).unwrap_or_default() {
        let child = whole(&part, with_structs);
        set.insert(part.step, child);
    }
    set.member = with_structs || set.is_empty() || !(part.named && part.shape.always_exists());
    set
}

/// `live` with all that `applied` says.
pub(super) fn merge(shape: Shape, live: &Value, applied: &Value) -> Value {
    match (shape.parts(live), shape.parts(applied), live, applied) {
        (Some(old), _, _, Value::Null) if !old.is_empty() => live.clone(),
        (Some(_), Some(_), Value::Object(old), Value::Object(new)) => {
            let mut merged = old.clone();
            for (name, value) in new {
                merged.insert(name.clone(), merge(shape.member(name, value).shape, &live[name], value));
            }
            merged.into()
        }
        (Some(old), Some(new), Value::Array(_), Value::Array(_)) => merge_items(&old, &new).into(),
        _ => applied.clone(),
    }
}

/// The applied items take the order in which they are given, and each other item stays before the one that it preceded.
fn merge_items(old: &[Part], new: &[Part]) -> Vec<Value> {
    let places: IndexMap<_, _> = old.iter().enumerate().rev().map(|(place, part)| (&part.step, place)).collect();
    let applied: IndexSet<_> = new.iter().map(|part| &part.step).collect();
    let others = |from, to| old[from..to].iter().filter(|it| !applied.contains(&it.step)).map(|it| it.value.clone());
    let (mut merged, mut done) = (Vec::new(), 0);
    for (index, part) in new.iter().enumerate() {
        let next_shared = new[index..].iter().find_map(|part| places.get(&part.step).copied());
        let until = next_shared.filter(|place| *place >= done).unwrap_or(old.len());
        merged.extend(others(done, until));
        done = until;
        let live = places.get(&part.step).map_or(&Value::Null, |place| old[*place].value);
        merged.push(merge(part.shape, live, part.value));
    }
    merged.extend(others(done, old.len()));
    merged
}

/// `value` without the fields in `former` that are not `owned`, and without the maps and lists that this empties.
pub(super) fn prune(shape: Shape, value: &Value, former: &FieldSet, owned: &FieldSet) -> Value {
    let Some(parts) = shape.parts(value) else { return value.clone() };
    let nothing = FieldSet::default();
    let is_empty = |value: &Value| value.as_object().is_some_and(|it| it.is_empty()) || *value == Value::Array(vec![]);
    let kept = parts.iter().filter_map(|part| {
        let name = part.step.split_once(':').map_or("", |(_, name)| name);
        let Some(former) = former.child(&part.step) else { return Some((name, part.value.clone())) };
        let owned = owned.child(&part.step).unwrap_or(&nothing);
        let holds = |set: &FieldSet| set.member || (part.named && !set.is_empty());
        if holds(former) && !holds(owned) {
            return None;
        }
        let pruned = prune(part.shape, part.value, former, owned);
        (owned.member || !is_empty(&pruned) || is_empty(part.value)).then_some((name, pruned))
    });
    if value.is_array() { kept.map(|(_, item)| item).collect() } else { kept.collect() }
}
