//! What two replies may differ in, because order, chance or time decides it. Errors are always exact.

use super::connection::Reply;

/// How far apart the two servers may have run one command.
const MOST_LAG_SECONDS: u64 = 60;
const STREAM_TIMES: [&str; 4] = ["idle", "inactive", "seen-time", "active-time"];
const STREAM_LAYOUT: [&str; 2] = ["radix-tree-keys", "radix-tree-nodes"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Rule {
    #[default]
    Exact,
    /// Elements come in any order.
    Unordered,
    /// Pairs come in any order.
    Pairs,
    /// The content is random, or the server's own. Types and numbers of elements must agree.
    Shape,
    /// Only the type must agree.
    Type,
    /// A page of a scan: `Unordered` if both are the last, and otherwise `Type`.
    Page,
    /// The same, with `Pairs`.
    PageOfPairs,
    /// A time, which may be off by the lag.
    Seconds,
    Milliseconds,
    /// Pending entries of a stream, without their idle times.
    Pending,
    /// `XINFO`, without times and without the sizes of Valkey's tree.
    StreamInfo,
    /// `Shape`. A string's payload is kept, to be restored on both servers.
    Payload,
}

impl Rule {
    /// Removes what may differ.
    pub fn normalise(self, replies: &mut [Reply; 2]) {
        if replies.iter().any(Reply::is_error) {
            return;
        }
        let are_last =
            replies.iter().all(|page| page.items().first().is_some_and(|next| next.text() == b"0"));
        let are_within = |lag: u64| {
            let time = |reply: &Reply| resp::parse_integer(reply.text()).filter(|&time| time > 0);
            time(&replies[0]).zip(time(&replies[1])).is_some_and(|(one, other)| one.abs_diff(other) <= lag)
        };
        let edit: fn(&mut Reply) = match self {
            Self::Unordered => |reply| reply.items_mut().sort(),
            Self::Pairs => sort_pairs,
            Self::Shape | Self::Payload => keep_shape,
            Self::Page if are_last => |page| page.items_mut()[1].items_mut().sort(),
            Self::PageOfPairs if are_last => |page| sort_pairs(&mut page.items_mut()[1]),
            Self::Type | Self::Page | Self::PageOfPairs => |reply| {
                reply.items.iter_mut().for_each(Vec::clear);
                keep_shape(reply);
            },
            Self::Seconds if are_within(MOST_LAG_SECONDS) => keep_shape,
            Self::Milliseconds if are_within(1000 * MOST_LAG_SECONDS) => keep_shape,
            Self::Pending => drop_delivery_times,
            Self::StreamInfo => drop_stream_internals,
            Self::Exact | Self::Seconds | Self::Milliseconds => return,
        };
        replies.iter_mut().for_each(edit);
    }
}

fn sort_pairs(reply: &mut Reply) {
    reply.items_mut().as_chunks_mut::<2>().0.sort();
}

fn keep_shape(reply: &mut Reply) {
    reply.text.iter_mut().for_each(Vec::clear);
    reply.items_mut().iter_mut().for_each(keep_shape);
}

/// A pending entry ends in a time and a count.
fn drop_delivery_times(entries: &mut Reply) {
    for entry in entries.items_mut() {
        if let [_, .., time @ Reply { kind: b':', .. }, _] = entry.items_mut() {
            keep_shape(time);
        }
    }
}

fn drop_stream_internals(reply: &mut Reply) {
    for [name, value] in reply.items_mut().as_chunks_mut().0 {
        let is_among = |names: &[&str]| names.iter().any(|known| known.as_bytes() == name.text());
        if is_among(&STREAM_LAYOUT) || is_among(&STREAM_TIMES) && value.text() != b"-1" {
            keep_shape(value);
        } else if is_among(&["pending"]) {
            drop_delivery_times(value);
        }
    }
    reply.items_mut().iter_mut().for_each(drop_stream_internals);
}
