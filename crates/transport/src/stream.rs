//! A connection on the tokio runtime, with or without TLS.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use framing::{Framing, invalid};
use serde::Serialize;
use serde::de::DeserializeOwned;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

/// The limit for hellos and heartbeats.
const MAX_SMALL_MESSAGE_BYTES: usize = 1 << 20;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub enum Stream {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

impl Stream {
    pub fn io(&mut self) -> &mut dyn Duplex {
        match self {
            Self::Plain(stream) => stream,
            Self::Tls(stream) => stream,
        }
    }

    pub fn local_ip(&self) -> io::Result<IpAddr> {
        let socket = match self {
            Self::Plain(socket) => socket,
            Self::Tls(stream) => stream.get_ref().0,
        };
        Ok(socket.local_addr()?.ip().to_canonical())
    }

    pub fn framing(&self) -> Framing {
        Framing { has_checksum: matches!(self, Self::Plain(_)), max_payload_bytes: MAX_SMALL_MESSAGE_BYTES }
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let framing = self.framing();
        send(self.io(), framing, message).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let framing = self.framing();
        receive(self.io(), framing).await
    }

    /// Takes the connection off the runtime. The socket stays non-blocking.
    pub fn into_parts(self) -> io::Result<(std::net::TcpStream, Option<rustls::Connection>)> {
        let (socket, tls) = match self {
            Self::Plain(socket) => (socket, None),
            Self::Tls(stream) => match *stream {
                TlsStream::Client(stream) => {
                    let (socket, tls) = stream.into_inner();
                    (socket, Some(tls.into()))
                }
                TlsStream::Server(stream) => {
                    let (socket, tls) = stream.into_inner();
                    (socket, Some(tls.into()))
                }
            },
        };
        Ok((socket.into_std()?, tls))
    }
}

pub async fn send(
    writer: &mut (impl AsyncWrite + Unpin + ?Sized),
    framing: Framing,
    message: &impl Serialize,
) -> io::Result<()> {
    let mut frame = Vec::new();
    framing.encode(&mut frame, |out| postcard::to_io(message, out).map(drop).map_err(invalid))?;
    writer.write_all(&frame).await?;
    writer.flush().await
}

/// Reads one frame and not a byte more: what follows may be another reader's.
pub async fn receive<T: DeserializeOwned>(
    reader: &mut (impl AsyncRead + Unpin + ?Sized),
    framing: Framing,
) -> io::Result<T> {
    let mut frame = Vec::new();
    loop {
        if let Some(payload) = framing.decode(&mut &frame[..])? {
            return postcard::from_bytes(payload).map_err(invalid);
        }
        let missing_bytes = framing.wanted_bytes(&frame)? - frame.len();
        if (&mut *reader).take(missing_bytes as u64).read_buf(&mut frame).await? == 0 {
            return Err(closed());
        }
    }
}

pub fn closed() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed")
}

/// Makes the kernel send at once, and end the connection when the other side is silent for `patience`.
pub fn tune(socket: &TcpStream, patience: Duration) -> io::Result<()> {
    let socket = SockRef::from(socket);
    socket.set_tcp_nodelay(true)?;
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(patience))?;
    let second = Duration::from_secs(1);
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time((patience / 2).max(second)).with_interval(second))
}
