//! What pods ask for, and how much of it.

use std::{collections::BTreeMap, num::IntErrorKind};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::Value;

use crate::api::text::excerpt;

/// One CPU. All else is counted in bytes or pieces.
pub(crate) const CPU: i64 = 1000;
const MEBI: i64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(from = "String")]
pub(crate) enum Resource {
    Cpu,
    Memory,
    HugePages(String),
    /// Any extended resource.
    Device(String),
    /// What only a whole node has, such as `pods` and `ephemeral-storage`.
    Other(String),
}

impl From<String> for Resource {
    fn from(name: String) -> Self {
        match name.as_str() {
            "cpu" => Self::Cpu,
            "memory" => Self::Memory,
            _ if name.starts_with("hugepages-") => Self::HugePages(name),
            _ if name.contains('/') && !name.contains("kubernetes.io/") => Self::Device(name),
            _ => Self::Other(name),
        }
    }
}

impl Serialize for Resource {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl Resource {
    pub(crate) fn pods() -> Self {
        Self::Other("pods".into())
    }

    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::HugePages(name) | Self::Device(name) | Self::Other(name) => name,
        }
    }

    /// Its name in a sentence.
    pub(crate) fn noun(&self) -> &str {
        if *self == Self::Cpu { "CPUs" } else { self.name() }
    }

    /// Whether it is aligned only for a Guaranteed pod.
    pub(crate) fn needs_guarantee(&self) -> bool {
        matches!(self, Self::Cpu | Self::Memory | Self::HugePages(_))
    }

    /// Whether the API server lets a container ask for it.
    pub(crate) fn is_for_containers(&self) -> bool {
        !matches!(self, Self::Other(name) if name != "ephemeral-storage" && !name.contains('/'))
    }

    pub(crate) fn is_bytes(&self) -> bool {
        matches!(self, Self::Memory | Self::HugePages(_)) || self.name() == "ephemeral-storage"
    }

    /// The smallest amount that one would ask for to have it aligned.
    pub(crate) fn step(&self) -> i64 {
        match self {
            Self::Cpu => CPU,
            Self::Memory => MEBI,
            Self::HugePages(name) => name.split_once('-').and_then(|(_, size)| parse(size, 0)).unwrap_or(MEBI).max(1),
            Self::Device(_) | Self::Other(_) => 1,
        }
    }

    /// The amount that a quantity stands for, rounded up as Kubernetes does.
    pub(crate) fn amount(&self, quantity: &Value) -> Option<i64> {
        let scale = if *self == Self::Cpu { 3 } else { 0 };
        quantity.as_str().map_or_else(|| parse(&quantity.as_number()?.to_string(), scale), |text| parse(text, scale))
    }

    /// Such as `1.5` or `512Mi`. It never shows more than there is.
    pub(crate) fn number(&self, amount: i64) -> String {
        match amount / MEBI {
            _ if *self == Self::Cpu => (amount as f64 / CPU as f64).to_string(),
            mebi @ 1.. if self.is_bytes() && (mebi % 1024 == 0 || mebi >= 10 * 1024) => {
                format!("{}Gi", (mebi * 10 / 1024) as f64 / 10.0)
            }
            mebi @ 1.. if self.is_bytes() => format!("{mebi}Mi"),
            _ => amount.to_string(),
        }
    }

    /// Such as `14 CPUs` or `2Gi of memory`.
    pub(crate) fn phrase(&self, amount: i64) -> String {
        match self {
            Self::Cpu if amount == CPU => "1 CPU".into(),
            _ => format!("{} {}{}", self.number(amount), if self.is_bytes() { "of " } else { "" }, self.noun()),
        }
    }
}

/// A quantity that is not negative, times ten to the power of `scale`. One that is too large becomes the largest.
fn parse(text: &str, scale: i32) -> Option<i64> {
    let text = text.trim();
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let position = |suffixes: &[&str]| suffixes.iter().zip(0..).find_map(|(it, at)| (*it == suffix).then_some(at));
    let (twos, tens) = match position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        Some(at) => (0, 3 * at - 9),
        None => match position(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
            Some(at) => (10 * (at + 1), 0),
            None => (0, suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?),
        },
    };
    // Kubernetes keeps nine decimals.
    let fraction = &fraction[..fraction.len().min(18)];
    let digits = match [whole, fraction].concat().parse::<u128>() {
        Err(error) if *error.kind() == IntErrorKind::PosOverflow => return Some(i64::MAX),
        digits => digits.ok()?.saturating_mul(1 << twos),
    };
    let tens = tens.saturating_add(scale - i32::try_from(fraction.len()).ok()?);
    let power = 10u128.saturating_pow(tens.unsigned_abs());
    Some(
        i64::try_from(if tens < 0 { digits.div_ceil(power) } else { digits.saturating_mul(power) }).unwrap_or(i64::MAX),
    )
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Amounts(pub(crate) BTreeMap<Resource, i64>);

impl<'de> Deserialize<'de> for Amounts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let entry = |(resource, quantity): (Resource, Value)| match resource.amount(&quantity) {
            Some(amount) => Ok((resource, amount)),
            None => {
                let (name, text) = (resource.name(), excerpt(&quantity.to_string()));
                Err(D::Error::custom(format!("{name}: {text} is not a quantity such as 2, 500m or 4Gi")))
            }
        };
        BTreeMap::deserialize(deserializer)?.into_iter().map(entry).collect::<Result<_, _>>().map(Self)
    }
}

impl Amounts {
    pub(crate) fn of(&self, resource: &Resource) -> i64 {
        self.0.get(resource).copied().unwrap_or(0)
    }

    /// Those of which there is some.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Resource, i64)> {
        self.0.iter().map(|(resource, amount)| (resource, *amount)).filter(|(_, amount)| *amount > 0)
    }

    pub(crate) fn only(&self, wanted: impl Fn(&Resource, i64) -> bool) -> Self {
        Self(self.iter().filter(|(it, amount)| wanted(it, *amount)).map(|(it, amount)| (it.clone(), amount)).collect())
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.merge(other, i64::saturating_add);
    }

    /// Makes each amount the larger of the two.
    pub(crate) fn raise(&mut self, other: &Self) {
        self.merge(other, i64::max);
    }

    fn merge(&mut self, other: &Self, merged: fn(i64, i64) -> i64) {
        for (resource, amount) in other.iter() {
            let ours = self.0.entry(resource.clone()).or_default();
            *ours = merged(*ours, amount);
        }
    }

    /// Such as `14 CPUs and 2Gi of memory`.
    pub(crate) fn phrase(&self) -> String {
        and(self.iter().map(|(resource, amount)| resource.phrase(amount)))
    }
}

/// Such as `a, b and c`.
pub(crate) fn and(items: impl IntoIterator<Item = String>) -> String {
    let mut items: Vec<_> = items.into_iter().collect();
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) }
}
