//! OpenShift's TLS profiles, in the terms that Go programs take on their command lines.

use crate::api::openshift::{APIServer, CustomTlsProfile};

/// Always offered with TLS 1.3. OpenSSL and Go name them alike.
const TLS_13: [&str; 3] = ["TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"];

/// The earlier suites by their OpenSSL and Go names. Each built-in profile takes a prefix of this list.
const SUITES: [(&str, &str); 19] = [
    ("ECDHE-ECDSA-AES128-GCM-SHA256", "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"),
    ("ECDHE-RSA-AES128-GCM-SHA256", "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"),
    ("ECDHE-ECDSA-AES256-GCM-SHA384", "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"),
    ("ECDHE-RSA-AES256-GCM-SHA384", "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384"),
    ("ECDHE-ECDSA-CHACHA20-POLY1305", "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256"),
    ("ECDHE-RSA-CHACHA20-POLY1305", "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256"),
    ("ECDHE-ECDSA-AES128-SHA256", "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256"),
    ("ECDHE-RSA-AES128-SHA256", "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256"),
    ("ECDHE-ECDSA-AES128-SHA", "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA"),
    ("ECDHE-RSA-AES128-SHA", "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA"),
    ("ECDHE-ECDSA-AES256-SHA", "TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA"),
    ("ECDHE-RSA-AES256-SHA", "TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA"),
    ("AES128-GCM-SHA256", "TLS_RSA_WITH_AES_128_GCM_SHA256"),
    ("AES256-GCM-SHA384", "TLS_RSA_WITH_AES_256_GCM_SHA384"),
    ("AES128-SHA256", "TLS_RSA_WITH_AES_128_CBC_SHA256"),
    ("AES128-SHA", "TLS_RSA_WITH_AES_128_CBC_SHA"),
    ("AES256-SHA", "TLS_RSA_WITH_AES_256_CBC_SHA"),
    ("DES-CBC3-SHA", "TLS_RSA_WITH_3DES_EDE_CBC_SHA"),
    ("ECDHE-RSA-DES-CBC3-SHA", "TLS_ECDHE_RSA_WITH_3DES_EDE_CBC_SHA"),
];
const INTERMEDIATE_SUITES: usize = 6;
const OLD_SUITES: usize = 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TlsVersion {
    V10,
    V11,
    V12,
    V13,
}

impl TlsVersion {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::V10 => "VersionTLS10",
            Self::V11 => "VersionTLS11",
            Self::V12 => "VersionTLS12",
            Self::V13 => "VersionTLS13",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TlsProfile {
    pub(crate) min_version: TlsVersion,
    /// Go's names, in order. There are none under TLS 1.3, whose suites cannot be chosen.
    pub(crate) ciphers: Vec<&'static str>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum InvalidProfile {
    #[error("APIServer cluster: spec.tlsSecurityProfile.custom: not set, though the type is Custom")]
    NoCustomBlock,
    #[error(
        "APIServer cluster: spec.tlsSecurityProfile.custom.minTLSVersion: {0:?} is not VersionTLS10 to VersionTLS13"
    )]
    UnknownVersion(String),
}

impl Default for TlsProfile {
    fn default() -> Self {
        Self::built_in(TlsVersion::V12, INTERMEDIATE_SUITES)
    }
}

impl TlsProfile {
    pub(crate) fn of(server: &APIServer) -> Result<Self, InvalidProfile> {
        let Some(profile) = &server.spec.tls_security_profile else { return Ok(Self::default()) };
        match profile.type_.as_deref() {
            Some("Old") => Ok(Self::built_in(TlsVersion::V10, OLD_SUITES)),
            Some("Modern") => Ok(Self { min_version: TlsVersion::V13, ciphers: Vec::new() }),
            Some("Custom") => Self::custom(profile.custom.as_ref().ok_or(InvalidProfile::NoCustomBlock)?),
            _ => Ok(Self::default()),
        }
    }

    /// The profile that a program's `<prefix>min-version` and `<prefix>cipher-suites` arguments give it.
    pub(crate) fn in_arguments(arguments: &[String], prefix: &str) -> Option<Self> {
        let value = |flag| arguments.iter().find_map(|argument| argument.strip_prefix(prefix)?.strip_prefix(flag));
        let ciphers = value("cipher-suites=").unwrap_or_default().split_terminator(',').map(Into::into).collect();
        Self::custom(&CustomTlsProfile { min_tls_version: Some(value("min-version=")?.into()), ciphers: Some(ciphers) })
            .ok()
    }

    fn built_in(min_version: TlsVersion, suites: usize) -> Self {
        Self { min_version, ciphers: TLS_13.into_iter().chain(SUITES[..suites].iter().map(|(_, go)| *go)).collect() }
    }

    fn custom(custom: &CustomTlsProfile) -> Result<Self, InvalidProfile> {
        let versions = [TlsVersion::V10, TlsVersion::V11, TlsVersion::V12, TlsVersion::V13];
        let min_version = match custom.min_tls_version.as_deref() {
            None | Some("") => TlsVersion::V12,
            Some(name) => (versions.into_iter().find(|version| version.name() == name))
                .ok_or_else(|| InvalidProfile::UnknownVersion(name.to_owned()))?,
        };
        let go_name = |cipher: &String| {
            let mut known = TLS_13.map(|name| (name, name)).into_iter().chain(SUITES);
            let found = known.find(|(openssl, go)| cipher == openssl || cipher == go);
            if found.is_none() {
                tracing::warn!(cipher, "ignoring an unknown cipher in the cluster's TLS profile");
            }
            found.map(|(_, go)| go)
        };
        let chosen = custom.ciphers.iter().flatten().filter(|_| min_version != TlsVersion::V13);
        Ok(Self { min_version, ciphers: chosen.filter_map(go_name).collect() })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn profile(spec: Value) -> Result<TlsProfile, InvalidProfile> {
        TlsProfile::of(&serde_json::from_value(json!({"metadata": {}, "spec": {"tlsSecurityProfile": spec}})).unwrap())
    }

    #[test]
    fn built_in_profiles_have_their_versions_and_ciphers() {
        let shape = |name| profile(json!({"type": name})).map(|tls| (tls.min_version, tls.ciphers.len()));
        assert_eq!(shape("Old"), Ok((TlsVersion::V10, 21)));
        assert_eq!(shape("Intermediate"), Ok((TlsVersion::V12, 9)));
        assert_eq!(shape("FromTheFuture"), Ok((TlsVersion::V12, 9)));
        assert_eq!(shape("Modern"), Ok((TlsVersion::V13, 0)));
    }

    #[test]
    fn a_custom_profile_keeps_its_order_and_drops_unknown_ciphers() {
        let ciphers = ["AES128-SHA", "ROT13", "TLS_AES_128_GCM_SHA256", "TLS_RSA_WITH_AES_256_CBC_SHA"];
        let custom =
            |version| profile(json!({"type": "Custom", "custom": {"minTLSVersion": version, "ciphers": ciphers}}));
        let expected = ["TLS_RSA_WITH_AES_128_CBC_SHA", "TLS_AES_128_GCM_SHA256", "TLS_RSA_WITH_AES_256_CBC_SHA"];
        assert_eq!(custom("VersionTLS11").unwrap().ciphers, expected);
        assert!(custom("VersionTLS13").unwrap().ciphers.is_empty());
        assert_eq!(custom("SSL3"), Err(InvalidProfile::UnknownVersion("SSL3".into())));
        assert_eq!(profile(json!({"type": "Custom"})), Err(InvalidProfile::NoCustomBlock));
    }
}
