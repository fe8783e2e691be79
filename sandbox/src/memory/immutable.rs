//! The fields of built-in kinds that an update may not change.

use serde_json::Value;

use super::{
    kinds::{Kind, RBAC_GROUP},
    object::Draft,
    validation::{Check, require},
};

const STATEFUL_SET_MUTABLE: [&str; 7] = [
    "replicas",
    "ordinals",
    "template",
    "updateStrategy",
    "revisionHistoryLimit",
    "persistentVolumeClaimRetentionPolicy",
    "minReadySeconds",
];

pub(super) fn immutable() -> String {
    "Invalid value: field is immutable".to_owned()
}

pub(super) fn check(kind: &Kind, new: &Draft, old: &Draft) -> Check {
    let same = |path: &str| at(new, path) == at(old, path);
    let fixed = |paths: &[&'static str]| paths.iter().try_for_each(|path| require(same(path), path, immutable));
    let same_spec_but = |mutable: &[&str]| {
        let names = [new, old].into_iter().filter_map(|it| it.field("spec").as_object()).flat_map(|spec| spec.keys());
        names.filter(|name| !mutable.contains(&name.as_str())).all(|it| new.field("spec")[it] == old.field("spec")[it])
    };
    match (kind.group(), kind.name.as_str()) {
        ("apps", "StatefulSet") => require(same_spec_but(&STATEFUL_SET_MUTABLE), "spec", || {
            let [others @ .., last] = STATEFUL_SET_MUTABLE;
            let others = others.join("', '");
            format!(
                "Forbidden: updates to statefulset spec for fields other than '{others}' and '{last}' are forbidden"
            )
        }),
        ("apps", _) => fixed(&["spec.selector"]),
        ("batch", "Job") => {
            fixed(&["spec.selector", "spec.completionMode", "spec.podFailurePolicy", "spec.successPolicy"])?;
            fixed(&["spec.backoffLimitPerIndex", "spec.managedBy"])?;
            require(
                same("spec.completions") || *at(new, "spec.completionMode") == "Indexed",
                "spec.completions",
                immutable,
            )?;
            require(job_template(new, old) == job_template(old, old), "spec.template", immutable)
        }
        ("", "ConfigMap" | "Secret") => {
            fixed(&["type"])?;
            let paths = ["immutable", "data", "binaryData"].into_iter().filter(|_| *old.field("immutable") == true);
            paths.into_iter().try_for_each(|path| {
                require(same(path), path, || "Forbidden: field is immutable when `immutable` is set".to_owned())
            })
        }
        ("", "Service") => {
            let either_unset = [new, old].iter().any(|it| at(it, "spec.clusterIP").as_str().is_none_or(str::is_empty));
            require(either_unset || same("spec.clusterIP"), "spec.clusterIPs[0]", || {
                "Invalid value: may not change once set".to_owned()
            })
        }
        (RBAC_GROUP, _) => require(same("roleRef.kind") && same("roleRef.name"), "roleRef", || {
            "Invalid value: cannot change roleRef".to_owned()
        }),
        _ if kind.is_crd() => fixed(&["spec.scope"]),
        _ => Ok(()),
    }
}

fn at<'a>(draft: &'a Draft, path: &str) -> &'a Value {
    let mut names = path.split('.');
    let top = draft.field(names.next().unwrap_or_default());
    names.fold(top, |value, name| &value[name])
}

/// The part of a Job's template that is fixed. One that was suspended before it started can still be placed.
fn job_template(job: &Draft, stored: &Draft) -> Value {
    let mut template = at(job, "spec.template").clone();
    if *at(stored, "spec.suspend") == true && at(stored, "status.startTime").is_null() {
        let placement =
            serde_json::json!({"nodeSelector": null, "affinity": null, "tolerations": null, "schedulingGates": null});
        json_patch::merge(&mut template, &serde_json::json!({"metadata": null, "spec": placement}));
    }
    template
}
