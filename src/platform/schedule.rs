//! When a reboot may start: inside a window, and outside every freeze.

use k8s_openapi::jiff::Timestamp;

use super::windows::Windows;
use crate::api::{rollout::FreezeSpec, text::excerpt};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Schedule {
    pub(crate) windows: Option<Windows>,
    pub(crate) freezes: Vec<Freeze>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Freeze {
    from: Timestamp,
    until: Timestamp,
    pub(crate) reason: Option<String>,
}

/// The next moment at which the answer changes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Window {
    Opens(Timestamp),
    Closes(Timestamp),
}

impl Freeze {
    /// An error starts with the field's name.
    pub(crate) fn parse(FreezeSpec { from, until, reason }: &FreezeSpec) -> Result<Self, String> {
        let time = |field: &str, text: &str| {
            text.parse().map_err(|_| format!("{field}: {:?} is not a time such as 2027-12-20T00:00:00Z", excerpt(text)))
        };
        let freeze =
            Self { from: time("from", from)?, until: time("until", until)?, reason: reason.as_deref().map(excerpt) };
        if freeze.from >= freeze.until {
            return Err(format!("until: {:?} is not after its from", excerpt(until)));
        }
        Ok(freeze)
    }
}

impl Schedule {
    /// `None` if a reboot may start at any time from now on.
    pub(crate) fn for_start(&self, now: Timestamp) -> Option<Window> {
        let mut time = now;
        // Each round leaves one freeze behind for good.
        loop {
            if let Some(Window::Opens(opening)) = self.by_windows(time) {
                time = opening;
            }
            let Some(freeze) = self.freeze_at(time) else { break };
            time = freeze.until;
        }
        let closing = self.windows.as_ref().and_then(|windows| windows.next_change(now));
        let freezing = self.freezes.iter().map(|freeze| freeze.from).filter(|from| *from > now);
        if time > now { Some(Window::Opens(time)) } else { freezing.chain(closing).min().map(Window::Closes) }
    }

    /// The same for a pool that is rolling, which a freeze does not stop.
    pub(crate) fn by_windows(&self, now: Timestamp) -> Option<Window> {
        let windows = self.windows.as_ref()?;
        match windows.is_open(now) {
            true => windows.next_change(now).map(Window::Closes),
            false => Some(Window::Opens(windows.next_change(now).unwrap_or(Timestamp::MAX))),
        }
    }

    pub(crate) fn freeze_at(&self, time: Timestamp) -> Option<&Freeze> {
        self.freezes.iter().find(|freeze| (freeze.from..freeze.until).contains(&time))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Window::*, *};

    #[test]
    fn a_start_needs_a_window_outside_every_freeze() {
        let time = |text: &str| format!("2027-01-{text}:00:00Z");
        let freeze = |(from, until)| Freeze::parse(&FreezeSpec { from: time(from), until: time(until), reason: None });
        let freezes =
            [("10T02", "12T00"), ("11T00", "13T02"), ("20T00", "20T05")].map(|it| freeze(it).unwrap()).to_vec();
        let windows =
            Windows::parse(&[serde_json::from_value(json!({"start": "01:00", "end": "03:00"})).unwrap()]).ok();
        let (both, at) = (Schedule { windows, freezes: freezes.clone() }, |text| time(text).parse().unwrap());
        for (now, expected) in [
            ("09T02", Closes(at("09T03"))),
            ("10T01", Closes(at("10T02"))),
            ("10T02", Opens(at("13T02"))),
            ("19T04", Opens(at("21T01"))),
        ] {
            assert_eq!(both.for_start(at(now)), Some(expected), "{now}");
        }
        assert_eq!(Schedule { windows: None, freezes }.for_start(at("20T05")), None);
        let endless = FreezeSpec { from: time("01T00"), until: "9999-12-30T22:00:00Z".into(), reason: None };
        let forever = Schedule { freezes: vec![Freeze::parse(&endless).unwrap()], ..both };
        assert!(matches!(forever.for_start(at("02T00")), Some(Opens(time)) if time > at("31T00")));
    }
}
