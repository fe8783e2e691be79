//! The binary takes the same way to the server as kubectl.

use std::{collections::BTreeSet, io, sync::Arc};

use base64::prelude::*;
use coppice_sandbox::scenario;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    process::Command,
};

use super::gateway::{Identity, acceptor, identity, kubeconfig};
use crate::{
    deployment::tools::{coppice, run},
    world::World,
};

/// It leads to this machine, as a loopback address does, but is not exempt from proxies.
const REMOTE: &str = "0.0.0.0";

/// An HTTP, HTTPS and SOCKS5 proxy on one port, which leads to the API server whatever it is asked for.
#[derive(Clone)]
struct Proxy {
    server_port: u16,
    /// Each protocol and host that was asked for, with the user and password if there were any.
    asked: Arc<Mutex<BTreeSet<String>>>,
}

impl Proxy {
    async fn listen(self, identity: &Identity) -> String {
        let (listener, acceptor) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), acceptor(identity, &[]));
        let address = listener.local_addr().unwrap().to_string();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (proxy, acceptor) = (self.clone(), acceptor.clone());
                tokio::spawn(async move {
                    let mut first = [0];
                    stream.peek(&mut first).await?;
                    match first {
                        [5] => proxy.socks(stream).await,
                        [22] => proxy.tunnel("https", acceptor.accept(stream).await?).await,
                        _ => proxy.tunnel("http", stream).await,
                    }
                });
            }
        });
        address
    }

    async fn tunnel(&self, protocol: &str, stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        let (mut stream, mut head) = (BufReader::new(stream), String::new());
        while stream.read_line(&mut head).await? > "\r\n".len() {}
        let host = head.strip_prefix("CONNECT ").unwrap().split(':').next().unwrap();
        let user = head.split_once("Basic ").map(|(_, rest)| rest.lines().next().unwrap()).unwrap_or_default();
        let user = String::from_utf8(BASE64_STANDARD.decode(user).unwrap()).unwrap();
        if user.ends_with("wrong") {
            return stream.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n").await;
        }
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        self.relay(format!("{protocol} {host} {user}").trim_end(), stream).await
    }

    async fn socks(&self, mut stream: TcpStream) -> io::Result<()> {
        async fn take(stream: &mut TcpStream, count: u8) -> io::Result<Vec<u8>> {
            let mut bytes = vec![0; count.into()];
            stream.read_exact(&mut bytes).await.map(|_| bytes)
        }
        let methods = take(&mut stream, 2).await?[1];
        take(&mut stream, methods).await?;
        stream.write_all(&[5, 0]).await?;
        let host = if take(&mut stream, 4).await?[3] == 1 {
            std::net::Ipv4Addr::from(stream.read_u32().await?).to_string()
        } else {
            let length = stream.read_u8().await?;
            String::from_utf8(take(&mut stream, length).await?).unwrap()
        };
        assert_eq!(stream.read_u16().await?, self.server_port);
        stream.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
        self.relay(&format!("socks5 {host}"), stream).await
    }

    async fn relay(&self, asked: &str, mut stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        self.asked.lock().insert(asked.into());
        let mut server = TcpStream::connect(("127.0.0.1", self.server_port)).await?;
        tokio::io::copy_bidirectional(&mut stream, &mut server).await.map(drop)
    }
}

#[scenario(real)]
async fn a_proxy_is_used_exactly_where_kubectl_uses_it(world: World) {
    let (port, identity) = (world.cluster.config().unwrap().cluster_url.port_u16().unwrap(), identity());
    let proxy = Proxy { server_port: port, asked: Arc::default() };
    let address = proxy.clone().listen(&identity).await;
    let fill = |text: &str| text.replace("ADDRESS", &address).replace("PORT", &port.to_string());
    let attempt = async |mut command: Command, host: &str, proxy_url: &str, environment: &str| {
        let file = kubeconfig(&world, &identity, |cluster, _| {
            (cluster["server"], cluster["proxy-url"]) =
                (format!("https://{host}:{port}").into(), fill(proxy_url).into());
        });
        let environment = fill(environment);
        command.env_clear().envs(environment.split(' ').filter_map(|pair| pair.split_once('=')));
        let finished = run(command.env("KUBECONFIG", file.path()), "").await;
        (finished, Vec::from_iter(std::mem::take(&mut *proxy.asked.lock())).join(", "))
    };
    let ours = || {
        let mut command = coppice("".as_ref());
        command.arg("--detect-platform-only");
        command
    };
    for (host, proxy_url, environment, way) in [
        (REMOTE, "", "HTTPS_PROXY=http://ADDRESS", "http 0.0.0.0"),
        (REMOTE, "", "https_proxy=ADDRESS NO_PROXY=other,,0.0.0.0:1,", "http 0.0.0.0"),
        (REMOTE, "", "HTTPS_PROXY=http://me:p%40ss@ADDRESS", "http 0.0.0.0 me:p@ss"),
        (REMOTE, "", "HTTPS_PROXY=socks5://ADDRESS", "socks5 0.0.0.0"),
        (REMOTE, "", "HTTPS_PROXY=ADDRESS NO_PROXY=0.0.0.0:PORT", ""),
        (REMOTE, "", "HTTPS_PROXY=ADDRESS no_proxy=.svc,0.0.0.0/8,", ""),
        (REMOTE, "", "HTTP_PROXY=ADDRESS", ""),
        ("127.0.0.1", "", "HTTPS_PROXY=ADDRESS", ""),
        ("127.0.0.1", "http://ADDRESS", "NO_PROXY=*", "http 127.0.0.1"),
        ("127.0.0.1", "https://ADDRESS", "", "https 127.0.0.1"),
        ("localhost", "socks5://ADDRESS", "HTTPS_PROXY=ADDRESS", "socks5 localhost"),
    ] {
        let mut kubectl = Command::new(world.cluster.kubectl().unwrap());
        kubectl.args(["get", "--raw=/version"]);
        for (name, command) in [("kubectl", kubectl), ("coppice", ours())] {
            let (finished, taken) = attempt(command, host, proxy_url, environment).await;
            assert_eq!((finished.code, taken.as_str()), (0, way), "{name}, {proxy_url} {environment}: {finished:?}");
        }
    }
    for (environment, cause) in [
        ("HTTPS_PROXY=http://me:wrong@ADDRESS", "through the proxy ADDRESS: "),
        ("HTTPS_PROXY=socks5://me:wrong@ADDRESS", "HTTPS_PROXY: a SOCKS5 proxy with a user name and password"),
    ] {
        let (failed, _) = attempt(ours(), REMOTE, "", environment).await;
        assert!(
            failed.code == 1 && failed.stderr.contains(&fill(cause)) && !failed.stderr.contains("wrong"),
            "{failed:?}"
        );
    }
}
