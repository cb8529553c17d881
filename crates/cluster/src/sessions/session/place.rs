//! Where a request runs.

use commands::{Command, Scope};
use ring::GroupId;

use crate::sessions::Facts;

pub(super) const SPANS_GROUPS: &str =
    "ERR keys of one command belong to different groups; give them one {hash tag}";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    Connection,
    /// In the session itself.
    Node,
    Group(GroupId),
    SomeGroups,
    AllGroups,
    /// The node is in no cluster.
    Nowhere,
}

/// `Err` is the text of the reply.
pub(super) fn resolve(args: &[&[u8]], authenticated: bool) -> Result<&'static Command, String> {
    let command = commands::resolve(args)?;
    if authenticated || command.allowed_before_auth() {
        Ok(command)
    } else {
        Err("NOAUTH Authentication required.".into())
    }
}

impl Place {
    pub fn of(command: &Command, args: &[&[u8]], facts: &Facts) -> Self {
        match (command.scope_for(args), facts.topology) {
            (Scope::Connection, _) => Self::Connection,
            // INFO is what people ask of a sick node, so it answers even without the groups' counts.
            (_, topology)
                if command.is_info() && !topology.is_some_and(|topology| topology.is_led(facts.peers)) =>
            {
                Self::Connection
            }
            (_, None) => Self::Nowhere,
            (Scope::Node, _) => Self::Node,
            (Scope::Keyspace, _) => Self::AllGroups,
            (Scope::Keys, Some(topology)) => {
                let mut owners = command.keys(args).map(|key| topology.ring.owner(ring::point_of(key)));
                let group = owners.next().unwrap_or_else(|| topology.ring.owner(0));
                if owners.all(|owner| owner == group) { Self::Group(group) } else { Self::SomeGroups }
            }
        }
    }
}
