//! Just enough of each store's client protocol, so that the generator takes little of the machine.

mod etcd;
mod http;
mod redis;
mod template;
mod zookeeper;

use anyhow::{Result, ensure};

pub use redis::Wait;
use template::Template;

use super::load::Work;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Writes a new key. Only ZooKeeper tells this from an update.
    Insert,
    Update,
    Get,
    Commands {
        template: &'static Template,
        is_write: bool,
    },
}

impl Operation {
    /// Redis commands that only read, as [`Template::parse`] takes them.
    pub fn reads(text: &str) -> Self {
        Self::Commands { template: Template::parse(text), is_write: false }
    }

    pub fn writes(text: &str) -> Self {
        Self::Commands { template: Template::parse(text), is_write: true }
    }

    pub fn is_write(self) -> bool {
        !matches!(self, Self::Get | Self::Commands { is_write: false, .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Resp(Wait),
    Http,
    Etcd,
    ZooKeeper,
}

impl Protocol {
    /// The driver of a new connection. It puts its greeting in `out`. Only RESP can mix operations.
    pub fn driver(self, work: Work, out: &mut Vec<u8>) -> Result<Box<dyn Driver>> {
        ensure!(
            matches!(self, Self::Resp(_)) || !matches!(work.operation, Operation::Commands { .. }),
            "{self:?} takes no Redis commands"
        );
        Ok(match self {
            Self::Resp(wait) => Box::new(redis::Redis::new(wait, work.value_bytes)),
            Self::Http => Box::new(http::Http::new(work.operation)),
            Self::Etcd => Box::new(etcd::Etcd::new(work, out)?),
            Self::ZooKeeper => Box::new(zookeeper::ZooKeeper::new(work.operation, out)),
        })
    }
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub operation: Operation,
    pub key: u64,
    /// Empty for a read.
    pub value: &'a [u8],
}

/// Something that the server sent.
pub struct Message<'a> {
    pub bytes: usize,
    /// What a `Get` returned.
    pub value: Option<&'a [u8]>,
}

/// One connection's protocol state. It does no I/O.
pub trait Driver {
    fn request(&mut self, request: Request, out: &mut Vec<u8>);

    fn end_batch(&mut self, _out: &mut Vec<u8>) {}

    /// Checks the first message in `input`, or returns None if it is not all there.
    fn receive<'a>(&mut self, input: &'a [u8], out: &mut Vec<u8>) -> Result<Option<Message<'a>>>;

    /// Whether the greeting and every request are answered.
    fn is_idle(&self) -> bool;
}
