//! Go's `time.Duration` as text.

use std::{fmt, str::FromStr, time::Duration};

/// What a CRD accepts as a duration. It is Go's syntax without a minus sign.
pub(crate) const PATTERN: &str = r"^\+?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$";

const SECOND: u64 = 1_000_000_000;

/// A duration that Go can hold and that is not negative. It prints as Go does: `1m30s`, `0s`, `1.5ms`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GoDuration(pub(crate) Duration);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum InvalidDuration {
    #[error("{0:?} is not a duration such as 30s or 1h15m (units: ns, us, ms, s, m, h)")]
    Syntax(String),
    #[error("{0:?} is negative")]
    Negative(String),
    #[error("{0:?} is longer than 292 years")]
    TooLong(String),
}

// kube's parser goes through floating point and takes text that Go refuses, so its results can differ from Go's.
impl FromStr for GoDuration {
    type Err = InvalidDuration;

    fn from_str(text: &str) -> Result<Self, InvalidDuration> {
        let (syntax, too_long) = (|| InvalidDuration::Syntax(text.into()), || InvalidDuration::TooLong(text.into()));
        let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
        if rest == "0" {
            return Ok(Self(Duration::ZERO));
        }
        let mut total = 0u64;
        loop {
            let numeric = |c: char| c.is_ascii_digit() || c == '.';
            let (number, tail) = rest.split_at(rest.find(|c| !numeric(c)).ok_or_else(syntax)?);
            let (unit, tail) = tail.split_at(tail.find(numeric).unwrap_or(tail.len()));
            let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
            let unit = nanoseconds_in(unit).filter(|_| !matches!(number, "" | ".") && !fraction.contains('.'));
            let nanoseconds = scale(whole, fraction, unit.ok_or_else(syntax)?);
            let sum = nanoseconds.and_then(|more| total.checked_add(more));
            total = sum.filter(|sum| i64::try_from(*sum).is_ok()).ok_or_else(too_long)?;
            rest = tail;
            if rest.is_empty() {
                break;
            }
        }
        if text.starts_with('-') && total > 0 {
            return Err(InvalidDuration::Negative(text.into()));
        }
        Ok(Self(Duration::from_nanos(total)))
    }
}

fn nanoseconds_in(unit: &str) -> Option<u64> {
    Some(match unit {
        "ns" => 1,
        "us" | "µs" | "μs" => 1_000,
        "ms" => 1_000_000,
        "s" => SECOND,
        "m" => 60 * SECOND,
        "h" => 3600 * SECOND,
        _ => return None,
    })
}

/// `whole.fraction` units in nanoseconds. Like Go, it is exact in the whole part and truncates the fraction's share.
fn scale(whole: &str, fraction: &str, unit: u64) -> Option<u64> {
    let number = |digits: &str| if digits.is_empty() { Some(0) } else { digits.parse::<u64>().ok() };
    let fraction = &fraction[..fraction.len().min(18)];
    let share = number(fraction)? as f64 * (unit as f64 / 10u64.pow(fraction.len() as u32) as f64);
    number(whole)?.checked_mul(unit)?.checked_add(share as u64)
}

impl fmt::Display for GoDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimal = |value: u64, digits: u32| {
            let (unit, width) = (10u64.pow(digits), digits as usize);
            let text = format!("{}.{:0width$}", value / unit, value % unit);
            text.trim_end_matches('0').trim_end_matches('.').to_owned()
        };
        let (seconds, nanoseconds) = (self.0.as_secs(), u64::from(self.0.subsec_nanos()));
        match (seconds, nanoseconds) {
            (0, 1..1_000) => write!(f, "{nanoseconds}ns"),
            (0, 1_000..1_000_000) => write!(f, "{}µs", decimal(nanoseconds, 3)),
            (0, 1_000_000..) => write!(f, "{}ms", decimal(nanoseconds, 6)),
            _ => {
                if seconds >= 3600 {
                    write!(f, "{}h", seconds / 3600)?;
                }
                if seconds >= 60 {
                    write!(f, "{}m", seconds / 60 % 60)?;
                }
                write!(f, "{}s", decimal(seconds % 60 * SECOND + nanoseconds, 9))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn durations_print_as_go_prints_them() {
        for (text, printed) in [
            ("0", "0s"),
            ("-0s", "0s"),
            ("10s", "10s"),
            ("1m", "1m0s"),
            ("90s", "1m30s"),
            ("+1h", "1h0m0s"),
            ("1.5h", "1h30m0s"),
            (".5s", "500ms"),
            ("1500us", "1.5ms"),
            ("1200ns", "1.2µs"),
            ("2.s1ms", "2.001s"),
            ("2562047h47m16.854775807s", "2562047h47m16.854775807s"),
        ] {
            assert_eq!(text.parse::<GoDuration>().unwrap().to_string(), printed);
        }
    }

    #[test]
    fn what_go_refuses_is_refused() {
        for text in ["", "1d", "10", "s", ".s", "1.2.3s", "1s0", "1 s", "--1s", "1s-1s", "1e3s"] {
            assert_eq!(text.parse::<GoDuration>(), Err(InvalidDuration::Syntax(text.into())));
        }
        assert_eq!("-5s".parse::<GoDuration>(), Err(InvalidDuration::Negative("-5s".into())));
        assert_eq!("2562048h".parse::<GoDuration>(), Err(InvalidDuration::TooLong("2562048h".into())));
    }

    proptest! {
        #[test]
        fn what_is_printed_parses_back(nanoseconds in 0..=i64::MAX as u64, shift in 0..63u32) {
            let duration = GoDuration(Duration::from_nanos(nanoseconds >> shift));
            prop_assert_eq!(duration.to_string().parse(), Ok(duration));
        }

        #[test]
        fn whatever_parses_has_one_printed_form(text in "[-+0-9.hmsnuµ ]{0,24}") {
            if let Ok(duration) = text.parse::<GoDuration>() {
                prop_assert_eq!(duration.to_string().parse(), Ok(duration));
            }
        }
    }
}
