//! An object's `managedFields`, and what updates and applies do to them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry, Time};
use serde_json::{Map, Value, json};

use super::{
    merge::{self, Difference},
    set::FieldSet,
    shape::{Part, Shape},
};
use crate::{
    memory::{
        kinds::{Kind, Trait},
        object::Draft,
    },
    reply::Refusal,
};

const APPLY: &str = "Apply";
const UPDATE: &str = "Update";
/// The rest of the metadata belongs to nobody.
const OWNED_METADATA: [&str; 5] = ["annotations", "finalizers", "generateName", "labels", "ownerReferences"];

/// Who writes, and through which kind and subresource.
#[derive(Clone, Copy)]
pub(in crate::memory) struct Manager<'a> {
    pub(in crate::memory) name: &'a str,
    pub(in crate::memory) kind: &'a Kind,
    pub(in crate::memory) subresource: Option<&'a str>,
}

/// An entry of `managedFields`, with its fields taken out and decoded.
struct Entry {
    head: ManagedFieldsEntry,
    fields: FieldSet,
}

impl Manager<'_> {
    /// Takes this manager's entry out of `entries`, or makes an empty one.
    fn take_entry(&self, entries: &mut Vec<Entry>, operation: &str) -> Entry {
        let head = ManagedFieldsEntry {
            manager: Some(self.name.to_owned()),
            operation: Some(operation.to_owned()),
            api_version: Some(self.kind.api_version()),
            subresource: self.subresource.map(str::to_owned),
            fields_type: Some("FieldsV1".to_owned()),
            ..Default::default()
        };
        // An applier is the same one at every version, and an updater is not.
        let same = |it: &ManagedFieldsEntry| {
            (&it.manager, &it.operation, &it.subresource) == (&head.manager, &head.operation, &head.subresource)
                && (operation == APPLY || it.api_version == head.api_version)
        };
        match entries.iter().position(|entry| same(&entry.head)).map(|place| entries.remove(place)) {
            Some(old) => Entry { head: ManagedFieldsEntry { time: old.head.time, ..head }, fields: old.fields },
            None => Entry { head, fields: FieldSet::default() },
        }
    }

    /// Whether a top-level field is written by this route.
    fn reaches(&self, field: &str) -> bool {
        !self.kind.has(Trait::Status) || (field == "status") == (self.subresource == Some("status"))
    }

    fn parts<'a>(&'a self, metadata: &'a Value, fields: &'a Map<String, Value>) -> Vec<Part<'a>> {
        let fields = fields.iter().map(|(name, value)| (name.as_str(), value)).chain([("metadata", metadata)]);
        let reached = fields.filter(|(name, _)| self.reaches(name));
        reached.map(|(name, value)| Shape::Object(self.kind).member(name, value)).collect()
    }

    fn difference(&self, old: Option<&Draft>, new: &Draft) -> Difference {
        let (old_metadata, new_metadata, none) =
            (old.map_or(json!({}), owned_metadata), owned_metadata(new), Map::new());
        let old = self.parts(&old_metadata, old.map_or(&none, |old| &old.fields));
        Difference::between(old, self.parts(&new_metadata, &new.fields))
    }
}

fn owned_metadata(draft: &Draft) -> Value {
    let meta = &draft.metadata;
    let values = [
        json!(meta.annotations),
        json!(meta.finalizers),
        json!(meta.generate_name),
        json!(meta.labels),
        json!(meta.owner_references),
    ];
    OWNED_METADATA.into_iter().zip(values).filter(|(_, value)| !value.is_null()).collect()
}

fn read(draft: &Draft) -> Vec<Entry> {
    let unshown = || serde_json::from_str(draft.unshown_managers.as_deref()?).ok();
    let entries: Vec<ManagedFieldsEntry> = draft.metadata.managed_fields.clone().or_else(unshown).unwrap_or_default();
    let decode = |mut head: ManagedFieldsEntry| {
        let mut fields = FieldSet::decode(head.fields_v1.take().unwrap_or_default().0);
        fields.member = false;
        Entry { head, fields }
    };
    entries.into_iter().map(decode).collect()
}

/// The entries would double what tests parse. So they are part of the object only if one is an applier's, or if several
/// have written an object with `data`, where a controller may ask who that was.
fn write(draft: &mut Draft, entries: Vec<Entry>) {
    let encode = |it: Entry| ManagedFieldsEntry { fields_v1: Some(FieldsV1(it.fields.encode())), ..it.head };
    let mut entries: Vec<_> = entries.into_iter().filter(|entry| !entry.fields.is_empty()).map(encode).collect();
    entries.sort_by_key(|it| (it.operation.clone(), it.time.clone(), it.manager.clone(), it.subresource.clone()));
    let is_shared = entries.len() > 1 && draft.fields.contains_key("data");
    (draft.metadata.managed_fields, draft.unshown_managers) = match entries.first() {
        None => (None, None),
        Some(first) if first.operation.as_deref() == Some(APPLY) || is_shared => (Some(entries), None),
        Some(_) => (None, serde_json::to_string(&entries).ok().map(Into::into)),
    };
}

/// Gives an update the stored entries, unless it brings valid ones. A single empty entry clears them.
pub(in crate::memory) fn inherit(new: &mut Draft, old: Option<&Draft>) {
    let valid = |it: &ManagedFieldsEntry| matches!(it.operation.as_deref(), Some(APPLY | UPDATE));
    match new.metadata.managed_fields.as_deref() {
        Some([only]) if *only == ManagedFieldsEntry::default() => new.copy_managers(None),
        Some(sent) if !sent.is_empty() && sent.iter().all(valid) => new.unshown_managers = None,
        _ => new.copy_managers(old),
    }
}

