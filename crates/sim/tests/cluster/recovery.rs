//! Going on with `recover`, from each state that the survivors can be in.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use protocol::{Request, Role, VolumeChange};
use ringleader_sim::{Crash, Damage};
use volume::{BLOCK_BYTES, Io, Writer};

use crate::*;

const VOTERS_ONLY: Shape = Shape { routers: 0, ..TRIO };
const KEYS: usize = 60;
const ALL_OF_GROUP_1: [MachineId; 3] = [0, 1, 2];
const ALL_OF_GROUP_2: [MachineId; 3] = [3, 4, 5];

fn check_twice(shape: Shape, script: impl AsyncFn(&Sim) + Copy + 'static) {
    check_with(Tuning::default(), 0..2, shape, script);
}

async fn add_voters(sim: &Sim, count: usize) {
    (0..count).for_each(|_| _ = sim.world().add_machine(Role::Voter, [0]));
    sim.until_settled().await;
}

/// Puts group 2 on machines of its own.
async fn add_group_2(sim: &Sim, points: Option<usize>) {
    carry_out(sim, Change::AddGroup { nodes: Some(names(&ALL_OF_GROUP_2)), points }).await;
}

/// Stops a machine that has all that was written so far.
async fn fall_behind(sim: &Sim, machine: MachineId) {
    sim.request(0, Request::Verify).await.unwrap();
    sim.world().crash(machine, Crash::Kill);
    sim.until_settled().await;
}

fn key_names(numbers: Range<usize>) -> BTreeSet<String> {
    numbers.map(|number| format!("key{number}")).collect()
}

/// The keys that `group` owns now.
async fn keys_of(sim: &Sim, group: GroupId) -> BTreeSet<String> {
    let nodes = sim.until_settled().await.ring.into_iter().map(|node| (node.point, node.group));
    let ring = Ring::try_from(Vec::from_iter(nodes)).unwrap();
    let keys =
        key_names(0..KEYS).into_iter().filter(|key| ring.owner(ring::point_of(key.as_bytes())) == group);
    let keys: BTreeSet<_> = keys.collect();
    assert!(!keys.is_empty());
    keys
}

/// Deletes all, makes every point change groups, and checks that nothing returns.
async fn check_aftermath(sim: &Sim, lost: &[MachineId]) {
    sim.delete_everything().await;
    let former = sim.replace_lost(lost).await.groups;
    carry_out(sim, Change::AddGroup { nodes: None, points: Some(0) }).await;
    for group in former {
        carry_out(sim, Change::RemoveGroup { group: group.id }).await;
    }
    sim.check_nothing_is_stored().await;
}

async fn warnings(sim: &Sim, machine: MachineId) -> String {
    sim.status(machine).await.unwrap().warnings.join(" ")
}

#[test]
fn of_two_owners_the_later_one_keeps_the_arcs() {
    for knows_the_others in [true, false] {
        check_twice(VOTERS_ONLY, async move |sim| {
            fill(sim, 0, KEYS, 1).await;
            add_voters(sim, if knows_the_others { 3 } else { 0 }).await;
            fall_behind(sim, 2).await;
            add_voters(sim, if knows_the_others { 0 } else { 3 }).await;
            add_group_2(sim, None).await;
            let mut moved = keys_of(sim, 2).await;
            let (deleted, changed) = (moved.pop_first().unwrap(), moved.pop_first().unwrap());
            sim.insist(0, &format!("DEL {deleted}")).await;
            sim.insist(0, &format!("SET {changed} new")).await;

            sim.recover_from(&[0, 1]).await;
            assert_eq!(sim.keys(0).await, &key_names(0..KEYS) - &[deleted].into());
            assert_eq!(sim.call(2, &format!("GET {changed}")).await, bulk("new"));
            check_aftermath(sim, &[0, 1]).await;
        });
    }
}

#[test]
fn arcs_that_nobody_owns_start_empty() {
    check_twice(VOTERS_ONLY, async |sim| {
        fill(sim, 0, KEYS, 1).await;
        add_voters(sim, 3).await;
        add_group_2(sim, Some(0)).await;
        fall_behind(sim, 5).await;
        carry_out(sim, Change::AddPoint { point: 30_000, group: 2 }).await;
        let kept = keys_of(sim, 1).await;
        assert!(kept.len() < KEYS);

        sim.recover_from(&[3, 4]).await;
        assert_eq!(sim.keys(0).await, kept);
        fill(sim, 5, KEYS, 1).await;
        assert_eq!(sim.keys(0).await, key_names(0..KEYS));
        check_aftermath(sim, &[3, 4]).await;
    });
}

