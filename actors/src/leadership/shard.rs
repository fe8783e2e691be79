//! Which roots a runtime takes.

use kube::core::{Expression, Selector};

use crate::{Watch, client::difference::digest};

/// The name of the shard that takes unlabelled roots.
pub(super) const DEFAULT: &str = "default";
const CLAIM_PREFIX: &str = "claim.coppice.dev/";
/// The longest value of a label, and the longest name in its key.
const LABEL_LIMIT: usize = 63;

/// A part of the roots, with a Lease of its own. See [`Election::shard`](crate::Election::shard).
#[derive(Clone, Debug)]
#[must_use]
pub struct Shard {
    pub(super) name: String,
    pub(super) selector: Selector,
}

/// A name that no [`Shard`] can have.
#[derive(Debug, thiserror::Error)]
#[error("the shard name {name:?} {problem}")]
pub struct InvalidShard {
    name: String,
    problem: &'static str,
}

impl Shard {
    /// The label that puts a root into a shard.
    pub const LABEL: &str = "sharding.coppice.dev/key";

    /// The shard of the roots whose [label](Self::LABEL) has this value.
    pub fn named(name: impl Into<String>) -> Result<Self, InvalidShard> {
        let name = name.into();
        let problem = if name == DEFAULT {
            "is kept for the shard of unlabelled roots"
        } else if !is_name(&name) {
            "must be 1 to 63 lower-case letters, digits or inner hyphens"
        } else {
            return Ok(Self { selector: Expression::Equal(Self::LABEL.into(), name.clone()).into(), name });
        };
        Err(InvalidShard { name, problem })
    }

    /// The default shard, of the roots without the [label](Self::LABEL).
    pub fn unlabelled() -> Self {
        Self { name: DEFAULT.into(), selector: Expression::DoesNotExist(Self::LABEL.into()).into() }
    }

    /// Chooses the shard's roots by another selector. No root may match those of two shards.
    pub fn selecting(self, selector: Selector) -> Self {
        Self { selector, ..self }
    }

    /// The part of a watch of roots that is this shard's.
    pub(crate) fn narrow(&self, roots: Watch) -> Watch {
        roots.also_labelled(self.selector.clone())
    }

    /// Watches of the roots that the shard has claimed and no longer selects: one for each way of not matching.
    pub(crate) fn leaving(&self, roots: &Watch, controller: &str) -> Vec<Watch> {
        let claimed = Expression::Equal(claim_label(controller), self.name.clone());
        let mut any = roots.clone().fields("").metadata_only();
        // A release names the version, and a trimmed watch hides changes to that alone.
        any.trim = None;
        let watch = |term| any.clone().labelled([claimed.clone(), opposite(term)].into_iter().collect());
        self.selector.clone().into_iter().map(watch).collect()
    }
}

pub(super) fn is_name(name: &str) -> bool {
    is_word(name, |it| it.is_ascii_lowercase() || it.is_ascii_digit() || it == '-')
}

fn is_word(text: &str, allowed: impl Fn(char) -> bool) -> bool {
    let is_end = |it: char| it.is_ascii_alphanumeric();
    text.len() <= LABEL_LIMIT && text.chars().all(allowed) && text.starts_with(is_end) && text.ends_with(is_end)
}

/// The label on a root that names the shard in which this controller may write for it.
pub(super) fn claim_label(controller: &str) -> String {
    let name = controller.replace("::", ".");
    match is_word(&name, |it| it.is_ascii_alphanumeric() || "-_.".contains(it)) {
        true => format!("{CLAIM_PREFIX}{name}"),
        false => format!("{CLAIM_PREFIX}{:016x}", digest(&controller.into())),
    }
}

fn opposite(term: Expression) -> Expression {
    match term {
        Expression::In(key, values) => Expression::NotIn(key, values),
        Expression::NotIn(key, values) => Expression::In(key, values),
        Expression::Equal(key, value) => Expression::NotEqual(key, value),
        Expression::NotEqual(key, value) => Expression::Equal(key, value),
        Expression::Exists(key) => Expression::DoesNotExist(key),
        Expression::DoesNotExist(key) => Expression::Exists(key),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_must_fit_a_label_and_a_lease() {
        assert!(Shard::named("eu-1").is_ok());
        for name in ["", "EU", "a/b", "-a", "a-", "default", &"a".repeat(64)] {
            assert!(Shard::named(name).unwrap_err().to_string().starts_with(&format!("the shard name {name:?} ")));
        }
    }

    #[test]
    fn every_controller_has_a_valid_label_of_its_own() {
        assert_eq!(claim_label("my_crate::Mirrors"), "claim.coppice.dev/my_crate.Mirrors");
        let odd = ["a::B#2", "a::B#3", &"a".repeat(64)].map(claim_label);
        assert!(odd[0] != odd[1] && odd.iter().all(|label| is_name(&label[CLAIM_PREFIX.len()..])));
    }
}
