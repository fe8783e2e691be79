//! Lists that other writers add entries to.

use k8s_openapi::api::core::v1::Container;

/// Makes `ours` the operator's entries of a keyed list, in that order, and keeps everyone else's.
///
/// `sometimes_ours` names the keys that the operator writes under other settings. They go unless they are in `ours`.
pub(crate) fn set_entries<T: PartialEq>(
    list: &mut Option<Vec<T>>,
    ours: Vec<T>,
    sometimes_ours: &[&str],
    key: impl Fn(&T) -> &str,
) {
    let is_ours = |entry: &T| sometimes_ours.contains(&key(entry)) || ours.iter().any(|own| key(own) == key(entry));
    if list.iter().flatten().filter(|entry| is_ours(entry)).eq(&ours) {
        return;
    }
    let theirs: Vec<_> = list.take().into_iter().flatten().filter(|entry| !is_ours(entry)).collect();
    *list = super::unless_empty(ours.into_iter().chain(theirs).collect());
}

/// The container with this name, added at `position` if there is none.
pub(crate) fn container<'a>(containers: &'a mut Vec<Container>, position: usize, name: &str) -> &'a mut Container {
    let index = containers.iter().position(|container| container.name == name).unwrap_or_else(|| {
        let index = position.min(containers.len());
        containers.insert(index, Container { name: name.into(), ..Container::default() });
        index
    });
    &mut containers[index]
}

/// Sets a container's image. Its pull policy stays until the image changes, when the API server picks it afresh.
pub(crate) fn set_image(container: &mut Container, image: &str) {
    if container.image.as_deref() != Some(image) {
        (container.image, container.image_pull_policy) = (Some(image.into()), None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(live: &[&'static str], ours: &[&'static str]) -> Vec<&'static str> {
        let mut list = Some(live.to_vec());
        set_entries(&mut list, ours.to_vec(), &["optional"], |entry| entry.split('=').next().unwrap());
        list.unwrap_or_default()
    }

    #[test]
    fn a_list_that_has_our_entries_is_left_in_its_order() {
        assert_eq!(set(&["theirs", "a=1", "b=2"], &["a=1", "b=2"]), ["theirs", "a=1", "b=2"]);
    }

    #[test]
    fn our_entries_are_restored_and_retired_around_theirs() {
        assert_eq!(set(&["b=0", "theirs", "optional=1"], &["a=1", "b=2"]), ["a=1", "b=2", "theirs"]);
    }
}