#[test]
fn a_removed_group_with_the_only_copy_hands_it_over_again() {
    for removes_the_node in [false, true] {
        check_twice(VOTERS_ONLY, async move |sim| {
            fill(sim, 0, KEYS, 1).await;
            add_voters(sim, 4).await;
            fall_behind(sim, 2).await;
            add_group_2(sim, Some(0)).await;
            carry_out(sim, Change::RemoveGroup { group: 1 }).await;
            sim.until("group 1 is erased", |world| world.store_count(0) == 1).await;
            if removes_the_node {
                carry_out(sim, Change::RemoveNode { node: name_of(2) }).await;
            }
            sim.until_settled().await;

            let lost = [0, 1, 3, 4, 5];
            let status = sim.recover_from(&lost).await;
            assert_eq!(Vec::from_iter(status.groups.iter().map(|group| group.id)), [2]);
            assert_eq!(sim.keys(0).await, key_names(0..KEYS));
            check_aftermath(sim, &lost).await;
        });
    }
}

/// Loses machines at each step of a move of strings and large hashes. Returns how many keys each run has kept.
fn kept_through_a_move(lost: &'static [MachineId]) -> BTreeSet<usize> {
    const HASHES: usize = 4;
    let kept = Rc::new(RefCell::new(BTreeSet::new()));
    for delay_us in (0..30_000).step_by(1_000) {
        let kept = kept.clone();
        simulate(delay_us, Tuning::default(), async move |sim| {
            sim.found(VOTERS_ONLY).await;
            fill(&sim, 0, KEYS - HASHES, 10_000).await;
            let fields =
                Vec::from_iter((0..300).map(|field| format!("{field} {}", "x".repeat(500)))).join(" ");
            for key in key_names(KEYS - HASHES..KEYS) {
                sim.insist(0, &format!("HSET {key} {fields}")).await;
            }
            add_voters(&sim, 3).await;
            add_group_2(&sim, Some(0)).await;
            sim.change(0, Change::RemoveGroup { group: 1 }).await.unwrap();
            sim.sleep_us(delay_us).await;

            let status = sim.recover_from(lost).await;
            // In the first moments, only a lost node may have known of the change.
            assert!(status.groups.len() == 1 || delay_us < 3_000, "the move was not finished");
            let keys = sim.keys(0).await;
            for key in keys.intersection(&key_names(KEYS - HASHES..KEYS)) {
                assert_eq!(sim.insist(0, &format!("HVALS {key}")).await.as_elements().unwrap().len(), 300);
            }
            kept.borrow_mut().insert(keys.len());
            sim.delete_everything().await;
            sim.replace_lost(lost).await;
            sim.check_nothing_is_stored().await;
        });
    }
    kept.take()
}

#[test]
fn a_move_loses_nothing_if_both_groups_keep_a_majority() {
    assert_eq!(kept_through_a_move(&[0, 3]), [KEYS].into());
}

#[test]
fn a_move_whose_source_is_lost_keeps_the_keys_that_came_whole() {
    let kept = kept_through_a_move(&ALL_OF_GROUP_1);
    assert!(kept.len() > 3 && kept.contains(&KEYS), "{kept:?}");
}

#[test]
fn a_move_whose_target_is_lost_keeps_all_keys_until_it_has_given_them() {
    assert_eq!(kept_through_a_move(&ALL_OF_GROUP_2), [0, KEYS].into());
}

/// Starts a transaction from home 1 to group 2, calls `interrupt` at each of its steps, and loses machines.
/// Returns the pairs of values that the runs end with.
fn values_after_a_transaction(
    interrupt: impl AsyncFn(&Sim) + Copy + 'static,
    lost: &'static [MachineId],
) -> Vec<String> {
    let outcomes = Rc::new(RefCell::new(BTreeSet::new()));
    for delay_us in (0..8_000).step_by(400) {
        let outcomes = outcomes.clone();
        simulate(delay_us, Tuning::default(), async move |sim| {
            sim.found(VOTERS_ONLY).await;
            add_voters(&sim, 4).await;
            add_group_2(&sim, None).await;
            set_leader(&sim, 2, 5).await;
            let keys =
                [keys_of(&sim, 1).await, keys_of(&sim, 2).await].map(|mut keys| keys.pop_first().unwrap());
            let mut client = sim.connect(0);
            client.send(&[format!("MSET {} 1 {} 1", keys[0], keys[1])]);
            sim.sleep_us(delay_us).await;
            interrupt(&sim).await;

            sim.recover_from(lost).await;
            let values = sim.within(2_000, sim.insist(0, &format!("MGET {}", keys.join(" ")))).await;
            outcomes.borrow_mut().insert(words(&values.expect("the keys stay locked")));
            sim.insist(0, &format!("MSET {} 2 {} 2", keys[0], keys[1])).await;
            assert_eq!(sim.keys(0).await, keys.into());
        });
    }
    Vec::from_iter(outcomes.take())
}

