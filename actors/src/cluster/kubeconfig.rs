//! A kubeconfig from a Secret, which is a tenant's input.

use std::sync::Arc;

use http::HeaderValue;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::config::{self, KubeConfigOptions, KubeconfigError};
use serde_json::{Value, json};
use thiserror_ext::AsReport;

use crate::{cache::Record, object::Kind};

#[derive(Clone, PartialEq)]
pub(crate) struct Kubeconfig {
    pub(crate) text: Vec<u8>,
    /// See [`Access::trusted`](super::Access::trusted).
    pub(crate) is_trusted: bool,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Unusable {
    #[error("it is not UTF-8")]
    Encoding,
    /// The parser's own message quotes the text around the fault, which may be a key.
    #[error("it is not a valid kubeconfig{}", line.map(|line| format!(", at line {line}")).unwrap_or_default())]
    Syntax { line: Option<u64> },
    #[error("{0} is refused, since a kubeconfig in a Secret may neither run a program nor name a file")]
    Refused(String),
    #[error("{}", .0.as_report())]
    Incomplete(KubeconfigError),
    #[error("its server must begin with https://")]
    Server,
    #[error("its token has a line break or another character that no header can hold")]
    Token,
    /// kube's own message has the URL, with any password.
    #[error("its proxy needs a protocol that this program lacks, such as kube's feature http-proxy or socks5")]
    Proxy,
    #[error("{}", .0.as_report())]
    Client(Box<kube::Error>),
}

impl From<kube::Error> for Unusable {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::ProxyProtocolDisabled { .. } | kube::Error::ProxyProtocolUnsupported { .. } => Self::Proxy,
            error => Self::Client(Box::new(error)),
        }
    }
}

impl Kubeconfig {
    pub(crate) async fn config(&self) -> Result<kube::Config, Unusable> {
        let text = str::from_utf8(&self.text).map_err(|_| Unusable::Encoding)?;
        let parsed = config::Kubeconfig::from_yaml(text).map_err(|error| match error {
            KubeconfigError::Parse(error) => Unusable::Syntax { line: error.location().map(|at| at.line()) },
            error => Unusable::Incomplete(error),
        })?;
        if let Some(field) = outside_field(&parsed).filter(|_| !self.is_trusted) {
            return Err(Unusable::Refused(field));
        }
        let loaded = kube::Config::from_custom_kubeconfig(parsed, &KubeConfigOptions::default()).await;
        let mut config = loaded.map_err(Unusable::Incomplete)?;
        // kube's client would panic on either.
        if config.cluster_url.scheme().is_none() {
            return Err(Unusable::Server);
        }
        if json!(config.auth_info)["token"].as_str().is_some_and(|token| HeaderValue::from_str(token).is_err()) {
            return Err(Unusable::Token);
        }
        // The runtime retries by itself, and a tree is to say what its cluster has answered.
        config.default_retry = false;
        Ok(config)
    }
}

/// A Secret of the credentials alone, to be masked. The rest of a kubeconfig is words and names that any message may have.
pub(crate) fn credentials(config: &kube::Config) -> Option<Arc<Record>> {
    let user = json!(config.auth_info);
    let value = |field| Some((field, json!(ByteString(user[field].as_str()?.into()))));
    let data: Value = ["token", "password", "client-key-data"].into_iter().filter_map(value).collect();
    Record::parse(&Kind::of::<Secret>(), &json!({"metadata": {"name": ""}, "data": data}).to_string())
        .ok()
        .map(Arc::new)
}

