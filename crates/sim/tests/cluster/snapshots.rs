//! Replicas that fall behind, and restarts.

mod catching_up;

use ringleader_sim::Crash;

use crate::*;

/// Leaves a follower down, and so far behind that it needs a snapshot of many chunks.
pub async fn leave_behind(sim: &Sim) -> MachineId {
    let (leader, [follower, _]) = roles(sim).await;
    sim.world().crash(follower, Crash::Kill);
    fill(sim, ROUTER, 200, 4_000).await;
    sim.until("the log is trimmed", |world| world.log_segments(leader) < 10).await;
    follower
}

#[test]
fn a_snapshot_finishes_while_writes_go_on() {
    check(TRIO, async |sim| {
        let follower = leave_behind(sim).await;
        sim.world().start(follower);
        let mut rounds = 0;
        while sim.world().snapshots_installed(follower) == 0 {
            fill(sim, ROUTER, 10, 4_000).await;
            rounds += 1;
            assert!(rounds < 200, "the snapshot does not finish");
        }
        assert!(rounds > 2, "too few writes met the snapshot");
        fill(sim, ROUTER, 100, 4_000).await;
        sim.check_at_rest().await;
        assert_eq!(sim.world().snapshots_installed(follower), 1, "the log was not kept for the follower");
    });
}

#[test]
fn a_crash_during_or_right_after_a_snapshot_leaves_whole_rows() {
    check_with(Tuning { job_us: 5_000..=10_000, ..Tuning::default() }, 0..5, TRIO, async |sim| {
        let follower = leave_behind(sim).await;
        sim.world().start(follower);
        sim.sleep_ms(150).await;
        assert_eq!(sim.world().snapshots_installed(follower), 0);
        sim.world().crash(follower, Crash::Kill);
        sim.world().start(follower);
        sim.sleep_ms(100).await;
        // The rows are replaced, but the log never learns of it.
        sim.world().set_log_stalled(follower, true);
        sim.until("it is installed", |world| world.snapshots_installed(follower) > 0).await;
        sim.world().crash(follower, Crash::PowerLoss);
        sim.world().set_log_stalled(follower, false);
        sim.world().start(follower);
        sim.check_at_rest().await;
    });
}

#[test]
fn a_blackout_loses_no_acknowledged_write_and_replay_miscounts_no_key() {
    check(Shape { groups: 2, ..TRIO }, async |sim| {
        for round in 1..=3 {
            fill(sim, ROUTER, 50 * round, 300).await;
            assert_eq!(sim.call(ROUTER, "INCR rounds").await, Value::Integer(round as i64));
            sim.machines().into_iter().for_each(|id| sim.world().crash(id, Crash::PowerLoss));
            sim.machines().into_iter().for_each(|id| sim.world().start(id));
            assert_eq!(sim.call(ROUTER, "DBSIZE").await, Value::Integer(50 * round as i64 + 1));
        }
    });
}

#[test]
fn a_follower_that_dropped_a_whole_window_of_entries_catches_up() {
    check_with(Tuning { segment_bytes: 64 << 20, ..Tuning::default() }, 0..1, TRIO, async |sim| {
        let (leader, [follower, _]) = roles(sim).await;
        sim.world().set_backlogged(follower, true);
        fill(sim, ROUTER, 80, 1 << 20).await;
        sim.sleep_ms(500).await;
        let sent_bytes = sim.world().bytes_sent(leader, follower);
        sim.sleep_ms(2000).await;
        assert!(sim.world().bytes_sent(leader, follower) - sent_bytes < 1 << 20, "entries were sent in vain");
        sim.world().set_backlogged(follower, false);
        assert_eq!(sim.call(follower, "RL.SYNC").await, ok());
    });
}

#[test]
fn replaced_entries_stay_in_the_log_until_their_successors_are_synced() {
    for delay_ms in (0..1_500).step_by(100) {
        simulate(delay_ms, Tuning::default(), async move |sim| {
            sim.found(TRIO).await;
            let leader = sim.leader(1).await;
            fill(&sim, leader, 20, 4_000).await;
            sim.world().partition(&[leader]);
            let mut clients: Vec<_> = (0..20).map(|_| sim.connect(leader)).collect();
            for client in &mut clients {
                client.send(&[format!("SET lost {}", "x".repeat(4_000))]);
                sim.sleep_ms(2).await;
            }
            // Long enough for the store to flush all that was applied.
            sim.sleep_ms(6_000).await;
            sim.world().crash(leader, Crash::Kill);
            sim.world().start(leader);
            sim.sleep_ms(200).await;

            sim.world().tuning.sync_us = 200_000..=200_000;
            sim.world().heal_network();
            sim.sleep_ms(delay_ms).await;
            sim.world().set_log_stalled(leader, true);
            sim.world().crash(leader, Crash::PowerLoss);
            sim.world().set_log_stalled(leader, false);
            sim.world().tuning = Tuning::default();
            sim.world().start(leader);
            sim.check_at_rest().await;
        });
    }
}
