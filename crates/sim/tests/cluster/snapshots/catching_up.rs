//! Followers and observers that are slower than the writers: what they cost in memory, and who waits for them.

use std::cell::Cell;
use std::rc::Rc;

use ringleader_sim::Crash;

use crate::*;

const MIB: usize = 1 << 20;
/// As with `--memory 32MiB`.
const BUFFER_BYTES: usize = 2 * MIB;
const VALUE_BYTES: usize = 32 << 10;

/// Slow syncs keep the writers at about 6 MB/s, so that seconds of load are cheap.
fn tuning() -> Tuning {
    let mut tuning = Tuning { sync_us: 9_000..=11_000, segment_bytes: MIB, ..Tuning::default() };
    tuning.settings.buffer_bytes = BUFFER_BYTES;
    tuning.settings.absent_follower_segments = 64;
    tuning.settings.chunk_bytes = 512 << 10;
    tuning
}

/// Clients that write as fast as one node answers, until this is dropped.
struct Writers {
    sim: Sim,
    machine: MachineId,
    seen: Rc<Seen>,
}

#[derive(Default)]
struct Seen {
    written_bytes: Cell<usize>,
    slowest_write_ms: Cell<u64>,
    /// From the writers' node to all others.
    most_bytes_in_flight: Cell<usize>,
    is_over: Cell<bool>,
}

impl Writers {
    fn start(sim: &Sim, machine: MachineId, clients: usize) -> Self {
        Self::start_with(sim, machine, clients, "SET ")
    }

    /// `start` is the command up to its last key.
    fn start_with(sim: &Sim, machine: MachineId, clients: usize, start: &str) -> Self {
        let seen = Rc::<Seen>::default();
        for number in 0..clients {
            let (own_sim, seen, mut client) = (sim.clone(), seen.clone(), sim.connect(machine));
            let (mut rng, start) = (sim.rng(), start.to_owned());
            // Far links compress.
            let value: String = std::iter::repeat_with(|| rng.alphanumeric()).take(VALUE_BYTES).collect();
            drop(sim.spawn(async move {
                for key in (0..64).cycle().take_while(|_| !seen.is_over.get()) {
                    let start_ms = own_sim.now_ms();
                    assert_eq!(client.call(&format!("{start}{number}:{key} {value}")).await, ok());
                    seen.written_bytes.update(|bytes| bytes + VALUE_BYTES);
                    seen.slowest_write_ms.update(|ms| ms.max(own_sim.now_ms() - start_ms));
                    seen.most_bytes_in_flight
                        .update(|bytes| bytes.max(own_sim.world().bytes_in_flight(machine)));
                }
            }));
        }
        Self { sim: sim.clone(), machine, seen }
    }

    /// Bytes per millisecond, over the time to come.
    async fn rate(&self, duration_ms: u64) -> u64 {
        let before = self.seen.written_bytes.get();
        self.sim.sleep_ms(duration_ms).await;
        (self.seen.written_bytes.get() - before) as u64 / duration_ms
    }

    /// Waits until the rows of `follower` have lacked no more than 4 MiB in each group, and what one round writes.
    async fn until_caught_up(&self, follower: MachineId, limit_ms: u64) {
        let (sim, deadline_ms) = (&self.sim, self.sim.now_ms() + limit_ms);
        let groups = terms(sim, self.machine).await.len();
        let mut lagging: Vec<_> = (1..=groups).map(|group| key_in(group as GroupId, groups)).collect();
        while !lagging.is_empty() {
            assert!(sim.now_ms() < deadline_ms, "n{follower} is still behind in the groups of {lagging:?}");
            sim.sleep_ms(100).await;
            for key in std::mem::take(&mut lagging) {
                let written_bytes = self.seen.written_bytes.get();
                assert_eq!(sim.call(self.machine, &format!("SET {key} {written_bytes}")).await, ok());
                let copied =
                    last_reply(&mut sim.connect(follower), &["READONLY", &format!("GET {key}")]).await;
                if written_bytes - copied.parse().unwrap_or(0) > groups * 5 * MIB {
                    lagging.push(key);
                }
            }
        }
    }

    #[track_caller]
    fn assert_buffers_bounded(&self) {
        let bytes = self.seen.most_bytes_in_flight.get();
        assert!(bytes <= BUFFER_BYTES * 3 / 2, "{bytes} bytes were in flight");
    }
}

impl Drop for Writers {
    fn drop(&mut self) {
        self.seen.is_over.set(true);
    }
}

async fn terms(sim: &Sim, machine: MachineId) -> Vec<u64> {
    sim.status(machine).await.unwrap().groups.iter().map(|group| group.term).collect()
}

