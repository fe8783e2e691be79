//! The proxy through which kubectl would reach a server.

use http::Uri;

use super::no_proxy;

/// It never holds the URL, which may have a password in it.
#[derive(Debug, thiserror::Error)]
#[error("cannot use the proxy in {origin}: {problem}")]
pub(in crate::cli) struct InvalidProxy {
    origin: &'static str,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("it is not a URL such as http://proxy.example.com:3128")]
    Malformed,
    #[error("its scheme is {0:?}, and not http, https or socks5")]
    Scheme(String),
    #[error("a SOCKS5 proxy with a user name and password is not supported")]
    SocksPassword,
}

/// The kubeconfig's `proxy-url`, whatever the environment says. Otherwise the variable for the server's scheme, unless
/// the server is exempt.
pub(super) fn choose(
    server: &Uri,
    configured: Option<String>,
    environment: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>, InvalidProxy> {
    let first = |names: [&'static str; 2]| {
        names.into_iter().find_map(|name| Some((name, environment(name).filter(|value| !value.is_empty())?)))
    };
    let from_environment = || {
        let exempt = first(["NO_PROXY", "no_proxy"]).unwrap_or_default().1;
        match server.scheme_str() {
            _ if no_proxy::exempts(&exempt, server) => None,
            Some("http") => first(["HTTP_PROXY", "http_proxy"]),
            _ => first(["HTTPS_PROXY", "https_proxy"]),
        }
    };
    let configured = configured.filter(|url| !url.is_empty()).map(|url| ("the kubeconfig's proxy-url", url));
    let chosen = configured.or_else(from_environment);
    chosen.map(|(origin, url)| parse(&url).map_err(|problem| InvalidProxy { origin, problem })).transpose()
}

/// Adds the scheme and the port that Go assumes.
fn parse(url: &str) -> Result<Uri, Problem> {
    let url = if url.contains("://") { url.into() } else { format!("http://{url}") };
    let url: Uri = url.parse().map_err(|_| Problem::Malformed)?;
    let authority = url.authority().filter(|authority| !authority.host().is_empty()).ok_or(Problem::Malformed)?;
    let complete = match url.scheme_str().unwrap_or_default() {
        "socks5" | "socks5h" if authority.as_str().contains('@') => return Err(Problem::SocksPassword),
        "socks5" | "socks5h" => format!("socks5://{}:{}", authority.host(), authority.port_u16().unwrap_or(1080)),
        scheme @ ("http" | "https") => format!("{scheme}://{authority}"),
        other => return Err(Problem::Scheme(other.into())),
    };
    complete.parse().map_err(|_| Problem::Malformed)
}

#[cfg(test)]
mod tests {
    fn chosen(server: &str, configured: &str, environment: &str) -> String {
        let variable = |name: &str| {
            environment.split(' ').find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
        };
        match super::choose(&server.parse().unwrap(), Some(configured.into()), variable) {
            Ok(proxy) => proxy.map(|proxy| proxy.to_string()).unwrap_or_default(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn the_kubeconfig_comes_first_and_then_the_variable_of_the_servers_scheme() {
        for (server, configured, environment, wanted) in [
            ("https://api", "http://a", "HTTPS_PROXY=b NO_PROXY=*", "http://a/"),
            ("https://localhost", "https://a", "", "https://a/"),
            ("https://api", "", "HTTPS_PROXY=a:3128 https_proxy=b", "http://a:3128/"),
            ("https://api", "", "HTTPS_PROXY= https_proxy=me:secret@b:1/", "http://me:secret@b:1/"),
            ("https://api", "", "HTTPS_PROXY=socks5h://a", "socks5://a:1080/"),
            ("https://api", "", "HTTP_PROXY=a ALL_PROXY=b", ""),
            ("http://api", "", "HTTPS_PROXY=a http_proxy=b", "http://b/"),
            ("https://api", "", "HTTPS_PROXY=ftp://a no_proxy=api", ""),
        ] {
            assert_eq!(chosen(server, configured, environment), wanted, "{server} {configured} {environment}");
        }
    }

    #[test]
    fn a_bad_proxy_is_named_without_its_password() {
        for (url, cause) in [
            ("ftp://me:secret@a", "scheme is \"ftp\""),
            ("socks5://me:secret@a", "SOCKS5 proxy with a user name"),
            ("http://me:secret@", "not a URL"),
            ("/secret", "not a URL"),
        ] {
            let error = chosen("https://api", "", &format!("https_proxy={url}"));
            assert!(error.contains("in https_proxy") && error.contains(cause) && !error.contains("secret"), "{error}");
        }
    }
}
