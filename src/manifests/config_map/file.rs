//! What the operator has to say in an exporter's `config.yaml`, in either of its layouts.

use serde_json::{Map, Value, json};

use crate::{
    api::{operator::PodExclude, text::excerpt},
    platform::release::Layout,
};

const KUBELET: &str = "kubelet";
const POLICY: &str = "topologyManagerPolicy";
const SCOPE: &str = "topologyManagerScope";
const EXCLUDE_LIST: &str = "podExclude";
const EXCLUDE_MAP: &str = "podExcludes";

/// The kubelet's topology manager settings, which the exporter publishes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct TopologyManager {
    pub(crate) policy: Option<String>,
    pub(crate) scope: Option<String>,
}

impl TopologyManager {
    pub(crate) fn sets_a_key(&self) -> bool {
        self.policy.is_some() || self.scope.is_some()
    }

    /// Those that an exporter finds in this file.
    pub(crate) fn in_file(file: &Value, layout: Layout) -> Self {
        let settings = if layout == Layout::Nested { &file[KUBELET] } else { file };
        let [policy, scope] = [POLICY, SCOPE].map(|key| settings[key].as_str().map(Into::into));
        Self { policy, scope }
    }
}

/// The layout that a file is in, if its keys tell.
pub(crate) fn layout(file: &Value) -> Option<Layout> {
    let has = |keys: &[&str]| keys.iter().any(|key| file.get(key).is_some());
    match (has(&[KUBELET, EXCLUDE_LIST]), has(&[POLICY, SCOPE, EXCLUDE_MAP])) {
        (true, false) => Some(Layout::Nested),
        (false, true) => Some(Layout::Flat),
        _ => None,
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum MalformedFile {
    #[error("{0}")]
    Syntax(String),
    #[error("{field}: {} is not a {wanted}", excerpt(&value.to_string()))]
    Shape { field: &'static str, value: Value, wanted: &'static str },
}

pub(super) fn parse(text: &str) -> Result<Value, MalformedFile> {
    let file: Value = serde_saphyr::from_str(text)
        .map_err(|error| MalformedFile::Syntax(excerpt(error.to_string().lines().next().unwrap_or_default())))?;
    Ok(if file.is_null() { json!({}) } else { file })
}

#[derive(Clone, Copy)]
pub(crate) struct Contents<'a> {
    pub(crate) manager: &'a TopologyManager,
    pub(crate) excludes: &'a [PodExclude],
    /// An exporter ignores the keys of the other layout, so one file can serve both.
    pub(crate) layouts: &'a [Layout],
}

impl Contents<'_> {
    pub(super) fn is_empty(&self) -> bool {
        !self.manager.sets_a_key() && self.excludes.is_empty()
    }

    /// A file with nothing else, as the Go operator writes it.
    pub(super) fn alone(&self) -> Result<Value, MalformedFile> {
        let always = |layout: &Layout| match layout {
            Layout::Flat => (EXCLUDE_MAP, Value::Null),
            Layout::Nested => (KUBELET, json!({})),
        };
        self.added_to(self.layouts.iter().map(always).collect())
    }

    /// `file` with all that it lacks of these. What it has stays.
    pub(super) fn added_to(&self, mut file: Value) -> Result<Value, MalformedFile> {
        let top = map("its top level", &mut file)?;
        for layout in self.layouts {
            for (key, value) in [(POLICY, &self.manager.policy), (SCOPE, &self.manager.scope)] {
                let Some(value) = value else { continue };
                let settings = if *layout == Layout::Nested { map(KUBELET, field(top, KUBELET))? } else { &mut *top };
                let setting = field(settings, key);
                if setting.is_null() || *setting == "" {
                    *setting = value.as_str().into();
                }
            }
            match layout {
                _ if self.excludes.is_empty() => {}
                Layout::Flat => self.exclude_by_map(map(EXCLUDE_MAP, field(top, EXCLUDE_MAP))?),
                Layout::Nested => self.exclude_by_list(field(top, EXCLUDE_LIST))?,
            }
        }
        Ok(file)
    }

    fn exclude_by_list(&self, list: &mut Value) -> Result<(), MalformedFile> {
        let theirs = match list.take() {
            Value::Null => Vec::new(),
            Value::Array(entries) => entries,
            value => return Err(MalformedFile::Shape { field: EXCLUDE_LIST, value, wanted: "list" }),
        };
        let ours =
            self.excludes.iter().map(|pods| json!({"namePattern": pods.name, "namespacePattern": pods.namespace}));
        *list = theirs.iter().cloned().chain(ours.filter(|entry| !theirs.contains(entry))).collect();
        Ok(())
    }

    /// The map has room for one name in each namespace, so a further one goes under another spelling of the namespace.
    fn exclude_by_map(&self, map: &mut Map<String, Value>) {
        for PodExclude { namespace, name } in self.excludes {
            let mut spellings = std::iter::successors(Some(namespace.clone()), |pattern| respelt(pattern));
            if let Some(key) = spellings.find(|key| map.get(key).is_none_or(|taken| taken == name)) {
                map.insert(key, name.as_str().into());
            }
        }
    }
}

/// A longer pattern for Go's `filepath.Match` that matches the same namespaces, none of which has a slash.
fn respelt(pattern: &str) -> Option<String> {
    let mut rest = pattern.strip_prefix('\\').unwrap_or(pattern).chars();
    let (first, rest) = (rest.next()?, rest.as_str());
    Some(match (first, rest.strip_prefix('^')) {
        _ if pattern.starts_with('\\') => format!("[/\\{first}]{rest}"),
        ('*', _) => format!("**{rest}"),
        ('?', _) => format!("[^/]{rest}"),
        ('[', Some(rest)) => format!("[^/{rest}"),
        ('[', None) => format!("[/{rest}"),
        _ => format!("[/{first}]{rest}"),
    })
}

fn field<'a>(map: &'a mut Map<String, Value>, key: &str) -> &'a mut Value {
    map.entry(key).or_insert(Value::Null)
}

fn map<'a>(field: &'static str, value: &'a mut Value) -> Result<&'a mut Map<String, Value>, MalformedFile> {
    if value.is_null() {
        *value = json!({});
    }
    match value {
        Value::Object(map) => Ok(map),
        other => Err(MalformedFile::Shape { field, value: other.clone(), wanted: "map" }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flat_layout_loses_no_name_of_a_namespace() {
        for (namespace, spellings) in [
            ("ci", ["ci", "[/c]i", "[//c]i"]),
            ("*", ["*", "**", "***"]),
            ("?a", ["?a", "[^/]a", "[^//]a"]),
            ("[a-c]*", ["[a-c]*", "[/a-c]*", "[//a-c]*"]),
            ("\\ci", ["\\ci", "[/\\c]i", "[//\\c]i"]),
        ] {
            let excludes =
                ["x", "y", "x", "z"].map(|name| PodExclude { namespace: namespace.into(), name: name.into() });
            let contents = Contents { manager: &Default::default(), excludes: &excludes, layouts: &[Layout::Flat] };
            let wanted: Value = spellings.into_iter().zip(["x", "y", "z"]).collect();
            assert_eq!(contents.alone().unwrap(), json!({"podExcludes": wanted}));
        }
    }
}