/// Keeps a follower down for `down_ms` under load, and starts it behind a link at `percent` of the writers' rate.
async fn return_slowly(
    sim: &Sim,
    clients: usize,
    down_ms: u64,
    percent: u64,
) -> (Writers, u64, MachineId, MachineId) {
    let (leader, [follower, _]) = roles(sim).await;
    let writers = Writers::start(sim, leader, clients);
    sim.world().crash(follower, Crash::Kill);
    let free_rate = writers.rate(down_ms).await;
    sim.world().limit_rate(leader, follower, free_rate * percent / 100);
    sim.world().start(follower);
    (writers, free_rate, leader, follower)
}

#[test]
fn a_follower_that_the_writers_outrun_catches_up_from_the_log() {
    check_with(tuning(), 0..2, TRIO, async |sim| {
        let (writers, free_rate, leader, follower) = return_slowly(sim, 4, 2_000, 50).await;
        let terms_before = terms(sim, leader).await;
        writers.seen.slowest_write_ms.set(0);
        writers.until_caught_up(follower, 20_000).await;
        writers.assert_buffers_bounded();
        assert!(writers.seen.slowest_write_ms.get() < 200, "writers were stopped, and not slowed");
        assert_eq!(sim.world().snapshots_installed(follower), 0);
        assert_eq!(terms(sim, leader).await, terms_before);

        sim.world().limit_rate(leader, follower, 10 * free_rate);
        sim.sleep_ms(1_000).await;
        assert!(writers.rate(1_000).await > free_rate * 9 / 10, "writers are still slowed");
    });
}

#[test]
fn a_follower_that_the_writers_outrun_needs_one_snapshot() {
    let mut tuning = tuning();
    tuning.settings.absent_follower_segments = 2;
    // Free writers would fill these before the snapshot ends.
    tuning.settings.recovering_follower_segments = 20;
    check_with(tuning, 0..2, TRIO, async |sim| {
        let (writers, _, _, follower) = return_slowly(sim, 4, 2_500, 33).await;
        writers.until_caught_up(follower, 30_000).await;
        writers.assert_buffers_bounded();
        assert_eq!(sim.world().snapshots_installed(follower), 1);
    });
}

#[test]
fn a_follower_that_is_quick_enough_slows_nobody() {
    check_with(tuning(), 0..1, TRIO, async |sim| {
        let (writers, free_rate, _, follower) = return_slowly(sim, 4, 3_000, 200).await;
        assert!(writers.rate(2_000).await > free_rate * 9 / 10);
        writers.until_caught_up(follower, 2_000).await;
    });
}

#[test]
fn a_hopelessly_slow_follower_is_left_behind() {
    check_with(tuning(), 0..1, TRIO, async |sim| {
        let (writers, free_rate, ..) = return_slowly(sim, 4, 2_000, 4).await;
        assert!(writers.rate(8_000).await > free_rate * 8 / 10);
        writers.assert_buffers_bounded();
    });
}

#[test]
fn writers_stop_waiting_for_a_follower_that_dies_or_hangs() {
    let faults: [fn(&Sim, MachineId, MachineId); 5] = [
        |sim, _, follower| sim.world().crash(follower, Crash::PowerLoss),
        |sim, _, follower| sim.world().set_paused(follower, true),
        |sim, _, follower| sim.world().set_log_stalled(follower, true),
        |sim, _, follower| sim.world().set_backlogged(follower, true),
        |sim, leader, follower| sim.world().congest(leader, follower),
    ];
    for fault in faults {
        check_with(tuning(), 0..1, TRIO, async move |sim| {
            let (writers, free_rate, leader, follower) = return_slowly(sim, 4, 2_000, 50).await;
            sim.sleep_ms(1_500).await;
            assert!(writers.rate(500).await < free_rate / 2, "writers were not slowed to begin with");
            writers.seen.slowest_write_ms.set(0);
            fault(sim, leader, follower);
            sim.sleep_ms(3_500).await;
            assert!(writers.rate(500).await > free_rate * 8 / 10);
            assert!(writers.seen.slowest_write_ms.get() < 500);
            writers.assert_buffers_bounded();
        });
    }
}

#[test]
fn a_new_voter_that_the_writers_outrun_gets_its_vote() {
    check_with(tuning(), 0..1, Shape { voters: 4, routers: 0, ..TRIO }, async |sim| {
        let status = sim.until_settled().await;
        let votes = |id: &MachineId| status.groups[0].voters.contains(&name_of(*id));
        let (leader, spare) = (sim.leader(1).await, (0..4).find(|id| !votes(id)).unwrap());
        let leaving = (0..4).find(|id| votes(id) && *id != leader).unwrap();
        let writers = Writers::start(sim, leader, 4);
        let free_rate = writers.rate(1_000).await;
        sim.world().limit_rate(leader, spare, free_rate * 2 / 3);
        carry_out(sim, Change::RemoveNode { node: name_of(leaving) }).await;
        writers.assert_buffers_bounded();
        assert_eq!(sim.until_settled().await.groups[0].voters.len(), 3);
    });
}

