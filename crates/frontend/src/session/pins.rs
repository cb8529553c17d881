//! `RL.PIN` and `RL.READPIN`, by which a backup reads all groups as of one instant.

use bytes::Bytes;
use protocol::{Access, ClientContext, Failure, Lane, NodeMessage, PinRead, Topology, TransactionId, op};
use resp::Writer;
use ring::GroupId;

use super::forward::Errand;
use super::place::{Others, Reach};
use super::{Next, Session};
use crate::server::NodeServer;

const NOT_PINNED: &str = "ERR RL.PIN has not named this group";
const LOST: &str = "NOPIN the snapshot is gone: its group changed leaders, or it lay unread for a minute";

#[derive(Default)]
pub(super) struct Pinned {
    groups: Vec<GroupId>,
    /// A deposed coordinator can still replace some snapshots, so all pieces must name one taker.
    taken_by: Option<TransactionId>,
}

impl Session {
    pub(super) fn pin(&mut self, topology: &Topology, server: &mut NodeServer) -> Next {
        self.unpin(server);
        self.first.lane = Lane::Exclusive;
        let reach = Reach::everywhere(Access::Read, topology);
        self.forward(Errand::Pin, 1, reach, op::Pin { client: self.pin_dialect() }, server)
    }

    pub(super) fn reply_to_pin(
        &mut self,
        groups: Vec<GroupId>,
        server: &mut NodeServer,
        out: &mut Writer,
    ) -> Next {
        out.array(groups.len());
        groups.iter().for_each(|&group| out.integer(group.into()));
        self.pinned = Pinned { groups, taken_by: None };
        self.answered(1, server)
    }

    pub(super) fn read_pin(&mut self, args: &[&[u8]], server: &mut NodeServer, out: &mut Writer) -> Next {
        if args.len() > 3 {
            return self.refuse("ERR syntax error", server, out);
        }
        let group = resp::parse_integer(args[1]).and_then(|id| GroupId::try_from(id).ok());
        let Some(home) = group.filter(|group| self.pinned.groups.contains(group)) else {
            return self.refuse(NOT_PINNED, server, out);
        };
        let read = op::ReadPin {
            client: self.pin_dialect(),
            from: args.get(2).copied().map(Bytes::copy_from_slice),
        };
        let reach = Reach { home, others: Others::None, access: Access::Read };
        self.forward(Errand::ReadPin, 1, reach, read, server)
    }

    pub(super) fn reply_with_piece(
        &mut self,
        read: Result<PinRead, Failure>,
        server: &mut NodeServer,
        out: &mut Writer,
    ) -> Result<Next, Failure> {
        match read {
            Ok(PinRead::Kept) => out.ok(),
            Ok(PinRead::Chunk { taken_by, rows, next })
                if *self.pinned.taken_by.get_or_insert(taken_by) == taken_by =>
            {
                out.array(2);
                out.bulk_or_null(next);
                out.bulk(rows);
            }
            Ok(_) | Err(Failure::Rejected) => out.error(LOST),
            Err(failure) => return Err(failure),
        }
        Ok(self.answered(1, server))
    }

    /// If a message is lost, its snapshot expires.
    pub(super) fn unpin(&mut self, server: &mut NodeServer) {
        let caller = self.pin_dialect().caller(server.outbox.me);
        for group in std::mem::take(&mut self.pinned).groups {
            if let Some(leader) = server.context.peers.leader(group) {
                server.outbox.send(leader.node, NodeMessage::Unpin(group, caller));
            }
        }
    }

    /// Its own serial keeps these snapshots apart from those of `KEYS`.
    fn pin_dialect(&self) -> ClientContext {
        ClientContext { serial: u64::MAX, ..self.client_context() }
    }
}