#[test]
fn a_transaction_stays_atomic_if_its_groups_keep_a_majority() {
    assert_eq!(values_after_a_transaction(async |_| {}, &[0, 5]), ["1 1", "nil nil"]);
}

#[test]
fn a_transaction_whose_home_is_emptied_frees_its_keys() {
    assert_eq!(values_after_a_transaction(async |_| {}, &ALL_OF_GROUP_1), ["nil 1", "nil nil"]);
}

#[test]
fn a_transaction_whose_home_was_erased_frees_its_keys() {
    let erase_home = async |sim: &Sim| {
        sim.world().crash(5, Crash::Kill);
        sim.until_settled().await;
        carry_out(sim, Change::RemoveGroup { group: 1 }).await;
        sim.until("group 1 is erased", |world| world.store_count(0) == 1).await;
    };
    assert_eq!(values_after_a_transaction(erase_home, &[3, 4]), ["nil 1", "nil nil"]);
}

#[test]
fn the_longest_log_wins_though_most_survivors_lack_its_end() {
    check(Shape { voters: 7, replicas: 7, ..VOTERS_ONLY }, async |sim| {
        [1, 2].into_iter().for_each(|machine| sim.world().crash(machine, Crash::Kill));
        fill(sim, 0, KEYS, 1).await;
        sim.sleep_ms(100).await;
        sim.recover_survivors(&[3, 4, 5, 6]).into_iter().for_each(|id| sim.world().start(id));
        while sim.status(1).await.unwrap().version == 0 {
            sim.sleep_us(100).await;
        }
        // The other two have the new topology, and are a majority.
        sim.world().set_paused(0, true);
        sim.sleep_ms(2_000).await;
        sim.world().set_paused(0, false);
        assert_eq!(sim.keys(0).await, key_names(0..KEYS));
    });
}

#[test]
fn an_observer_gives_its_copy_if_no_voter_has_as_much() {
    for lost in [&[0, 1][..], &ALL_OF_GROUP_1] {
        check_twice(Shape { observers: 2, ..VOTERS_ONLY }, async move |sim| {
            add_voters(sim, 1).await;
            fall_behind(sim, 2).await;
            fill(sim, 0, KEYS, 1).await;
            let mut reader = sim.connect(3);
            let token = last_reply(&mut reader, &["READONLY", "RL.SYNC", "RL.TOKEN"]).await;

            sim.recover_from(lost).await;
            assert_eq!(sim.keys(0).await, key_names(0..KEYS));
            assert_error(sim.call(4, &format!("RL.AFTER {token}")).await, "ERR the token is from another");
            sim.insist(0, "DEL key0").await;
            assert_eq!(
                last_reply(&mut sim.connect(4), &["READONLY", "RL.SYNC", "MGET key0 key1"]).await,
                "nil x"
            );
            check_aftermath(sim, lost).await;
        });
    }
}

#[test]
fn the_blocks_of_a_volume_that_was_deleted_since_are_erased() {
    check_twice(VOTERS_ONLY, async |sim| {
        add_voters(sim, 1).await;
        let (volume, writer) = (sim.create_volume().await, Writer { host: [1; 16], token: 1 });
        sim.block_io(0, volume, Io::Claim(writer)).await.unwrap();
        let write = Io::Write { writer, first_block: 0, data: vec![1; BLOCK_BYTES].into() };
        sim.block_io(0, volume, write).await.unwrap();
        fall_behind(sim, 2).await;
        sim.request(0, Request::ChangeVolumes(VolumeChange::Delete { name: "disk".into(), nqn: None }))
            .await
            .unwrap();
        sim.until_settled().await;

        sim.recover_from(&[0, 1]).await;
        sim.replace_lost(&[0, 1]).await;
        sim.check_nothing_is_stored().await;
    });
}

#[test]
fn scripts_and_functions_follow_their_arcs() {
    check_twice(VOTERS_ONLY, async |sim| {
        let library = "#!lua\tname=l\nredis.register_function('f',function()return(7)end)";
        sim.insist(0, &format!("FUNCTION LOAD {library}")).await;
        let mut digests = Vec::new();
        for number in 0..8 {
            digests.push(words(&sim.insist(0, &format!("SCRIPT LOAD return({number})")).await));
        }
        add_voters(sim, 3).await;
        fall_behind(sim, 2).await;
        add_group_2(sim, None).await;

        sim.recover_from(&[0, 1, 3, 4]).await;
        assert_eq!(sim.insist(0, "FCALL f 0").await, Value::Integer(7));
        for (number, digest) in (0..).zip(digests) {
            assert_eq!(sim.insist(0, &format!("EVALSHA {digest} 0")).await, Value::Integer(number));
        }
        sim.insist(0, "FUNCTION FLUSH").await;
        check_aftermath(sim, &[0, 1, 3, 4]).await;
    });
}