#[test]
fn many_groups_share_the_buffers_and_all_catch_up() {
    const GROUPS: GroupId = 4;
    check_with(tuning(), 0..1, Shape { groups: GROUPS as usize, ..TRIO }, async |sim| {
        for group in 1..=GROUPS {
            set_leader(sim, group, 0).await;
        }
        let writers = Writers::start(sim, 0, 8);
        sim.world().crash(1, Crash::Kill);
        let free_rate = writers.rate(2_500).await;
        sim.world().limit_rate(0, 1, free_rate * 2 / 3);
        sim.world().start(1);
        writers.until_caught_up(1, 30_000).await;
        writers.assert_buffers_bounded();
    });
}

#[test]
fn transactions_from_another_group_are_slowed_too() {
    let mut tuning = tuning();
    tuning.settings.absent_follower_segments = 256;
    check_with(tuning, 0..1, Shape { groups: 2, ..TRIO }, async |sim| {
        set_leader(sim, 1, 0).await;
        set_leader(sim, 2, 1).await;
        let ring = Ring::even(2);
        let tag = |group| {
            (0..)
                .map(|number| format!("{{{number}}}"))
                .find(|tag| ring.owner(ring::point_of(tag.as_bytes())) == group)
                .unwrap()
        };
        let writers = Writers::start_with(sim, 0, 8, &format!("MSET {} small {}", tag(1), tag(2)));
        sim.world().crash(2, Crash::Kill);
        let free_rate = writers.rate(2_000).await;
        // A share is logged when it is prepared and again when it is committed, so this is half the rate of the log.
        sim.world().limit_rate(1, 2, free_rate);
        sim.world().start(2);
        sim.sleep_ms(1_500).await;
        let rate = writers.rate(1_000).await;
        assert!(rate < free_rate / 2, "{rate} of {free_rate} bytes per ms");
        writers.until_caught_up(2, 30_000).await;
        assert_eq!(sim.world().snapshots_installed(2), 0);
    });
}

#[test]
fn slow_observers_share_the_buffers_and_slow_nobody() {
    let shape = Shape { voters: 1, routers: 0, observers: 3, groups: 4, replicas: 1 };
    check_with(tuning(), 0..1, shape, async |sim| {
        let writers = Writers::start(sim, 0, 4);
        let free_rate = writers.rate(500).await;
        (1..=3).for_each(|observer| sim.world().limit_rate(0, observer, free_rate / 3));
        assert!(writers.rate(5_000).await > free_rate * 9 / 10);
        writers.assert_buffers_bounded();
        drop(writers);
        (1..=3).for_each(|observer| sim.world().limit_rate(0, observer, free_rate * 10));
        sim.check_at_rest().await;
    });
}

#[test]
fn a_far_observer_keeps_up_with_30_mb_a_second() {
    let tuning = Tuning { segment_bytes: 16 * MIB, sync_us: 1_000..=1_000, ..Tuning::default() };
    check_with(tuning, 0..1, Shape { observers: 1, routers: 0, ..TRIO }, async |sim| {
        let writers = Writers::start(sim, sim.leader(1).await, 3);
        let received = || (0..3).map(|voter| sim.world().bytes_sent(voter, 3)).sum::<u64>();
        sim.sleep_ms(600).await;
        let before = received();
        assert!(writers.rate(1_000).await > 30_000);
        assert!(received() - before > 30_000_000, "it was sent {} bytes", received() - before);
    });
}

#[test]
fn a_follower_with_less_memory_than_its_leader_is_sent_no_more_than_it_has_room_for() {
    let mut tuning = tuning();
    tuning.settings.buffer_bytes = 64 * MIB;
    check_with(tuning, 0..1, TRIO, async |sim| {
        sim.world().tuning.settings.buffer_bytes = BUFFER_BYTES;
        let (writers, ..) = return_slowly(sim, 4, 2_000, 50).await;
        sim.sleep_ms(2_000).await;
        writers.assert_buffers_bounded();
    });
}

#[test]
fn groups_that_cannot_apply_share_one_bound_on_their_overlays() {
    const GROUPS: usize = 4;
    check_with(tuning(), 0..1, Shape { groups: GROUPS, ..TRIO }, async |sim| {
        for group in 1..=GROUPS {
            set_leader(sim, group as GroupId, 0).await;
        }
        // Entries still reach the followers, so the links show what the leader has drafted.
        sim.world().set_backlogged(0, true);
        let before = sim.world().bytes_sent(0, 1);
        let mut clients: Vec<_> = (0..200).map(|_| sim.connect(0)).collect();
        for (number, client) in clients.iter_mut().enumerate() {
            client.send(&[format!("SET key{number} {}", "x".repeat(VALUE_BYTES))]);
            sim.sleep_ms(2).await;
        }
        let drafted_bytes = (sim.world().bytes_sent(0, 1) - before) as usize;
        assert!((BUFFER_BYTES / 4..BUFFER_BYTES).contains(&drafted_bytes), "{drafted_bytes} bytes");
        sim.world().set_backlogged(0, false);
        for client in &mut clients {
            assert_eq!(client.receive().await, Some(ok()));
        }
    });
}
