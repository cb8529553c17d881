//! The ways out of a full disk, and replicas that have no room for a snapshot.

use protocol::{Refusal, Request, Role, VolumeChange};
use ringleader_sim::{Crash, Damage};
use volume::{BLOCK_BYTES, Io, IoError, Writer};

use crate::*;

const FULL: &str = "ERR the disk of node n";

async fn fill_disks(sim: &Sim, machines: std::ops::Range<MachineId>) {
    machines.for_each(|machine| sim.world().set_disk_full(machine, true));
    sim.sleep_ms(500).await;
}

async fn admit_three_voters(sim: &Sim) -> Vec<MachineId> {
    let added: Vec<_> = (0..3).map(|_| sim.world().add_machine(Role::Voter, 0..3)).collect();
    sim.until("they are admitted", |world| added.iter().all(|&id| world.has_joined(id))).await;
    sim.until_settled().await;
    added
}

async fn until_warned(sim: &Sim, words: &str) {
    sim.eventually(async || {
        let warnings = sim.status(0).await?.warnings;
        warnings.iter().any(|warning| warning.contains(words)).then_some(()).ok_or(format!("{warnings:?}"))
    })
    .await;
}

#[test]
fn commands_that_only_remove_pass_and_others_do_not() {
    let cases = [
        ("HSET h a 1 b 2", "HDEL h a", "HLEN h", "1"),
        ("RPUSH l a b c", "LTRIM l 0 1", "LLEN l", "2"),
        ("RPUSH p a b c", "LPOP p", "LLEN p", "2"),
        ("RPUSH b a b c", "BRPOP b 0", "LLEN b", "2"),
        ("SADD s a b", "SREM s a", "SCARD s", "1"),
        ("ZADD z 1 a 2 b", "ZREMRANGEBYSCORE z 0 1", "ZCARD z", "1"),
        ("XADD x * a 1", "XTRIM x MAXLEN 0", "XLEN x", "0"),
        ("SET e 1", "EXPIRE e 1000", "EXISTS e", "1"),
        ("SET g 1", "GETDEL g", "EXISTS g", "0"),
    ];
    check(TRIO, async move |sim| {
        for (write, ..) in cases {
            sim.call(ROUTER, write).await;
        }
        fill_disks(sim, 0..3).await;
        for (write, removal, read, left) in cases {
            assert_error(sim.call(ROUTER, write).await, FULL);
            let reply = sim.call(ROUTER, removal).await;
            assert!(!matches!(reply, Value::Error(_)), "{removal}: {reply:?}");
            assert_eq!(words(&sim.call(ROUTER, read).await), left, "{removal}");
        }
    });
}

#[test]
fn a_removal_that_the_reserve_cannot_take_changes_nothing() {
    check_with(Tuning::default(), 0..1, TRIO, async |sim| {
        let element = "x".repeat(600_000);
        for _ in 0..3 {
            sim.call(ROUTER, &format!("RPUSH list {element}")).await;
        }
        fill_disks(sim, 0..3).await;
        assert_error(sim.call(ROUTER, "LPOP list 2").await, FULL);
        let reply = last_reply(&mut sim.connect(ROUTER), &["MULTI", "LPOP list", "LPOP list", "EXEC"]).await;
        assert!(reply.contains("delete less"), "{reply:.100}");
        assert_eq!(sim.call(ROUTER, "LLEN list").await, Value::Integer(3));
        assert_eq!(sim.call(ROUTER, "LTRIM list 0 0").await, ok());
    });
}

#[test]
fn a_transaction_over_groups_passes_if_it_only_removes() {
    // With one replica each, some coordinators have room where a participant has none.
    for full in [0..3, 0..1, 1..2, 2..3] {
        let (first, end) = (full.start, full.end);
        check_with(Tuning::default(), 0..1, Shape { replicas: 1, ..THREE_GROUPS }, async move |sim| {
            let mut client = sim.connect(ROUTER);
            let in_every_group = |command: &str, rest: &str| {
                let commands = (1..=3).map(|group| format!("{command} {} {rest}", key_in(group, 3)));
                ["MULTI".into()].into_iter().chain(commands).chain(["EXEC".into()]).collect::<Vec<_>>()
            };
            assert_eq!(last_reply(&mut client, &in_every_group("HSET", "a 1 b 2")).await, "2 2 2");
            fill_disks(sim, first..end).await;
            assert_eq!(last_reply(&mut client, &in_every_group("HDEL", "a")).await, "1 1 1");
            assert!(last_reply(&mut client, &in_every_group("HSET", "c 3")).await.contains(FULL));
        });
    }
}

