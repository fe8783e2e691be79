//! `NO_PROXY`, by Go's rules. Those of kube and of hyper differ over subdomains, ports and loopback.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;

/// Whether `server` is reached directly. An entry that means nothing is passed over.
pub(super) fn exempts(list: &str, server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().to_ascii_lowercase();
    let port = server.port_u16().unwrap_or(if server.scheme_str() == Some("http") { 80 } else { 443 });
    let ip = address(&host);
    let matches = |entry: &str| {
        if let Ok(network) = entry.parse::<IpNet>() {
            return ip.is_some_and(|ip| network.contains(&ip));
        }
        // An IPv6 address has colons of its own, and can have a port only after brackets.
        let name = entry.strip_suffix(&format!(":{port}")).filter(|_| address(entry).is_none()).unwrap_or(entry);
        let parent = name.strip_prefix("*.").or(name.strip_prefix('.'));
        match (ip, parent) {
            (Some(_), _) => ip == address(name),
            (None, Some(parent)) => host.ends_with(&format!(".{parent}")),
            (None, None) => host == name || host.ends_with(&format!(".{name}")),
        }
    };
    let list = list.to_ascii_lowercase();
    let mut entries = list.split(',').map(str::trim).filter(|entry| !entry.is_empty());
    host == "localhost" || ip.is_some_and(|ip| ip.is_loopback()) || entries.any(|entry| entry == "*" || matches(entry))
}

fn address(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse::<IpAddr>().ok().map(|ip| ip.to_canonical())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_server_is_exempt_where_go_would_exempt_it() {
        for (server, exempting, others) in [
            (
                "https://API.example.com:6443",
                "*|a,*|example.com|.example.com|*.example.com|api.EXAMPLE.com|example.com:6443|a b,, example.com ,",
                "|ample.com|.api.example.com|example.com:443|api|10.0.0.0/8|,",
            ),
            ("https://example.com", "example.com:443", ".example.com|example.com:80"),
            ("https://10.1.2.3:6443", "10.1.2.3|10.1.2.3:6443|10.0.0.0/8|10.1.2.9/24", "10.1.2.3:1|.2.3|10.2.0.0/16"),
            ("https://[fd00::1]:443", "fd00::1|[fd00:0::1]:443|fd00::/8", "fd00::2|fd00::1:443|[fd00::1]:1"),
            ("https://localhost:6443", "|other", ""),
            ("https://127.0.0.2", "", ""),
            ("https://[::1]", "", ""),
        ] {
            let exempts = |list| super::exempts(list, &server.parse().unwrap());
            exempting.split('|').for_each(|list| assert!(exempts(list), "{list:?} must exempt {server}"));
            for list in others.split('|').filter(|_| !others.is_empty()) {
                assert!(!exempts(list), "{list:?} must not exempt {server}");
            }
        }
    }
}