/// The first field that reaches outside the kubeconfig.
fn outside_field(kubeconfig: &config::Kubeconfig) -> Option<String> {
    let in_user = |(at, named): (usize, &config::NamedAuthInfo)| {
        let user = named.auth_info.as_ref()?;
        let fields = [
            ("exec", user.exec.is_some()),
            ("auth-provider", user.auth_provider.is_some()),
            ("tokenFile", user.token_file.is_some()),
            ("client-certificate", user.client_certificate.is_some()),
            ("client-key", user.client_key.is_some()),
        ];
        fields.into_iter().find(|(_, is_set)| *is_set).map(|(field, _)| format!("users[{at}].user.{field}"))
    };
    let in_cluster = |(at, named): (usize, &config::NamedCluster)| {
        let path = named.cluster.as_ref()?.certificate_authority.as_ref();
        path.map(|_| format!("clusters[{at}].cluster.certificate-authority"))
    };
    let in_users = kubeconfig.auth_infos.iter().enumerate().find_map(in_user);
    in_users.or_else(|| kubeconfig.clusters.iter().enumerate().find_map(in_cluster))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(cluster: &str, user: &str) -> String {
        format!(
            "current-context: c\ncontexts:\n- name: c\n  context: {{cluster: c, user: u}}\n\
             clusters:\n- name: c\n  cluster:\n    server: https://127.0.0.1:6443\n    {cluster}\n\
             users:\n- name: u\n  user:\n    {user}\n"
        )
    }

    async fn load(text: impl Into<Vec<u8>>, is_trusted: bool) -> Result<kube::Config, String> {
        Kubeconfig { text: text.into(), is_trusted }.config().await.map_err(|error| error.to_string())
    }

    #[tokio::test]
    async fn whatever_reaches_outside_is_refused_unless_it_is_trusted() {
        for (field, value) in [
            ("exec", "{apiVersion: client.authentication.k8s.io/v1, command: plugin}"),
            ("auth-provider", "{name: gcp, config: {cmd-path: plugin}}"),
            ("tokenFile", "token"),
            ("client-certificate", "tls.crt"),
            ("client-key", "tls.key"),
        ] {
            let text = text("", &format!("{field}: {value}"));
            let refusal = load(&*text, false).await.unwrap_err();
            assert!(refusal.starts_with(&format!("users[0].user.{field} is refused")), "{refusal}");
            assert!(load(text, true).await.is_ok(), "{field}");
        }
        let refusal = load(text("certificate-authority: ca.crt", "token: t"), false).await.unwrap_err();
        assert!(refusal.starts_with("clusters[0].cluster.certificate-authority is refused"), "{refusal}");
        let in_second_document = format!("{}---\nusers: [{{name: v, user: {{tokenFile: t}}}}]", text("", "token: t"));
        assert!(load(in_second_document, false).await.unwrap_err().starts_with("users[1].user.tokenFile"));
    }

    #[tokio::test]
    async fn it_loads_as_editors_save_it() {
        let plain = text("", "token: t");
        for saved in [plain.clone(), plain.replace('\n', "\r\n"), format!("\u{feff}{plain}"), format!("---\n{plain}")] {
            assert_eq!(load(saved, false).await.unwrap().cluster_url, "https://127.0.0.1:6443/");
        }
    }

    #[tokio::test]
    async fn a_fault_is_named_and_never_quoted() {
        let problem = load(text("", "token: [hunter2hunter2]"), false).await.unwrap_err();
        assert_eq!(problem, "it is not a valid kubeconfig, at line 13");
        assert_eq!(load(*b"\xff\xfea\0", false).await.unwrap_err(), "it is not UTF-8");
        let token = load(text("", "token: |\n      hunter2"), false).await.unwrap_err();
        assert_eq!(token, Unusable::Token.to_string());
        let server = load(text("", "token: t").replace("https://127.0.0.1", "edge.invalid"), false).await.unwrap_err();
        assert_eq!(server, Unusable::Server.to_string());
        let config = load(text("proxy-url: ftp://me:hunter2@proxy.invalid", "token: t"), false).await.unwrap();
        assert!(matches!(kube::Client::try_from(config).map_err(Unusable::from), Err(Unusable::Proxy)));
        assert_eq!(load("", false).await.unwrap_err(), "failed to determine current context");
    }
}