#[test]
fn expired_keys_are_reclaimed() {
    check(TRIO, async |sim| {
        for number in 0..20 {
            assert_eq!(sim.call(ROUTER, &format!("SET key{number} value PX 2000")).await, ok());
        }
        fill_disks(sim, 0..3).await;
        sim.sleep_ms(3_000).await;
        assert_eq!(sim.status(0).await.unwrap().groups[0].keys, Some(0));
    });
}

#[test]
fn new_nodes_take_over_although_the_reserve_is_spent() {
    check(TRIO, async |sim| {
        fill(sim, ROUTER, 30, 100).await;
        fill_disks(sim, 0..3).await;
        (0..3).for_each(|machine| sim.world().spend_reserve(machine));
        let added = admit_three_voters(sim).await;
        carry_out(sim, Change::RemoveNode { node: name_of(2) }).await;
        carry_out(sim, Change::SetVoters { group: 1, nodes: names(&added) }).await;
        assert_eq!(sim.call(ROUTER, "SET room again").await, ok());
        assert_eq!(sim.call(ROUTER, "DBSIZE").await, Value::Integer(31));
    });
}

#[test]
fn keys_move_to_a_new_group_that_has_room_and_to_no_other() {
    check(TRIO, async |sim| {
        fill(sim, ROUTER, 30, 100).await;
        fill_disks(sim, 0..3).await;
        let add = Change::AddGroup { nodes: None, points: None };
        assert!(
            matches!(sim.change(0, add.clone()).await, Err(Refusal::Unavailable(why)) if why.contains("full"))
        );
        admit_three_voters(sim).await;
        carry_out(sim, add).await;
        assert!(sim.until_settled().await.groups[1].keys > Some(0));
        assert_eq!(sim.call(ROUTER, "DBSIZE").await, Value::Integer(30));
    });
}

#[test]
fn a_move_waits_quietly_for_a_target_that_has_become_full() {
    check(Shape { replicas: 1, ..TRIO }, async |sim| {
        fill(sim, ROUTER, 30, 100).await;
        let (source, target) = (sim.leader(1).await, (sim.leader(1).await + 1) % 3);
        sim.change(0, Change::AddGroup { nodes: Some(names(&[target])), points: None }).await.unwrap();
        sim.world().set_disk_full(target, true);
        until_warned(sim, "wait to move to group 2").await;
        sim.sleep_ms(2_000).await;
        let segments = sim.world().log_segments(target);
        sim.sleep_ms(60_000).await;
        assert!(sim.world().log_segments(target) <= segments, "the move from n{source} fills the log");
        sim.world().set_disk_full(target, false);
        assert!(sim.until_settled().await.groups[1].keys > Some(0));
    });
}

#[test]
fn a_volume_is_trimmed_and_deleted() {
    check(TRIO, async |sim| {
        let (volume, writer) = (sim.create_volume().await, Writer { host: [1; 16], token: 1 });
        let write = |writer| Io::Write { writer, first_block: 0, data: vec![7; BLOCK_BYTES].into() };
        sim.block_io(0, volume, Io::Claim(writer)).await.unwrap();
        sim.block_io(0, volume, write(writer)).await.unwrap();
        fill_disks(sim, 0..3).await;
        let writer = Writer { token: 2, ..writer };
        sim.block_io(0, volume, Io::Claim(writer)).await.unwrap();
        assert_eq!(sim.block_io(0, volume, write(writer)).await, Err(IoError::DiskFull));
        sim.block_io(0, volume, Io::Erase { writer, ranges: vec![0..1, 5..9] }).await.unwrap();
        assert_eq!(sim.block_io(0, volume, Io::Read(0..1)).await.unwrap()[0][0], 0);
        sim.request(0, Request::ChangeVolumes(VolumeChange::Delete { name: "disk".into(), nqn: None }))
            .await
            .unwrap();
        sim.until_settled().await;
    });
}

