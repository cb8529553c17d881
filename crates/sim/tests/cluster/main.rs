//! One scripted run for each rule that is easy to get wrong, and a few random ones.

mod clocks;
mod damage;
mod expiry;
mod failover;
mod figures;
mod full_disks;
mod long_strings;
mod members;
mod messages;
mod moves;
mod observers;
mod placement;
mod readiness;
mod receipts;
mod recovery;
mod refusals;
mod replies;
mod rights;
mod scripts;
mod seeds;
mod slots;
mod snapshots;
mod tracking;
mod transactions;
mod upgrades;
mod volumes;
mod waiting;
mod whole_keys;
mod workers;

use protocol::Change;
use resp::Value;
use ring::{GroupId, Ring};
use ringleader_sim::{Connection, MachineId, Shape, Sim, Tuning, name_of, simulate};

/// Machines 0 to 2 hold every group, and `ROUTER` holds nothing.
const TRIO: Shape = Shape { voters: 3, routers: 1, observers: 0, groups: 1, replicas: 3 };
const ROUTER: MachineId = 3;
const THREE_GROUPS: Shape = Shape { groups: 3, ..TRIO };

/// Runs `script` on a settled cluster, with several timings.
fn check(shape: Shape, script: impl AsyncFn(&Sim) + Copy + 'static) {
    check_with(Tuning::default(), 0..5, shape, script);
}

fn check_with(
    tuning: Tuning,
    seeds: std::ops::Range<u64>,
    shape: Shape,
    script: impl AsyncFn(&Sim) + Copy + 'static,
) {
    for seed in seeds {
        println!("timing {seed}");
        simulate(seed, tuning.clone(), async move |sim| {
            sim.found(shape).await;
            script(&sim).await;
        });
    }
}

/// The leader of group 1 in a `TRIO`, and its followers.
async fn roles(sim: &Sim) -> (MachineId, [MachineId; 2]) {
    let leader = sim.leader(1).await;
    (leader, [(leader + 1) % 3, (leader + 2) % 3])
}

/// Makes a change through machine 0 and waits until it is carried out.
async fn carry_out(sim: &Sim, change: Change) {
    let accepted = sim.change(0, change).await.unwrap();
    let finished =
        async || sim.status(0).await?.has_finished(&accepted).then_some(()).ok_or(format!("{accepted:?}"));
    sim.eventually(finished).await;
}

async fn set_leader(sim: &Sim, group: GroupId, machine: MachineId) {
    carry_out(sim, Change::SetLeader { group, node: name_of(machine) }).await;
}

/// A key that `group` owns in a new cluster of `groups`.
fn key_in(group: GroupId, groups: usize) -> String {
    let ring = Ring::even(groups);
    (0..)
        .map(|number| format!("key{number}"))
        .find(|key| ring.owner(ring::point_of(key.as_bytes())) == group)
        .unwrap()
}

/// Stores `key0` and so on, each with a value of `value_bytes`.
async fn fill(sim: &Sim, machine: MachineId, keys: usize, value_bytes: usize) {
    let (mut client, value) = (sim.connect(machine), "x".repeat(value_bytes));
    for number in 0..keys {
        assert_eq!(client.call(&format!("SET key{number} {value}")).await, ok());
    }
}

fn names(machines: &[MachineId]) -> Vec<String> {
    machines.iter().copied().map(name_of).collect()
}

fn ok() -> Value {
    Value::Simple("OK".into())
}

fn bulk(text: &'static str) -> Value {
    Value::Bulk(text.into())
}

/// A reply's texts and numbers, with spaces between them.
fn words(reply: &Value) -> String {
    match reply {
        Value::Array(parts) | Value::Push(parts) => parts.iter().map(words).collect::<Vec<_>>().join(" "),
        Value::Integer(number) => number.to_string(),
        Value::Null => "nil".into(),
        other => {
            other.as_bytes().map_or_else(|| format!("{other:?}"), |text| text.escape_ascii().to_string())
        }
    }
}

/// What the client gets next, as [`words`], or "nothing" if that takes longer than `limit_ms`.
async fn next_within(sim: &Sim, limit_ms: u64, client: &mut Connection) -> String {
    sim.within(limit_ms, client.receive())
        .await
        .map_or("nothing".into(), |reply| reply.as_ref().map_or("closed".into(), words))
}

/// Sends a pipeline, and gives its last reply as [`words`].
async fn last_reply(client: &mut Connection, commands: &[impl AsRef<str>]) -> String {
    client.send(commands);
    let mut last = None;
    for _ in commands {
        last = client.receive().await;
    }
    words(&last.expect("the connection stays open"))
}

#[track_caller]
fn assert_error(reply: Value, code: &str) {
    assert!(matches!(&reply, Value::Error(text) if text.starts_with(code)), "expected {code}, got {reply:?}");
}
