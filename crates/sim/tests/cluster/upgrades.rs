//! Going from this build to one with the protocol version for tests, and back.

use std::collections::BTreeSet;

use protocol::{Accepted, ProtocolVersion, Refusal, Role, VersionRange};
use ringleader_sim::{Crash, Load, Weather};

use crate::*;

const OLD: VersionRange = VersionRange::THIS_BUILD;
const NEW: VersionRange = VersionRange::TEST_BUILD;
const UPGRADE: Change = Change::Upgrade { target: NEW.newest };

const EVERY_ROLE: Shape = Shape { observers: 1, ..THREE_GROUPS };
const OBSERVER: MachineId = 4;

/// Stops a node as an operator does, and waits until it is back with `build`.
async fn replace_build(sim: &Sim, machine: MachineId, build: VersionRange) {
    sim.world().stop(machine);
    sim.until("it stops", |world| !world.is_running(machine)).await;
    start_with(sim, machine, build).unwrap();
    sim.until_linked().await;
    sim.until_settled().await;
}

fn start_with(sim: &Sim, machine: MachineId, build: VersionRange) -> Result<(), String> {
    sim.world().install(machine, build);
    let newest_row = sim.world().newest_row(machine);
    sim.world().try_start(machine).map_err(|fault| fault.to_string())?;
    assert!(newest_row <= Some(build.newest), "n{machine} runs on rows that it can't read");
    Ok(())
}

async fn roll_out(sim: &Sim, build: VersionRange) {
    let mut machines = sim.machines();
    sim.rng().shuffle(&mut machines);
    for machine in machines {
        replace_build(sim, machine, build).await;
        sim.sleep_between_ms(0..=200).await;
    }
}

async fn cluster_version(sim: &Sim) -> ProtocolVersion {
    sim.until_settled().await.cluster_version.unwrap()
}

#[test]
fn a_rolling_upgrade_and_a_roll_back_under_load_give_no_error_and_lose_nothing() {
    check_with(Tuning::default(), 0..3, EVERY_ROLE, async |sim| {
        let load = Load::start(sim, Weather::Gentle, 1_000).await;
        for build in [NEW, OLD, NEW] {
            roll_out(sim, build).await;
            let status = sim.until_settled().await;
            assert_eq!(status.cluster_version, Some(OLD.newest));
            assert_eq!(status.available_version, (build == NEW).then_some(NEW.newest));
            assert!(status.nodes.iter().all(|node| node.newest_version == Some(build.newest)), "{status:?}");
        }
        assert_eq!(sim.world().newest_message(), ProtocolVersion::BASE);

        carry_out(sim, UPGRADE).await;
        assert_eq!(cluster_version(sim).await, NEW.newest);
        roll_out(sim, NEW).await;
        assert!(load.finish().await > 1_000);
        sim.check_at_rest().await;
        sim.world().crash(OBSERVER, Crash::Kill);
        assert_eq!(sim.world().newest_row(OBSERVER), Some(NEW.newest));
        assert_eq!(sim.world().newest_message(), NEW.newest);
    });
}

#[test]
fn a_new_command_and_a_new_row_format_wait_for_the_cluster_version() {
    check(THREE_GROUPS, async |sim| {
        roll_out(sim, NEW).await;
        let ([alone, first, second], mut client) =
            ([1, 2, 3].map(|group| key_in(group, 3)), sim.connect(ROUTER));
        let script = format!("EVAL return(redis.call('RL.ROWVERSION',KEYS[1])) 1 {alone}");
        let writes = [format!("SET {alone} a"), format!("MSET {first} b {second} c")];
        let ask = |key| format!("RL.ROWVERSION {key}");
        let unknown = "ERR unknown command 'rl.rowversion' at cluster version 2: it needs 1000";
        assert_eq!(last_reply(&mut client, &writes).await, "OK");
        assert_error(client.call(&ask(&alone)).await, unknown);
        assert_error(client.call(&script).await, unknown);
        assert_eq!(words(&client.call("COMMAND LIST FILTERBY PATTERN rl.row*").await), "");

        carry_out(sim, UPGRADE).await;
        assert_eq!(words(&client.call("COMMAND LIST FILTERBY PATTERN rl.row*").await), "rl.rowversion");
        for expected in [2, 1000] {
            for read in [ask(&alone), ask(&first), ask(&second), script.clone()] {
                assert_eq!(client.call(&read).await, Value::Integer(expected), "{read}");
            }
            assert_eq!(words(&client.call(&format!("MGET {alone} {first} {second}")).await), "a b c");
            assert_eq!(last_reply(&mut client, &writes).await, "OK");
        }
    });
}

