//! `RL.PIN` and `RL.READPIN`, by which a backup reads snapshots of all groups as of one instant.

use bytes::Bytes;
use protocol::{ClientContext, NodeMessage, PinRead, TransactionId, op};
use resp::Writer;
use ring::GroupId;

use crate::server::NodeServer;

const NOT_PINNED: &str = "ERR RL.PIN has not named this group";
const LOST: &str = "NOPIN the snapshot is gone: its group changed leaders, or it lay unread for a minute";

/// The snapshots that leaders keep for one client.
#[derive(Default)]
pub(super) struct Pins {
    groups: Vec<GroupId>,
    /// A deposed coordinator can still replace some snapshots, so all chunks must name one transaction.
    taken_by: Option<TransactionId>,
}

impl Pins {
    /// A serial of their own keeps these snapshots apart from those of `KEYS`.
    pub fn context(client: ClientContext) -> ClientContext {
        ClientContext { serial: u64::MAX, ..client }
    }

    pub fn reply_to_pin(&mut self, groups: Vec<GroupId>, out: &mut Writer) {
        out.array(groups.len());
        groups.iter().for_each(|&group| out.integer(group.into()));
        *self = Self { groups, taken_by: None };
    }

    /// Parses an `RL.READPIN`. `Err` is the text of the reply.
    pub fn request(
        &self,
        args: &[&[u8]],
        client: ClientContext,
    ) -> Result<(GroupId, op::ReadPin), &'static str> {
        if args.len() > 3 {
            return Err("ERR syntax error");
        }
        let group = resp::parse_integer(args[1]).and_then(|id| GroupId::try_from(id).ok());
        let group = group.filter(|group| self.groups.contains(group)).ok_or(NOT_PINNED)?;
        let from = args.get(2).copied().map(Bytes::copy_from_slice);
        Ok((group, op::ReadPin { client: Self::context(client), from }))
    }

    pub fn reply_to_read(&mut self, read: PinRead, out: &mut Writer) {
        match read {
            PinRead::Kept => out.ok(),
            PinRead::Chunk { taken_by, rows, next } if *self.taken_by.get_or_insert(taken_by) == taken_by => {
                out.array(2);
                out.bulk_or_null(next);
                out.bulk(rows);
            }
            PinRead::Chunk { .. } | PinRead::Gone => out.error(LOST),
        }
    }

    /// If a message is lost, its snapshot expires.
    pub fn release(&mut self, client: ClientContext, server: &mut NodeServer) {
        let caller = Self::context(client).caller(server.outbox.me);
        for group in std::mem::take(self).groups {
            if let Some(leader) = server.context.peers.leader(group) {
                server.outbox.send(leader.node, NodeMessage::Unpin(group, caller));
            }
        }
    }
}
