//! What the site's mutating webhooks do.

use serde_json::Value;

use super::pools::text;

fn entries<'a>(object: &'a mut Value, pointer: &str) -> Option<&'a mut Vec<Value>> {
    object.pointer_mut(pointer)?.as_array_mut()
}

pub(super) fn mirror(set: &mut Value) {
    for container in entries(set, "/spec/template/spec/containers").into_iter().flatten() {
        container["image"] = text(&container["image"]).replace("example.test/", "mirror.test/").into();
    }
}

pub(super) fn raise_ignition(config: &mut Value) {
    config.pointer_mut("/spec/config/ignition/version").into_iter().for_each(|version| *version = "3.4.0".into());
}

pub(super) fn strip_a_period(set: &mut Value) {
    if let Some(arguments) = entries(set, "/spec/template/spec/containers/0/args") {
        arguments.retain(|argument| argument != "--sleep-interval=20s");
    }
}