#[test]
fn the_survivors_wait_for_each_other_and_take_a_corrected_list() {
    check_twice(Shape { voters: 5, replicas: 5, ..VOTERS_ONLY }, async |sim| {
        fill(sim, 0, KEYS, 1).await;
        sim.request(0, Request::Verify).await.unwrap();
        sim.recover_survivors(&[2, 3, 4]);
        sim.world().start(0);
        assert_error(sim.call(0, "GET key0").await, "CLUSTERDOWN");
        // Long enough for the log to be trimmed, if anything would do that.
        sim.sleep_ms(20_000).await;
        assert!(warnings(sim, 0).await.contains("The recovery waits for n1."));
        assert!(!sim.status(0).await.unwrap().is_serving());

        sim.recover_from(&[1, 2, 3, 4]).await;
        assert_eq!(sim.keys(0).await, key_names(0..KEYS));
        assert!(!warnings(sim, 0).await.contains("recovery"));
    });
}

#[test]
fn a_survivor_that_missed_the_lost_nodes_objects_and_can_be_forced() {
    check_twice(VOTERS_ONLY, async |sim| {
        fill(sim, 0, KEYS, 1).await;
        fall_behind(sim, 2).await;
        add_voters(sim, 3).await;
        add_group_2(sim, None).await;
        sim.request(0, Request::Verify).await.unwrap();
        sim.crash_all();
        let objection = |machine| sim.world().plan_recovery(machine, &[3, 4]).unwrap().objection;
        assert_eq!((objection(0), objection(2)), (None, Some("there is no node named \"n3\"".into())));

        sim.recover_from(&[3, 4]).await;
        assert_eq!(sim.keys(0).await, key_names(0..KEYS));
        check_aftermath(sim, &[3, 4]).await;
    });
}

#[test]
fn a_survivor_that_knows_no_other_waits_for_some_that_start_later() {
    check_twice(VOTERS_ONLY, async |sim| {
        fall_behind(sim, 2).await;
        add_voters(sim, 3).await;
        add_group_2(sim, None).await;
        fill(sim, 0, KEYS, 1).await;
        let kept = keys_of(sim, 2).await.len();
        sim.recover_survivors(&[0, 1]);
        sim.world().start(2);
        sim.sleep_ms(10_000).await;
        ALL_OF_GROUP_2.into_iter().for_each(|machine| sim.world().start(machine));
        let size =
            sim.eventually(async || sim.call(2, "DBSIZE").await.as_integer().ok_or("down".into())).await;
        assert_eq!(size, kept as i64);
    });
}

#[test]
fn a_survivor_that_nobody_waited_for_keeps_its_files_and_says_so() {
    check_twice(VOTERS_ONLY, async |sim| {
        fill(sim, 0, KEYS, 1).await;
        fall_behind(sim, 2).await;
        add_voters(sim, 3).await;
        add_group_2(sim, None).await;
        sim.recover_survivors(&[0, 1]);
        sim.world().start(2);
        sim.delete_everything().await;

        ALL_OF_GROUP_2.into_iter().for_each(|machine| sim.world().start(machine));
        sim.sleep_ms(10_000).await;
        assert!(warnings(sim, 2).await.contains("The recovery went on without node n3"));
        assert_eq!(sim.world().store_count(3), 1);
        assert_eq!(sim.call(2, "DBSIZE").await, Value::Integer(0));
    });
}

#[test]
fn a_damaged_replica_is_replaced_unless_it_is_the_only_one() {
    check_twice(Shape { voters: 5, replicas: 5, ..VOTERS_ONLY }, async |sim| {
        fill(sim, 0, KEYS, 1).await;
        sim.check_at_rest().await;
        sim.recover_survivors(&[1, 2, 3, 4]);
        sim.world().damage_store(0, 1, Damage::Manifest);
        sim.world().start(0);
        sim.sleep_ms(10_000).await;
        assert!(warnings(sim, 0).await.contains("the only replica of group 1 is on node n0"));

        sim.recover_from(&[2, 3, 4]).await;
        assert_eq!(sim.keys(0).await, key_names(0..KEYS));
        check_aftermath(sim, &[2, 3, 4]).await;
    });
}
