//! Peak memory while clients of the probe and metrics ports never finish their headers.

use std::{net::SocketAddr, time::Duration};

use futures::future::try_join_all;
use tokio::{io::AsyncWriteExt, net::TcpStream, time::timeout};

use super::{GROUPS, Subject, cluster::until_idle};
use crate::{
    Result,
    contender::free_address,
    gateway::Gateway,
    results::{Backend, Measure},
    site::Site,
    trial::Trial,
};

const HEADER_BYTES: usize = 380_000;
/// Well within the 10 s that the server gives a connection.
const SEND_LIMIT: Duration = Duration::from_secs(3);

pub(crate) async fn unfinished_headers(mut subject: Subject<'_>) -> Result<()> {
    let site = Site::new(Backend::Memory, GROUPS).await?;
    let gateway = Gateway::start(site.cluster.client(), Duration::ZERO).await?;
    let probes = free_address()?;
    let flag = format!("--health-probe-bind-address={probes}");
    let mut trial = Trial::start(subject.contender, &[&flag], site, Some(gateway), GROUPS).await?;
    trial.become_available().await?;

    let (count, metrics) = (subject.size(128), trial.metrics.ok_or("the operator serves no metrics")?);
    let head = format!("GET / HTTP/1.1\r\nX-Filler: {}", "a".repeat(HEADER_BYTES));
    let addresses = [probes, metrics].into_iter().flat_map(|address| vec![address; count]);
    let _open = try_join_all(addresses.map(|address| send(address, head.as_bytes()))).await?;
    until_idle(&mut trial.process, &trial.site).await?;
    subject.record(Backend::Memory, count, Measure::BesideUnfinishedHeaders, trial.process.peak_mebibytes()?);
    Ok(())
}

async fn send(address: SocketAddr, head: &[u8]) -> Result<TcpStream> {
    let mut stream = TcpStream::connect(address).await?;
    // A server that bounds the head stops reading it, or hangs up.
    let _ = timeout(SEND_LIMIT, stream.write_all(head)).await;
    Ok(stream)
}
