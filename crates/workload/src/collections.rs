//! A hash, a set, a sorted set and a stream, in any groups, that all hold the same window of numbers.
//!
//! A counter says where the window is, so every read can be checked whole. The window grows until the
//! collections leave their keys' rows, slides, and collapses.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use resp::Value;

use crate::EDGE_TAG;
use crate::client::{Client, Fate, multi};
use crate::counters::number;

const WIDEST: i64 = 100;
const COLLAPSE_EVERY: i64 = 250;
const MEMBER_BYTES: usize = 100;

const END: &str = "window:end";
const SET: &str = "window:set";
const SORTED_SET: &str = "window:sorted";
const STREAM: &str = "window:stream";

#[derive(Default)]
pub(crate) struct Collections {
    /// The greatest end that any client has been told.
    told: Cell<i64>,
}

fn hash() -> String {
    format!("{}window:hash", *EDGE_TAG)
}

fn window(end: i64) -> Range<i64> {
    end - (end % COLLAPSE_EVERY).min(WIDEST)..end
}

fn member(number: i64) -> String {
    format!("{number:0MEMBER_BYTES$}")
}

/// Stream ids start at 1.
fn entry_id(number: i64) -> String {
    format!("{}-0", number + 1)
}

fn slide(from: i64, to: i64) -> Vec<String> {
    let mut commands = vec![format!("SET {END} {to}")];
    for number in from..to {
        let member = member(number);
        commands.extend([
            format!("HSET {} {member} {member}", hash()),
            format!("SADD {SET} {member}"),
            format!("ZADD {SORTED_SET} {number} {member}"),
            format!("XADD {STREAM} {} {member} {member}", entry_id(number)),
        ]);
    }
    let start = window(to).start;
    let gone = (window(from).start..start).map(member).collect::<Vec<_>>().join(" ");
    if !gone.is_empty() {
        commands.extend([
            format!("HDEL {} {gone}", hash()),
            format!("SREM {SET} {gone}"),
            format!("ZREMRANGEBYSCORE {SORTED_SET} -inf ({start}"),
            format!("XTRIM {STREAM} MINID {}", entry_id(start)),
        ]);
    }
    multi(commands)
}

fn read_all() -> Vec<String> {
    multi([
        format!("GET {END}"),
        format!("HVALS {}", hash()),
        format!("SMEMBERS {SET}"),
        format!("ZRANGE {SORTED_SET} 0 -1"),
        format!("XRANGE {STREAM} - +"),
    ])
}

fn elements(reply: &Value) -> &[Value] {
    reply.as_elements().unwrap_or_else(|| panic!("{reply:?} is no array"))
}

/// Returns the window's end.
fn assert_whole(reply: &Value) -> i64 {
    let [end, hash, set, sorted_set, stream] = elements(reply) else { panic!("EXEC got {reply:?}") };
    let numbers = |reply| elements(reply).iter().map(number_of).collect::<Vec<_>>();
    let sorted = |reply| {
        let mut numbers = numbers(reply);
        numbers.sort_unstable();
        numbers
    };
    let entries = elements(stream).iter().map(|entry| number_of(&elements(&elements(entry)[1])[1])).collect();
    let expected: Vec<_> = window(number(end)).collect();
    let found = [
        ("hash", sorted(hash)),
        ("set", sorted(set)),
        ("sorted set", numbers(sorted_set)),
        ("stream", entries),
    ];
    for (name, found) in found {
        assert_eq!(found, expected, "the {name} is not as its last transaction left it");
    }
    number(end)
}

fn number_of(member: &Value) -> i64 {
    let number = member.as_bytes().and_then(|text| str::from_utf8(text).ok()?.parse().ok());
    number.unwrap_or_else(|| panic!("a member is {member:?}"))
}

impl Collections {
    pub async fn keep_sliding(self: Rc<Self>, mut client: Client) {
        while client.rest(200).await {
            if client.rng.u8(..3) == 0 {
                self.audit(&mut client).await
            } else {
                self.advance(&mut client).await
            }
            client.hang_up();
        }
    }

    /// Returns how many of the keys exist.
    pub async fn check(&self, client: &mut Client) -> usize {
        while self.read(client, false).await.is_none() {
            client.rest(20).await;
        }
        number(&client.insist(&format!("EXISTS {END} {} {SET} {SORTED_SET} {STREAM}", hash())).await) as usize
    }

    async fn advance(&self, client: &mut Client) {
        let fates = client.pipeline(&[format!("WATCH {END}"), format!("GET {END}")]).await;
        let [Fate::Answered(..), Fate::Answered(_, from)] = &fates[..] else { return };
        let (from, most) = (number(from), if client.rng.bool() { 1 } else { 20 });
        let to = from + client.rng.i64(1..=most);
        if let Some(Fate::Answered(_, reply)) = client.go_on(&slide(from, to)).await.pop()
            && reply != Value::Null
        {
            let error = elements(&reply).iter().find(|reply| matches!(reply, Value::Error(_)));
            assert!(error.is_none(), "moving the window from {from} to {to} got {error:?}");
            self.told.update(|told| told.max(to));
        }
    }

    async fn audit(&self, client: &mut Client) {
        let is_local = client.rng.bool();
        self.read(client, is_local).await;
    }

    async fn read(&self, client: &mut Client, is_local: bool) -> Option<()> {
        let (floor, mode) = if is_local { (0, "READONLY") } else { (self.told.get(), "READWRITE") };
        let Fate::Answered(_, reply) =
            client.pipeline(&[vec![mode.into()], read_all()].concat()).await.pop()?
        else {
            return None;
        };
        let end = assert_whole(&reply);
        assert!(end >= floor, "the window ends at {end}, after a client was told {floor}");
        self.told.update(|told| told.max(end));
        Some(())
    }
}
