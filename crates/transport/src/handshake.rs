//! What two nodes tell each other before a connection becomes a link.

use std::io;

use framing::{Lane, PREAMBLE_BYTES, Preamble, VersionRange};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::stream::Stream;
use crate::{ClusterId, ClusterKey};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Dialer(Lane),
    Acceptor,
}

impl Side {
    pub fn lane(self) -> Option<Lane> {
        if let Self::Dialer(lane) = self { Some(lane) } else { None }
    }
}

/// Why a connection did not become a link.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it does not speak Ringleader's peer protocol (the peer port is the client port + 10000)")]
    NotAPeer,
    #[error(
        "it speaks {theirs} and this node {ours}: give {} a newer build",
        if theirs.newest < ours.oldest { "it" } else { "this node" }
    )]
    NoCommonVersion { ours: VersionRange, theirs: VersionRange },
    #[error("it has no cluster key and this node has one: give every node the same cluster key")]
    KeyOnlyHere,
    #[error("it has a cluster key and this node has none: give every node the same cluster key")]
    KeyOnlyThere,
    #[error("it does not have this node's cluster key: give every node the same cluster key ({0})")]
    OtherKey(io::Error),
    #[error("it belongs to another cluster, {theirs:016x}, and this node to {ours:016x}")]
    OtherCluster { ours: ClusterId, theirs: ClusterId },
    #[error("it has this node's identity: never start two nodes from copies of one data directory")]
    Twin,
    #[error("it is this node")]
    Myself,
}

impl Failure {
    /// Whether somebody must act, as opposed to a node being down.
    pub fn is_refusal(&self) -> bool {
        match self {
            Self::Io(error) => error.kind() == io::ErrorKind::InvalidData,
            Self::Myself => false,
            _ => true,
        }
    }
}

/// A node that has no cluster yet may link to any.
pub fn check_cluster(ours: Option<ClusterId>, theirs: Option<ClusterId>) -> Result<(), Failure> {
    match ours.zip(theirs) {
        Some((ours, theirs)) if ours != theirs => Err(Failure::OtherCluster { ours, theirs }),
        _ => Ok(()),
    }
}

pub fn check_versions(ours: VersionRange, theirs: VersionRange) -> Result<(), Failure> {
    ours.common(theirs).map(drop).ok_or(Failure::NoCommonVersion { ours, theirs })
}

/// Compares the versions in the clear, so that a mismatch can be named, and starts TLS if there is a key.
pub async fn secure(
    mut socket: TcpStream,
    side: Side,
    versions: VersionRange,
    key: Option<&ClusterKey>,
) -> Result<Stream, Failure> {
    exchange_preambles(&mut socket, Preamble { versions, has_key: key.is_some() }).await?;
    let Some(key) = key else { return Ok(Stream::Plain(socket)) };
    let tls = match side {
        Side::Acceptor => key.acceptor.accept(socket).await.map(Into::into),
        Side::Dialer(_) => {
            let unchecked_name = ServerName::from(socket.peer_addr()?.ip());
            key.connector.connect(unchecked_name, socket).await.map(Into::into)
        }
    };
    match tls {
        Ok(tls) => Ok(Stream::Tls(Box::new(tls))),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(Failure::OtherKey(error)),
        Err(error) => Err(error.into()),
    }
}

async fn exchange_preambles(socket: &mut TcpStream, ours: Preamble) -> Result<(), Failure> {
    socket.write_all(&ours.encode()).await?;
    let mut received = [0; PREAMBLE_BYTES];
    socket.read_exact(&mut received).await?;
    let theirs = Preamble::decode(&received).ok_or(Failure::NotAPeer)?;
    check_versions(ours.versions, theirs.versions)?;
    match (ours.has_key, theirs.has_key) {
        (true, false) => Err(Failure::KeyOnlyHere),
        (false, true) => Err(Failure::KeyOnlyThere),
        _ => Ok(()),
    }
}
