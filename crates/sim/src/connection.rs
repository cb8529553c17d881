//! A client's connection, which speaks RESP.

use bytes::{Buf, Bytes, BytesMut};
use futures::StreamExt;
use futures::channel::mpsc;
use protocol::ClientId;
use resp::Value;

use crate::{MachineId, Sim};

/// Commands are written as words with spaces between them.
pub struct Connection {
    sim: Sim,
    machine: MachineId,
    client: ClientId,
    replies: mpsc::UnboundedReceiver<Bytes>,
    unparsed: BytesMut,
}

impl Sim {
    /// A connection to a machine that is down is closed from the start.
    pub fn connect(&self, machine: MachineId) -> Connection {
        let (client, replies) = self.world().open_client(machine);
        Connection { sim: self.clone(), machine, client, replies, unparsed: BytesMut::new() }
    }

    /// Runs one command on a connection of its own.
    pub async fn call(&self, machine: MachineId, command: &str) -> Value {
        self.connect(machine).call(command).await
    }
}

impl Connection {
    /// Sends the commands in one write.
    pub fn send(&mut self, commands: &[impl AsRef<str>]) {
        let (machine, client, bytes) = (self.machine, self.client, workload::encode(commands));
        let mut world = self.sim.world();
        for command in commands.iter().map(AsRef::as_ref) {
            world.note(format_args!("client {client} > n{machine}: {command:.100}"));
        }
        world.tell_worker_of(machine, client, move |worker| _ = worker.client_received(client, &bytes));
    }

    /// The next reply, or `None` once the connection is closed.
    pub async fn receive(&mut self) -> Option<Value> {
        loop {
            if let Some((value, length)) = resp::parse_reply(&self.unparsed).expect("a well-formed reply") {
                self.unparsed.advance(length);
                return Some(value);
            }
            self.unparsed.extend_from_slice(&self.replies.next().await?);
        }
    }

    pub async fn call(&mut self, command: &str) -> Value {
        self.send(&[command]);
        self.receive().await.unwrap_or_else(|| panic!("the connection closed during {command:.100}"))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let client = self.client;
        if !std::thread::panicking() {
            self.sim.world().tell_worker_of(self.machine, client, move |worker| worker.client_closed(client));
        }
    }
}
