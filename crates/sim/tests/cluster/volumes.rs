//! Block writes that a host has given up on, and has overtaken by another path.

use volume::{BLOCK_BYTES, Io, IoError, VolumeKey, Writer};

use crate::*;

const OLD: Writer = Writer { host: [1; 16], token: 1 };
const NEW: Writer = Writer { token: 2, ..OLD };

fn write(writer: Writer, byte: u8) -> Io {
    Io::Write { writer, first_block: 0, data: vec![byte; BLOCK_BYTES].into() }
}

async fn take_over(sim: &Sim, machine: MachineId, volume: VolumeKey, writer: Writer, byte: u8) {
    sim.block_io(machine, volume, Io::Claim(writer)).await.unwrap();
    sim.block_io(machine, volume, write(writer, byte)).await.unwrap();
}

async fn stored_byte(sim: &Sim, volume: VolumeKey) -> u8 {
    sim.block_io(0, volume, Io::Read(0..1)).await.unwrap()[0][0]
}

#[test]
fn a_write_stuck_in_a_stopped_node_does_not_land_on_a_newer_one() {
    check(TRIO, async |sim| {
        let (volume, (leader, [follower, other])) = (sim.create_volume().await, roles(sim).await);
        for stopped in [ROUTER, follower, leader] {
            let old = Writer { token: 10 + stopped as u64, ..OLD };
            take_over(sim, stopped, volume, old, 1).await;
            sim.world().set_paused(stopped, true);
            let stuck = sim.block_io(stopped, volume, write(old, 2));
            take_over(sim, other, volume, Writer { token: 20 + stopped as u64, ..OLD }, 3).await;
            sim.world().set_paused(stopped, false);
            assert_eq!(stuck.await, Err(IoError::Fenced));
            assert_eq!(stored_byte(sim, volume).await, 3);
        }
    });
}

#[test]
fn a_fence_holds_in_a_group_that_was_added_after_it() {
    check(TRIO, async |sim| {
        let volume = sim.create_volume().await;
        take_over(sim, ROUTER, volume, OLD, 1).await;
        take_over(sim, 0, volume, NEW, 2).await;
        carry_out(sim, Change::AddGroup { nodes: None, points: None }).await;
        carry_out(sim, Change::RemoveGroup { group: 1 }).await;
        assert_eq!(sim.block_io(ROUTER, volume, write(OLD, 3)).await, Err(IoError::Fenced));
        assert_eq!(stored_byte(sim, volume).await, 2);
        sim.block_io(0, volume, write(NEW, 4)).await.unwrap();
    });
}

#[test]
fn a_takeover_does_not_fence_another_host() {
    check(TRIO, async |sim| {
        let volume = sim.create_volume().await;
        take_over(sim, 0, volume, OLD, 1).await;
        take_over(sim, 1, volume, Writer { host: [2; 16], ..NEW }, 2).await;
        sim.block_io(0, volume, write(OLD, 3)).await.unwrap();
        assert_eq!(stored_byte(sim, volume).await, 3);
    });
}
