//! Says that it was the proxy or the issuer that failed, where kube's error would read like the API server's.

use http::Uri;
use kube::{
    Client,
    client::{
        AuthError,
        oidc_errors::{Error::Refresh, RefreshError::HyperUtilError},
    },
};
use thiserror_ext::AsReport;
use tower::{BoxError, service_fn};

/// The cause is text and no source, since a table shows only the last of a chain of errors.
#[derive(Debug, thiserror::Error)]
enum Detour {
    #[error("cannot connect through the proxy {0}: {1}")]
    Proxy(String, String),
    #[error(
        "cannot reach the OIDC issuer: {0} (neither a proxy nor idp-certificate-authority is used for it; \
         SSL_CERT_FILE can name its authority)"
    )]
    Issuer(String),
}

pub(super) fn failures(client: Client, proxy: Option<Uri>) -> Client {
    let namespace = client.default_namespace().to_owned();
    let send = move |request| {
        let (client, proxy) = (client.clone(), proxy.clone());
        async move {
            client.send(request).await.map_err(|error| match detour(&error, proxy.as_ref()) {
                Some(detour) => BoxError::from(detour),
                None => error.into(),
            })
        }
    };
    Client::new(service_fn(send), namespace)
}

fn detour(error: &kube::Error, proxy: Option<&Uri>) -> Option<Detour> {
    let kube::Error::Service(error) = error else { return None };
    if let Some(AuthError::Oidc(Refresh(HyperUtilError(cause)))) = error.downcast_ref() {
        return Some(Detour::Issuer(cause.to_report_string()));
    }
    let cause = error.downcast_ref::<hyper_util::client::legacy::Error>().filter(|cause| cause.is_connect())?;
    let address = proxy?.authority()?.as_str().rsplit('@').next()?;
    Some(Detour::Proxy(address.into(), cause.to_report_string()))
}