/// Makes `manager` the only owner of what it changed. An object that has lost its entries gets none until an apply.
pub(in crate::memory) fn record_update(manager: Manager, old: Option<&Draft>, new: &mut Draft, now: Time) {
    let Difference { changed, removed } = manager.difference(old, new);
    let mut entries = read(new);
    if old.is_some() && entries.is_empty() {
        return;
    }
    for entry in &mut entries {
        entry.fields.subtract(&changed);
        entry.fields.subtract(&removed);
    }
    if !changed.is_empty() {
        let mut ours = manager.take_entry(&mut entries, UPDATE);
        ours.fields.add(&changed);
        ours.head.time = Some(now);
        entries.push(ours);
    }
    write(new, entries);
}

/// Dates the applier's entry. It is done last, since an apply that would change only the date changes nothing.
pub(in crate::memory) fn stamp(manager: Manager, draft: &mut Draft, now: Time) {
    let mut entries = read(draft);
    let mut ours = manager.take_entry(&mut entries, APPLY);
    ours.head.time = Some(now);
    entries.push(ours);
    write(draft, entries);
}

/// What `live` becomes when `manager` applies `applied`, an object without `apiVersion` and `kind`.
pub(in crate::memory) fn apply(
    manager: Manager,
    live: Option<&Draft>,
    applied: &Value,
    force: bool,
) -> Result<Draft, Refusal> {
    let shape = Shape::Object(manager.kind);
    let mut claimed = merge::claimed(shape, applied).map_err(|problem| {
        let (name, kind) = (applied["metadata"]["name"].as_str().unwrap_or_default(), manager.kind);
        let object = format!("{name}; {}, Kind={}", kind.api_version(), kind.name);
        Refusal::new(500, format!("failed to create typed patch object ({object}): {problem}")).reason("")
    })?;
    let mut entries = live.map(read).unwrap_or_default();
    if let Some(live) = live.filter(|_| entries.is_empty()) {
        let earlier = Manager { name: "before-first-apply", ..manager };
        let fields = earlier.difference(None, live).changed;
        entries = vec![Entry { fields, ..earlier.take_entry(&mut entries, UPDATE) }];
    }
    let mut ours = manager.take_entry(&mut entries, APPLY);

    let (mut sent_metadata, mut metadata) = (claimed.take("f:metadata"), FieldSet::default());
    for step in OWNED_METADATA.map(|name| format!("f:{name}")) {
        let field = sent_metadata.take(&step);
        metadata.insert(step, field);
    }
    claimed.insert("f:metadata".to_owned(), metadata);
    for name in applied.as_object().into_iter().flat_map(Map::keys).filter(|name| !manager.reaches(name)) {
        claimed.take(&format!("f:{name}"));
    }
    claimed.member = false;

    // The name and the uid are nobody's, and must outlive the last owned label.
    let mut owned = FieldSet::decode(json!({"f:metadata": {}}));
    owned.add(&claimed);
    entries.iter().for_each(|entry| owned.add(&entry.fields));
    let merged = merge::merge(shape, &json!(live), applied);
    let mut new = Draft::from_request(manager.kind, merge::prune(shape, &merged, &ours.fields, &owned))?;

    let Difference { changed, removed } = manager.difference(live, &new);
    if !force {
        refuse_conflicts(&entries, &changed)?;
    }
    for entry in &mut entries {
        entry.fields.subtract(&changed);
        entry.fields.subtract(&removed);
    }
    ours.fields = claimed;
    entries.push(ours);
    write(&mut new, entries);
    Ok(new)
}

fn refuse_conflicts(others: &[Entry], changed: &FieldSet) -> Result<(), Refusal> {
    let mut conflicts: Vec<_> = others.iter().map(|it| (describe(&it.head), it.fields.shared_paths(changed))).collect();
    conflicts.retain(|(_, paths)| !paths.is_empty());
    conflicts.sort();
    let each: Vec<_> = conflicts.iter().flat_map(|(who, paths)| paths.iter().map(move |path| (who, path))).collect();
    let message = match each.as_slice() {
        [] => return Ok(()),
        [(who, path)] => format!("Apply failed with 1 conflict: conflict with {who}: {path}"),
        _ => {
            let lists = conflicts.iter().map(|(who, paths)| format!("conflicts with {who}:\n- {}", paths.join("\n- ")));
            format!("Apply failed with {} conflicts: {}", each.len(), lists.collect::<Vec<_>>().join("\n"))
        }
    };
    let cause = |(who, path)| json!({"reason": "FieldManagerConflict", "message": format!("conflict with {who}"), "field": path});
    Err(Refusal::new(409, message).details(json!({"causes": each.into_iter().map(cause).collect::<Vec<_>>()})))
}

fn describe(entry: &ManagedFieldsEntry) -> String {
    let mut text = format!("{:?}", entry.manager.as_deref().unwrap_or_default());
    text.extend(entry.subresource.iter().map(|name| format!(" with subresource {name:?}")));
    if entry.operation.as_deref() == Some(UPDATE) {
        text.extend(entry.api_version.iter().map(|version| format!(" using {version}")));
    }
    text
}
