//! Carries the connections from one site to one node of another.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use crate::Gateway;
use crate::timer::Timer;

const CHUNK_BYTES: usize = 64 << 10;
const CHUNKS_IN_FLIGHT: usize = 4096;

pub async fn serve(listener: TcpListener, node: SocketAddr, near: Arc<Gateway>, far: Arc<Gateway>) {
    loop {
        match listener.accept().await {
            Ok((dialer, _)) => drop(tokio::spawn(connect(dialer, node, near.clone(), far.clone()))),
            Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
        }
    }
}

async fn connect(
    mut dialer: TcpStream,
    node: SocketAddr,
    near: Arc<Gateway>,
    far: Arc<Gateway>,
) -> io::Result<()> {
    let mut acceptor = TcpStream::connect(node).await?;
    dialer.set_nodelay(true)?;
    acceptor.set_nodelay(true)?;
    let ((from_near, to_near), (from_far, to_far)) = (dialer.split(), acceptor.split());
    tokio::try_join!(carry(from_near, to_far, &near, &far), carry(from_far, to_near, &far, &near)).map(drop)
}

/// The end of the stream travels as an empty chunk, so that it is delayed and held like the rest.
async fn carry(
    mut input: ReadHalf<'_>,
    mut output: WriteHalf<'_>,
    from: &Gateway,
    to: &Gateway,
) -> io::Result<()> {
    let (delay, mut timer) = ((from.round_trip + to.round_trip) / 2, Timer::new()?);
    let (sender, mut in_flight) = mpsc::channel(CHUNKS_IN_FLIGHT);
    let read = async move {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            let bytes = input.read(&mut buffer).await.unwrap_or(0);
            if sender.send((Instant::now() + delay, buffer[..bytes].to_vec())).await.is_err() || bytes == 0 {
                return Ok(());
            }
        }
    };
    let write = async {
        while let Some((due, chunk)) = in_flight.recv().await {
            timer.sleep_until(due).await?;
            for gateway in [from, to] {
                gateway.is_cut.subscribe().wait_for(|is_cut| !is_cut).await.map_err(io::Error::other)?;
            }
            to.bytes_in.fetch_add(chunk.len() as u64, Ordering::Relaxed);
            output.write_all(&chunk).await?;
        }
        output.shutdown().await
    };
    tokio::try_join!(read, write).map(drop)
}