#[test]
fn a_damaged_or_outdated_copy_makes_way_for_its_snapshot() {
    for is_damaged in [true, false] {
        check(TRIO, async move |sim| {
            fill(sim, ROUTER, 60, 4_000).await;
            let (_, [follower, _]) = roles(sim).await;
            sim.world().make_disk_tight(follower);
            sim.world().crash(follower, Crash::Kill);
            match is_damaged {
                true => sim.world().damage_store(follower, 1, Damage::Manifest),
                false => fill(sim, ROUTER, 60, 5_000).await,
            }
            sim.sleep_ms(7_000).await;
            sim.world().start(follower);
            sim.until("it has a snapshot", |world| world.snapshots_installed(follower) > 0).await;
            sim.check_at_rest().await;
        });
    }
}

#[test]
fn a_damaged_copy_stays_while_the_others_are_no_majority() {
    check(TRIO, async |sim| {
        fill(sim, ROUTER, 60, 4_000).await;
        let (_, [follower, down]) = roles(sim).await;
        sim.world().make_disk_tight(follower);
        sim.world().damage_store(follower, 1, Damage::Manifest);
        [follower, down].into_iter().for_each(|machine| sim.world().crash(machine, Crash::Kill));
        sim.world().start(follower);
        sim.sleep_ms(30_000).await;
        assert!(sim.world().is_damaged(follower));
        sim.world().start(down);
        sim.check_at_rest().await;
    });
}

#[test]
fn a_rebuild_without_room_says_so_and_waits_for_more() {
    check(TRIO, async |sim| {
        fill(sim, ROUTER, 60, 4_000).await;
        let (leader, [follower, _]) = roles(sim).await;
        sim.world().damage_store(follower, 1, Damage::Manifest);
        sim.world().set_disk_full(follower, true);
        sim.world().crash(follower, Crash::Kill);
        sim.world().start(follower);
        until_warned(sim, &format!("Node n{follower} has no room on its disk for a copy of group 1")).await;
        sim.sleep_ms(60_000).await;
        let before = sim.world().bytes_sent(leader, follower);
        sim.sleep_ms(60_000).await;
        // The leader's probes take under 40 KB a minute. One piece of a snapshot would add 16 KiB.
        let sent_bytes = sim.world().bytes_sent(leader, follower) - before;
        assert!(sent_bytes < 50_000, "{sent_bytes} bytes were sent");

        let started_ms = sim.now_ms();
        sim.world().set_disk_full(follower, false);
        sim.until("it has a snapshot", |world| world.snapshots_installed(follower) > 0).await;
        assert!(sim.now_ms() - started_ms < 2_000);
        sim.check_at_rest().await;
    });
}

#[test]
fn a_rebuild_without_room_lets_the_log_go_and_survives_a_restart() {
    check(THREE_GROUPS, async |sim| {
        fill(sim, ROUTER, 60, 4_000).await;
        let (_, [follower, _]) = roles(sim).await;
        sim.world().make_disk_tight(follower);
        sim.world().damage_store(follower, 1, Damage::AllRows);
        drop(sim.spawn({
            let sim = sim.clone();
            async move { sim.request(0, Request::Verify).await }
        }));
        until_warned(sim, "has no room").await;
        fill(sim, ROUTER, 60, 5_000).await;
        sim.sleep_ms(1_000).await;
        assert_eq!(sim.world().snapshots_installed(follower), 0);
        assert!(sim.world().log_segments(follower) < 10, "{} segments", sim.world().log_segments(follower));
        sim.world().crash(follower, Crash::PowerLoss);
        sim.world().start(follower);
        sim.check_at_rest().await;
    });
}

#[test]
fn the_log_keeps_less_on_a_disk_that_is_short_of_room() {
    let mut tuning = Tuning::default();
    (tuning.settings.replay_segments, tuning.settings.absent_follower_segments) = (40, 100);
    check_with(tuning, 0..3, TRIO, async |sim| {
        let (leader, [follower, _]) = roles(sim).await;
        sim.world().crash(follower, Crash::Kill);
        fill(sim, ROUTER, 60, 4_000).await;
        sim.sleep_ms(1_000).await;
        assert!(sim.world().log_segments(leader) > 20);
        sim.world().set_free_bytes(leader, 100 << 20);
        sim.sleep_ms(1_000).await;
        assert!(sim.world().log_segments(leader) <= 4, "{} segments", sim.world().log_segments(leader));
        sim.world().start(follower);
        sim.check_at_rest().await;
    });
}
