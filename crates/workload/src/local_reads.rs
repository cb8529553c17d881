//! Connections that read from their node's own copy, and carry a token when they change nodes.
//!
//! Counters only rise, so a client knows the least that each may show. The keys of a set lie all over the
//! ring and are only ever written together, so half a transaction shows as keys that differ.

use std::cell::Cell;
use std::rc::Rc;

use resp::Value;

use super::EDGE_TAG;
use super::client::{Client, Shared, multi};
use super::counters::number;
use crate::{Connection, Environment, Weather};

/// The first counter is a set of keys. The others are one key each.
const COUNTERS: usize = 3;
const SET_KEYS: usize = 4;
const PATIENCE_MS: u64 = 6_000;

type Floors = [i64; COUNTERS];

pub(super) struct LocalReads {
    shared: Rc<Shared>,
    /// The highest value of each counter that any client has been told.
    told: Cell<Floors>,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Increment(usize),
    ReadOne(usize),
    ReadAll(usize),
    WriteStamps,
    ReadStamps,
    Sync,
}

fn keys(family: &str, count: usize) -> Vec<String> {
    let key = |index| if index == 1 { format!("{}{family}", *EDGE_TAG) } else { format!("{family}:{index}") };
    (0..count).map(key).collect()
}

fn counter_keys(counter: usize) -> Vec<String> {
    keys(&format!("local{counter}"), if counter == 0 { SET_KEYS } else { 1 })
}

impl Step {
    fn random(client: &mut Client) -> Self {
        let counter = if client.rng.bool() { 0 } else { client.rng.usize(..COUNTERS) };
        match client.rng.u8(..24) {
            0..=1 => Self::Increment(counter),
            2 => Self::WriteStamps,
            3 => Self::Sync,
            4..=8 => Self::ReadStamps,
            9..=13 => Self::ReadAll(counter),
            _ => Self::ReadOne(counter),
        }
    }

    fn commands(self, client: &mut Client) -> Vec<String> {
        let stamps = keys("stamp", SET_KEYS);
        vec![match self {
            Self::Increment(0) => {
                return multi(counter_keys(0).into_iter().map(|key| format!("INCR {key}")));
            }
            Self::Increment(counter) => format!("INCR {}", counter_keys(counter)[0]),
            Self::ReadOne(counter) => {
                format!("GET {}", client.rng.choice(counter_keys(counter)).expect("a key"))
            }
            Self::ReadAll(counter) => format!("MGET {}", counter_keys(counter).join(" ")),
            Self::WriteStamps => {
                let stamp = client.stamp();
                stamps.iter().fold("MSET".into(), |command, key| format!("{command} {key} {stamp}"))
            }
            Self::ReadStamps => format!("MGET {}", stamps.join(" ")),
            Self::Sync => "RL.SYNC".into(),
        }]
    }
}

/// The one number that all keys in the reply hold.
fn common_number(reply: &Value) -> i64 {
    let Some(values) = reply.as_elements() else { return number(reply) };
    assert!(values.iter().all(|value| *value == values[0]), "half a transaction shows: {values:?}");
    number(&values[0])
}

impl LocalReads {
    pub fn new(shared: Rc<Shared>) -> Self {
        Self { shared, told: Cell::default() }
    }

    pub async fn keep_reading(self: Rc<Self>, mut client: Client) {
        let (mut floors, mut token, mut connection) = (Floors::default(), None, None);
        while client.rest(20).await {
            let kept = connection.take().filter(|_| client.rng.u8(..12) > 0);
            let round = async {
                let mut open = match kept {
                    Some(open) => open,
                    None => connect(&*self.shared.world, token.as_deref()).await?,
                };
                Some((self.round(&mut *open, &mut client, floors).await?, open))
            };
            // What a broken round has shown is in no token, and so is forgotten.
            if let Some(Some((seen, open))) = self.shared.world.within(PATIENCE_MS, round).await {
                (floors, token, connection) = (seen.0, Some(seen.1), Some(open));
            }
        }
    }

    /// Returns how many of the keys exist.
    pub async fn check(&self, client: &mut Client) -> usize {
        let mut all = keys("stamp", SET_KEYS);
        for (counter, told) in self.told.get().into_iter().enumerate() {
            let last =
                common_number(&client.insist(&format!("MGET {}", counter_keys(counter).join(" "))).await);
            assert!(last >= told, "local{counter} is {last}, but a client has seen {told}");
            all.extend(counter_keys(counter));
        }
        number(&client.insist(&format!("EXISTS {}", all.join(" "))).await) as usize
    }

    /// Sends a pipeline and checks its replies. Returns the new floors, and the token that covers them.
    async fn round(
        &self,
        connection: &mut dyn Connection,
        client: &mut Client,
        mut floors: Floors,
    ) -> Option<(Floors, String)> {
        let steps: Vec<_> = (0..client.rng.usize(1..=4)).map(|_| Step::random(client)).collect();
        let commands: Vec<_> = steps.iter().map(|step| step.commands(client)).collect();
        let told_before = self.told.get();
        connection.send(&[commands.concat(), vec!["RL.TOKEN".into()]].concat());
        for (step, commands) in steps.into_iter().zip(commands) {
            for _ in 1..commands.len() {
                connection.receive().await?;
            }
            self.judge(step, &connection.receive().await?, &mut floors, told_before);
        }
        let token = connection.receive().await?;
        Some((floors, String::from_utf8(token.as_bytes()?.to_vec()).expect("a token is text")))
    }

    fn judge(&self, step: Step, reply: &Value, floors: &mut Floors, told_before: Floors) {
        let now_ms = self.shared.world.now_ms();
        if let Value::Error(text) = reply {
            // A copy may lag for as long as a snapshot takes, also in gentle weather.
            let is_outage =
                ["UNKNOWN", "CLUSTERDOWN", "ERR the disk"].iter().any(|code| text.starts_with(code));
            let is_allowed = text.starts_with("STALE") || is_outage && self.shared.weather == Weather::Stormy;
            return assert!(is_allowed, "at {now_ms} ms: {step:?}: {text}");
        }
        self.shared.replies.update(|replies| replies + 1);
        match step {
            Step::WriteStamps => {}
            Step::ReadStamps => _ = common_number(reply),
            Step::Sync => *floors = std::array::from_fn(|counter| floors[counter].max(told_before[counter])),
            Step::Increment(counter) | Step::ReadOne(counter) | Step::ReadAll(counter) => {
                let (value, floor) = (common_number(reply), floors[counter]);
                assert!(value >= floor, "at {now_ms} ms: {step:?} went back from {floor} to {value}");
                floors[counter] = value;
                self.told.update(|told| std::array::from_fn(|counter| told[counter].max(floors[counter])));
            }
        }
    }
}

/// Goes on also if the node has not reached the token, because reads must respect it all the same.
async fn connect(world: &dyn Environment, token: Option<&str>) -> Option<Box<dyn Connection>> {
    let mut connection = world.connect().await?;
    for command in ["READONLY".into()].into_iter().chain(token.map(|token| format!("RL.AFTER {token}"))) {
        connection.send(&[command]);
        if let Value::Error(text) = connection.receive().await? {
            // A node that lost power may have forgotten that it had joined.
            text.starts_with("STALE").then_some(())?;
        }
    }
    Some(connection)
}
