//! Just enough of each store's client protocol, so that the generator takes little of the machine.

mod etcd;
mod redis;
mod zookeeper;

use anyhow::{Result, ensure};

pub use redis::Wait;

use super::load::{KEY_BYTES, VALUE_BYTES};

type Key = [u8; KEY_BYTES];
type Value = [u8; VALUE_BYTES];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Writes a new key. Only ZooKeeper tells this from an update.
    Insert,
    Update,
    Get,
    /// Redis commands, in which `$key`, `$value`, and a random `$digit` or `$score` are filled in.
    Commands(&'static [&'static [&'static str]]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Resp(Wait),
    Etcd,
    ZooKeeper,
}

impl Protocol {
    /// The driver of a new connection. It puts its greeting in `out`.
    pub fn driver(self, operation: Operation, depth: usize, out: &mut Vec<u8>) -> Result<Box<dyn Driver>> {
        ensure!(
            matches!(self, Self::Resp(_)) || !matches!(operation, Operation::Commands(_)),
            "{self:?} takes no Redis commands"
        );
        Ok(match self {
            Self::Resp(wait) => Box::new(redis::Redis::new(operation, wait)),
            Self::Etcd => Box::new(etcd::Etcd::new(operation, depth, out)?),
            Self::ZooKeeper => Box::new(zookeeper::ZooKeeper::new(operation, out)),
        })
    }
}

/// Something that the server sent.
pub struct Message<'a> {
    pub bytes: usize,
    /// What a read returned.
    pub value: Option<&'a [u8]>,
}

/// One connection's protocol state, for one kind of operation. It does no I/O.
pub trait Driver {
    /// A read ignores `value`.
    fn request(&mut self, key: &Key, value: &Value, out: &mut Vec<u8>);

    fn end_batch(&mut self, _out: &mut Vec<u8>) {}

    /// Checks the first message in `input`, or returns None if it is not all there.
    fn receive<'a>(&mut self, input: &'a [u8], out: &mut Vec<u8>) -> Result<Option<Message<'a>>>;

    /// Whether the greeting and every request are answered.
    fn is_idle(&self) -> bool;
}