#[test]
fn the_cluster_version_waits_for_every_member_and_never_falls() {
    check(EVERY_ROLE, async |sim| {
        for machine in [0, 1, 2, ROUTER] {
            replace_build(sim, machine, NEW).await;
        }
        let too_old = "not every node has a build with protocol version 1000: n4";
        assert_eq!(sim.change(0, UPGRADE).await, Err(Refusal::Invalid(too_old.into())));

        sim.world().crash(OBSERVER, Crash::Kill);
        sim.until("its links are gone", |world| (0..3).all(|voter| !world.is_linked(voter, OBSERVER))).await;
        let down = "every node must be up, or be removed; down: n4";
        assert_eq!(sim.change(0, UPGRADE).await, Err(Refusal::NotYet(down.into())));

        carry_out(sim, Change::RemoveNode { node: name_of(OBSERVER) }).await;
        carry_out(sim, UPGRADE).await;
        let status = sim.until_settled().await;
        assert_eq!((status.cluster_version, status.available_version), (Some(NEW.newest), None));
        assert_eq!(sim.change(0, UPGRADE).await, Ok(Accepted { version: status.version, group: None }));
        let down = sim.change(0, Change::Upgrade { target: OLD.newest }).await;
        assert_eq!(down, Err(Refusal::Invalid("the cluster version is 1000, and can't go down".into())));
    });
}

#[test]
fn after_the_rise_an_old_build_neither_starts_nor_recovers_nor_joins() {
    check(TRIO, async |sim| {
        roll_out(sim, NEW).await;
        carry_out(sim, UPGRADE).await;
        sim.world().crash(1, Crash::PowerLoss);
        let refusal = start_with(sim, 1, OLD).unwrap_err();
        assert!(refusal.contains("start the node with the newer build"), "{refusal}");
        assert_eq!(sim.world().plan_recovery(1, &[0, 2]).unwrap_err().to_string(), refusal);
        start_with(sim, 1, NEW).unwrap();

        let newcomer = sim.world().add_machine(Role::Voter, 0..3);
        sim.sleep_ms(3_000).await;
        assert!(!sim.world().has_joined(newcomer));
        sim.world().crash(newcomer, Crash::Kill);
        start_with(sim, newcomer, NEW).unwrap();
        sim.until("it joins", |world| world.has_joined(newcomer)).await;
        assert_eq!(cluster_version(sim).await, NEW.newest);
    });
}

/// Its peers have not noticed yet, so the upgrade is accepted.
#[test]
fn a_node_that_has_just_lost_power_holds_the_upgrade_up_and_decides_it_when_it_returns() {
    check(TRIO, async |sim| {
        roll_out(sim, NEW).await;
        for build in [OLD, NEW] {
            sim.world().crash(ROUTER, Crash::PowerLoss);
            let accepted = sim.change(0, UPGRADE).await.unwrap();
            sim.sleep_ms(3_000).await;
            assert_eq!(sim.change(1, UPGRADE).await, Ok(accepted));
            let status = sim.status(0).await.unwrap();
            assert_eq!(status.cluster_version, Some(OLD.newest));
            assert_eq!(status.work[0].description, "raising the cluster version to 1000: waiting for n3");

            start_with(sim, ROUTER, build).unwrap();
            assert_eq!(cluster_version(sim).await, build.newest);
            roll_out(sim, build).await;
            roll_out(sim, NEW).await;
        }
    });
}

#[test]
fn a_roll_back_at_the_instant_of_the_confirmation_is_either_refused_or_calls_the_upgrade_off() {
    #[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
    enum Ending {
        RollBackRefused,
        UpgradeCalledOff,
        UpgradeNotAccepted,
    }
    let race = async |sim: Sim| {
        sim.found(EVERY_ROLE).await;
        sim.machines().into_iter().for_each(|machine| sim.world().crash(machine, Crash::Kill));
        sim.machines().into_iter().for_each(|machine| start_with(&sim, machine, NEW).unwrap());
        sim.until_linked().await;
        sim.until_settled().await;

        let (mut rng, victim) = (sim.rng(), sim.any_machine());
        let roll_back = async {
            let longest_us = [300, 3_000, 100_000][rng.usize(..3)];
            sim.sleep_us(rng.u64(..longest_us)).await;
            sim.world().crash(victim, [Crash::Kill, Crash::PowerLoss][rng.usize(..2)]);
            sim.sleep_ms([0, 400][rng.usize(..2)]).await;
            start_with(&sim, victim, OLD)
        };
        let (confirmed, started) =
            futures::future::join(sim.change((victim + 1) % 3, UPGRADE), roll_back).await;
        if started.is_err() {
            start_with(&sim, victim, NEW).unwrap();
            assert_eq!(cluster_version(&sim).await, NEW.newest);
            return Ending::RollBackRefused;
        }
        assert_eq!(cluster_version(&sim).await, OLD.newest);
        roll_out(&sim, OLD).await;
        if confirmed.is_ok() { Ending::UpgradeCalledOff } else { Ending::UpgradeNotAccepted }
    };
    let endings: BTreeSet<_> = (0..60).map(|seed| simulate(seed, Tuning::default(), race)).collect();
    assert_eq!(endings.len(), 3, "{endings:?}");
}

#[test]
fn a_new_cluster_starts_at_the_newest_version_that_all_founders_support() {
    for routers_build in [OLD, NEW] {
        simulate(0, Tuning::default(), async move |sim| {
            sim.start_machines(TRIO).await;
            for machine in sim.machines() {
                sim.world().crash(machine, Crash::Kill);
                start_with(&sim, machine, if machine == ROUTER { routers_build } else { NEW }).unwrap();
            }
            sim.until_linked().await;
            sim.sleep_ms(500).await;
            sim.init(0, TRIO).await.unwrap();
            assert_eq!(cluster_version(&sim).await, routers_build.newest);
        });
    }
}
