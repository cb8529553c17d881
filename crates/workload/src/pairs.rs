//! All kinds of commands on a few pairs of keys, whose histories must be linearizable.
//!
//! The keys of every other pair share a hash tag, and the rest lie anywhere. A pair gives way to a fresh one before its history is too hard to check.

use std::cell::RefCell;
use std::rc::Rc;

use fastrand::Rng;
use resp::Value;

use super::EDGE_TAG;
use super::client::{Client, Fate};
use crate::linearizability::{Call, Command, MAX_CALLS, is_linearizable};

const PAIRS_IN_USE: usize = 3;
/// The search grows with the factorial of this.
const MAX_OPEN_WRITES: usize = 5;

#[derive(Default)]
pub(super) struct Pairs(RefCell<Vec<Pair>>);

#[derive(Default)]
struct Pair {
    history: Vec<Call>,
    calls: usize,
    /// Writes that are in flight, or whose fate is unknown.
    open_writes: usize,
}

fn name(pair: usize) -> String {
    match pair % 4 {
        0 => format!("{}pair{pair}:", *EDGE_TAG),
        2 => format!("{{pair{pair}}}"),
        _ => format!("pair{pair}:"),
    }
}

impl Pairs {
    pub async fn keep_calling(self: Rc<Self>, mut client: Client) {
        while client.rest(40).await {
            let depth = if client.rng.bool() { 1 } else { client.rng.usize(2..=5) };
            let mut plan = Vec::new();
            for _ in 0..depth {
                let unique = client.stamp();
                let command = Command::random(&mut client.rng, unique);
                plan.push((self.reserve(&command, &mut client.rng), command));
            }
            let texts: Vec<_> = plan.iter().map(|(pair, command)| command.text(&name(*pair))).collect();
            let sent = client.stamp();
            for ((pair, command), fate) in plan.into_iter().zip(client.pipeline(&texts).await) {
                self.record(pair, command, sent, fate);
            }
        }
    }

    /// Reads every pair a last time, checks its history and deletes expiries. Returns how many keys are left.
    pub async fn check(&self, client: &mut Client) -> usize {
        let mut keys = 0;
        for (index, Pair { mut history, .. }) in self.0.take().into_iter().enumerate() {
            let pair = name(index);
            for side in 0..2 {
                client.insist(&format!("PERSIST {pair}{side}")).await;
            }
            let sent = client.stamp();
            let values = client.insist(&Command::GetBoth.text(&pair)).await;
            keys += values.as_elements().into_iter().flatten().filter(|value| **value != Value::Null).count();
            history.push(Call { command: Command::GetBoth, sent, reply: Some((client.stamp(), values)) });
            if !is_linearizable(&history) {
                let lines: Vec<_> = history.iter().map(|call| format!("{call:?}")).collect();
                panic!("the history of {pair} is not linearizable:\n{}", lines.join("\n"));
            }
        }
        keys
    }

    /// Picks one of the oldest pairs that have room for `command`.
    fn reserve(&self, command: &Command, rng: &mut Rng) -> usize {
        let (mut pairs, writes) = (self.0.borrow_mut(), usize::from(!command.is_read()));
        let has_room =
            |pair: &Pair| pair.calls + 1 < MAX_CALLS && pair.open_writes + writes <= MAX_OPEN_WRITES;
        let roomy =
            pairs.iter().enumerate().filter(|(_, pair)| has_room(pair)).nth(rng.usize(..PAIRS_IN_USE));
        let index = roomy.map_or(pairs.len(), |(index, _)| index);
        if index == pairs.len() {
            pairs.push(Pair::default());
        }
        pairs[index].calls += 1;
        pairs[index].open_writes += writes;
        index
    }

    fn record(&self, pair: usize, command: Command, sent: u64, fate: Fate) {
        let (pair, writes) = (&mut self.0.borrow_mut()[pair], usize::from(!command.is_read()));
        match fate {
            Fate::Answered(came, value) => {
                pair.open_writes -= writes;
                pair.history.push(Call { command, sent, reply: Some((came, value)) });
            }
            Fate::Unknown if writes > 0 => pair.history.push(Call { command, sent, reply: None }),
            Fate::Unknown | Fate::NeverRan => {
                pair.open_writes -= writes;
                pair.calls -= 1;
            }
        }
    }
}
