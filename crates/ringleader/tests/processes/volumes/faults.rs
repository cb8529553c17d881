//! Nodes that die, stop and lose their quorum, and blocks that move.

use nvme::AnaState;
use testbed::wait_until;

use super::*;

#[test]
fn writes_go_on_through_failovers_and_outlive_every_node() -> Result<()> {
    let mut cluster = three_targets().start()?;
    let (host, data) = (cluster.create_volume("disk", "8MiB")?.host("a"), random_blocks(1, 1536));
    for (victim, part) in data.chunks(512 * BLOCK_BYTES).enumerate() {
        let mut disk = Disk::attach(&host, &cluster.nodes[(victim + 1) % 3])?;
        for (index, block) in part.chunks(BLOCK_BYTES).enumerate() {
            disk.send(request::write((512 * victim + index) as u64, block.to_vec()))?;
            if index == 200 {
                cluster.nodes[victim].kill();
            }
            if index % 64 == 63 {
                (0..64).try_for_each(|_| disk.queue.next_response()?.success().map(drop))?;
            }
        }
        cluster.nodes[victim].start()?;
        verify(&mut cluster)?;
    }
    cluster.kill_all();
    cluster.start_all()?;
    cluster.wait_until_healthy()?;
    Disk::attach(&host, &cluster.nodes[0])?.check(0, &data)
}

/// Sends a write to a stopped node, and a newer one by another path. The first connection stays open, so that
/// only the fence stands in the old write's way.
fn overtake_a_stuck_write(has_written: bool) -> Result<(Cluster, Disk, Disk)> {
    let mut cluster = three_targets().start()?;
    let host = cluster.create_volume("disk", "1MiB")?.host("a");
    let mut stuck = Disk::attach_as_path(&host, &cluster.nodes[0])?;
    let mut other = Disk::attach_as_path(&host, &cluster.nodes[1])?;
    if has_written {
        stuck.take_over(0, &random_blocks(1, 1))?;
        assert_eq!(stuck.controller.ana_state()?, AnaState::Optimized);
        assert_eq!(other.controller.ana_state()?, AnaState::NonOptimized);
    }
    cluster.nodes[0].pause()?;
    stuck.send(request::write(0, random_blocks(2, 1)))?;
    other.take_over(0, &random_blocks(3, 1))?;
    cluster.nodes[0].resume()?;
    Ok((cluster, stuck, other))
}

#[test]
fn a_write_stuck_in_the_writing_path_does_not_land_on_a_newer_one() -> Result<()> {
    let (_cluster, mut stuck, mut other) = overtake_a_stuck_write(true)?;
    assert_eq!(stuck.queue.next_response()?.status, Status::PATH_IN_TRANSITION);
    assert_eq!(stuck.controller.ana_state()?, AnaState::NonOptimized);
    other.check(0, &random_blocks(3, 1))
}

#[test]
fn a_first_write_stuck_in_a_path_does_not_land_on_a_newer_one() -> Result<()> {
    let (_cluster, mut stuck, mut other) = overtake_a_stuck_write(false)?;
    // The node fences, but gets no answer from a host that has given the controller up.
    assert_eq!(stuck.controller.await_event()?, nvme::log_page::ANA);
    assert_eq!(stuck.queue.next_response().unwrap_err().kind(), std::io::ErrorKind::UnexpectedEof);
    other.check(0, &random_blocks(3, 1))?;
    // That costs the live path one more try.
    assert_eq!(other.status_of(request::write(0, random_blocks(4, 1)))?, Status::PATH_IN_TRANSITION);
    other.controller.await_event()?;
    other.controller.request_event()?;
    other.take_over(0, &random_blocks(4, 1))?;
    other.check(0, &random_blocks(4, 1))
}

