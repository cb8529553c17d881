//! The heartbeat lane.

use std::convert::Infallible;
use std::io;

use framing::{Framing, Heartbeat};
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::time::{MissedTickBehavior, interval, timeout};

use crate::handshake::{Failure, check_versions};
use crate::stream::{self, Stream};
use crate::{Event, Mesh, PeerId};

impl<Id: PeerId> Mesh<Id> {
    /// Returns when the lane fails.
    pub(crate) async fn exchange_heartbeats(&self, peer: Id, mut stream: Stream) {
        let framing = stream.framing();
        let (reader, writer) = tokio::io::split(stream.io());
        let Err(failure) = tokio::select! {
            ended = self.send_heartbeats(writer, framing) => ended,
            ended = self.receive_heartbeats(peer, BufReader::new(reader), framing) => ended,
        };
        let is_silent = matches!(&failure, Failure::Io(error) if error.kind() == io::ErrorKind::TimedOut);
        // A peer that merely closed this lane may still have last words on the other.
        if is_silent || failure.is_refusal() {
            self.complain(format!("dropped the links to node {peer}: {failure}"));
            self.links.send_modify(|links| links.remove_peer(peer));
        }
    }

    async fn send_heartbeats(
        &self,
        mut writer: impl AsyncWrite + Unpin,
        framing: Framing,
    ) -> Result<Infallible, Failure> {
        let mut latest = self.heartbeat.subscribe();
        let mut ticks = interval(self.settings.heartbeat_interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            tokio::select! {
                _ = ticks.tick() => {}
                _ = latest.changed() => {}
            }
            let heartbeat = latest.borrow_and_update().clone();
            if !self.host.is_stuck() {
                stream::send(&mut writer, framing, &heartbeat).await?;
            }
        }
    }

    async fn receive_heartbeats(
        &self,
        peer: Id,
        mut reader: impl AsyncRead + Unpin,
        framing: Framing,
    ) -> Result<Infallible, Failure> {
        let patience = self.settings.patience;
        let silent = |_| io::Error::new(io::ErrorKind::TimedOut, format!("it was silent for {patience:?}"));
        loop {
            let heartbeat: Heartbeat =
                timeout(patience, stream::receive(&mut reader, framing)).await.map_err(silent)??;
            self.meet(heartbeat.cluster)?;
            check_versions(self.versions(), heartbeat.versions)?;
            if !heartbeat.payload.is_empty() {
                self.host.deliver(Event::Heartbeat { peer, heartbeat: heartbeat.payload });
            }
        }
    }
}
