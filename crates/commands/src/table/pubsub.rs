//! The commands for messages.

use super::*;
use crate::local::pubsub::{CHANNEL, PATTERN, SHARD};
use crate::local::{introspection, pubsub};

pub(super) const FAMILY: Family = Family {
    title: "Messages",
    notes: "Channels span all nodes. [Waiting and messages](messages.md) has the guarantees.",
    commands: COMMANDS,
};

#[rustfmt::skip]
const COMMANDS: &[Command] = &[
    row!("subscribe", -2, PUBSUB | NO_SCRIPT | LISTENS | NAMES_CHANNELS,
        Connection(pubsub::subscribe::<CHANNEL>),
        "channel...", "Listens to channels."),
    row!("psubscribe", -2, PUBSUB | NO_SCRIPT | LISTENS | NAMES_PATTERNS,
        Connection(pubsub::subscribe::<PATTERN>),
        "pattern...", "Listens to the channels that match patterns."),
    row!("ssubscribe", -2, PUBSUB | NO_SCRIPT | LISTENS | NAMES_CHANNELS,
        Connection(pubsub::subscribe::<SHARD>),
        "channel...", "Listens to shard channels."),
    row!("unsubscribe", -1, PUBSUB | NO_SCRIPT | LISTENS, Connection(pubsub::unsubscribe::<CHANNEL>),
        "[channel]...", "Stops listening to channels."),
    row!("punsubscribe", -1, PUBSUB | NO_SCRIPT | LISTENS, Connection(pubsub::unsubscribe::<PATTERN>),
        "[pattern]...", "Stops listening to the channels that match patterns."),
    row!("sunsubscribe", -1, PUBSUB | NO_SCRIPT | LISTENS, Connection(pubsub::unsubscribe::<SHARD>),
        "[channel]...", "Stops listening to shard channels."),
    row!("publish", 3, PUBSUB | FAST | PUBLISHES, Anywhere(pubsub::publish::<CHANNEL>),
        "channel, message", "Sends a message, and counts its receivers on all nodes."),
    row!("spublish", 3, PUBSUB | FAST | PUBLISHES, Anywhere(pubsub::publish::<SHARD>),
        "channel, message", "Sends a message on a shard channel."),
    row!("pubsub", -2, [], Container(INSPECTION, None),
        "", "Describes the subscriptions of all nodes."),
];

#[rustfmt::skip]
const INSPECTION: &[Command] = &[
    row!("pubsub|channels", -2, PUBSUB | NO_SCRIPT, Connection(pubsub::channels::<CHANNEL>),
        "[pattern]", "Lists the channels that have subscribers."),
    row!("pubsub|shardchannels", -2, PUBSUB | NO_SCRIPT, Connection(pubsub::channels::<SHARD>),
        "[pattern]", "Lists the shard channels that have subscribers."),
    row!("pubsub|numsub", -2, PUBSUB, Anywhere(pubsub::numsub::<CHANNEL>),
        "[channel]...", "Counts the subscribers of channels."),
    row!("pubsub|shardnumsub", -2, PUBSUB, Anywhere(pubsub::numsub::<SHARD>),
        "[channel]...", "Counts the subscribers of shard channels."),
    row!("pubsub|numpat", 2, PUBSUB | NO_SCRIPT, Connection(pubsub::numpat),
        "", "Counts the patterns that have subscribers."),
    row!("pubsub|help", 2, [], Connection(introspection::help),
        "", "Lists the subcommands."),
];
