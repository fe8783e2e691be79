//! Where a server listens.

use std::str::FromStr;

/// An address in Go's form: `host:port`, `:port` for every interface, or `0` for none.
#[derive(Clone, Debug)]
pub(super) struct BindAddress(pub(super) Option<(String, u16)>);

impl FromStr for BindAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if matches!(text, "0" | "") {
            return Ok(Self(None));
        }
        let parts = text
            .rsplit_once(':')
            .and_then(|(host, port)| Some((host.trim_matches(['[', ']']).into(), port.parse().ok()?)));
        parts.map(Some).map(Self).ok_or("not an address such as :8080 or 127.0.0.1:8080, or 0 for none")
    }
}

impl BindAddress {
    pub(super) fn is_on(&self) -> bool {
        self.0.is_some()
    }
}