#[test]
fn a_node_without_a_quorum_reports_a_path_error_until_it_has_one() -> Result<()> {
    let mut cluster = three_targets().start()?;
    let mut disk = Disk::attach(&cluster.create_volume("disk", "1MiB")?.host("a"), &cluster.nodes[0])?;
    disk.write(0, &random_blocks(1, 1))?;
    cluster.nodes[1..].iter_mut().for_each(Node::kill);
    assert_eq!(disk.status_of(request::write(1, random_blocks(2, 1)))?, Status::PATH_INACCESSIBLE);
    assert_eq!(disk.status_of(request::read(0..1))?, Status::PATH_INACCESSIBLE);
    wait_until("an inaccessible path", || Ok(disk.controller.ana_state()? == AnaState::Inaccessible))?;
    cluster.start_all()?;
    wait_until("an accessible path", || Ok(disk.controller.ana_state()? == AnaState::NonOptimized))?;
    disk.check(0, &random_blocks(1, 1))
}

#[test]
fn blocks_and_fences_move_with_the_ring_under_load() -> Result<()> {
    let mut cluster = three_targets().groups(1).start()?;
    let host = cluster.create_volume("disk", "16MiB")?.host("a");
    let mut fenced = Disk::attach(&host, &cluster.nodes[0])?;
    let (mut disk, mut model) = (Disk::attach(&host, &cluster.nodes[1])?, random_blocks(1, 4096));
    disk.write(0, &model)?;
    let mut rng = fastrand::Rng::with_seed(2);
    for args in [&["group", "add"][..], &["group", "remove", "1"]] {
        let mut change = cluster.nodes[0].spawn_cli(args, &cluster.dir().join("change.log"))?;
        while change.exit_status()?.is_none() {
            let (first, data) = (rng.u64(..4000), random_blocks(rng.u64(..), 8));
            model[first as usize * BLOCK_BYTES..][..96 * BLOCK_BYTES].fill(0);
            disk.queue.run(request::write_zeroes(first..first + 96))?;
            model[first as usize * BLOCK_BYTES..][..data.len()].copy_from_slice(&data);
            disk.write(first, &data)?;
        }
        assert!(change.wait_for_exit()?.success());
        disk.check(0, &model)?;
    }
    assert_eq!(fenced.status_of(request::write(0, random_blocks(3, 1)))?, Status::PATH_IN_TRANSITION);
    verify(&mut cluster)
}

#[test]
fn a_dead_hosts_stuck_write_does_not_land_on_another_hosts() -> Result<()> {
    let mut cluster = three_targets().start()?;
    let volume = cluster.create_volume("disk", "1MiB")?;
    let mut dead = Disk::attach(&Host { keep_alive_ms: 1, ..volume.host("a") }, &cluster.nodes[0])?;
    // Its timer ends after the other's, and so tells when that has run out.
    let mut witness = Disk::attach(&Host { keep_alive_ms: 500, ..volume.host("c") }, &cluster.nodes[1])?;
    cluster.nodes[0].pause()?;
    dead.send(request::write(0, random_blocks(1, 1)))?;
    assert_eq!(witness.queue.next_response().unwrap_err().kind(), std::io::ErrorKind::UnexpectedEof);
    let mut standby = Disk::attach(&volume.host("b"), &cluster.nodes[1])?;
    standby.write(0, &random_blocks(2, 1))?;
    cluster.nodes[0].resume()?;
    assert!(dead.queue.next_response().is_err());
    cluster.wait_until_healthy()?;
    standby.check(0, &random_blocks(2, 1))
}

#[test]
fn a_node_that_missed_a_resize_never_tells_the_old_size() -> Result<()> {
    let mut cluster = three_targets().start()?;
    let host = cluster.create_volume("disk", "1MiB")?.host("a");
    cluster.nodes[2].kill();
    cluster.cli(&["volume", "resize", "disk", "2MiB"])?.success()?;
    cluster.kill_all();
    cluster.nodes[2].start()?;
    let (_, response) = host.connect(cluster.nodes[2].ports.nvme(), u16::MAX, 0)?;
    assert_eq!(response.status, Status::CONTROLLER_BUSY);
    cluster.nodes[0].start()?;
    assert_eq!(Disk::attach(&host, &cluster.nodes[2])?.controller.volume_blocks()?, 512);
    Ok(())
}
