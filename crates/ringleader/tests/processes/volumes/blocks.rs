//! What reads, writes and deallocations do.

use std::io::ErrorKind;
use std::ops::Range;

use nvme::tcp::pdu::Format;
use testbed::wait_until;

use super::*;

fn bytes_of(blocks: &Range<u64>) -> Range<usize> {
    blocks.start as usize * BLOCK_BYTES..blocks.end as usize * BLOCK_BYTES
}

#[test]
fn random_commands_match_a_model_and_other_hosts_see_them() -> Result<()> {
    // More than one round of the 256 columns.
    const BLOCKS: u64 = 10_240;
    let mut cluster = three_targets().start()?;
    let volume = cluster.create_volume("disk", "40MiB")?;
    let format = Format { header_digest: true, data_digest: true, alignment: 3 };
    let mut disks = [
        Disk::attach(&Host { format, ..volume.host("a") }, &cluster.nodes[0])?,
        Disk::attach(&volume.host("b"), &cluster.nodes[1])?,
    ];
    let (mut model, mut rng) = (zeros(BLOCKS as usize), fastrand::Rng::with_seed(8));
    for step in 0..600 {
        let (kind, disk) = (rng.u8(..40), &mut disks[rng.usize(..2)]);
        let mut pick = |most: u64| {
            let count = rng.u64(1..=most);
            let first = rng.u64(..=BLOCKS - count);
            first..first + count
        };
        let erased = match kind {
            0 => vec![pick(BLOCKS)],
            1..4 => vec![pick(300), pick(40), pick(3)],
            4..6 => vec![pick(100)],
            _ => Vec::new(),
        };
        erased.iter().for_each(|blocks| model[bytes_of(blocks)].fill(0));
        let blocks = pick(TRANSFER_BLOCKS);
        match kind {
            0..4 => drop(disk.queue.run(request::deallocate(&erased))?),
            4..6 => drop(disk.queue.run(request::write_zeroes(erased[0].clone()))?),
            6..30 => {
                let mut data = random_blocks(step, blocks.clone().count());
                data[..BLOCK_BYTES * usize::from(kind == 6)].fill(0);
                model[bytes_of(&blocks)].copy_from_slice(&data);
                disk.write(blocks.start, &data)?;
            }
            _ => disk.check(blocks.start, &model[bytes_of(&blocks)])?,
        }
    }
    assert!(model.iter().any(|&byte| byte != 0));
    Disk::attach(&volume.host("c"), &cluster.nodes[2])?.check(0, &model)?;
    verify(&mut cluster)
}

#[test]
fn full_queues_of_racing_hosts_tear_no_block() -> Result<()> {
    let mut cluster = three_targets().start()?;
    let volume = cluster.create_volume("disk", "1MiB")?;
    let mut disks = Vec::new();
    for (index, node) in cluster.nodes.iter().enumerate() {
        disks.push(Disk::attach(&volume.host(&index.to_string()), node)?);
    }
    for round in 0..nvme::QUEUE_ENTRIES / 2 {
        for (index, disk) in disks.iter_mut().enumerate() {
            disk.send(request::write(30, vec![(3 * round + index) as u8; 4 * BLOCK_BYTES]))?;
            disk.send(request::read(30..34))?;
        }
    }
    for disk in &mut disks {
        for _ in 0..nvme::QUEUE_ENTRIES {
            let data = disk.queue.next_response()?.success()?.data;
            assert!(data.chunks(BLOCK_BYTES).all(|block| block.iter().all(|&byte| byte == block[0])));
        }
    }
    Ok(())
}

#[test]
fn redis_commands_neither_see_nor_flush_blocks() -> Result<()> {
    let mut cluster = one_target()?;
    let (volume, data) = (cluster.create_volume("disk", "1MiB")?, random_blocks(1, 256));
    let (mut disk, mut client) =
        (Disk::attach(&volume.host("a"), &cluster.nodes[0])?, cluster.nodes[0].client()?);
    disk.write(0, &data)?;
    assert_eq!(client.call(&["DBSIZE"])?.as_integer(), Some(0));
    assert_eq!(client.call(&["KEYS", "*"])?.as_elements(), Some(&[][..]));
    assert_error(&client.call(&["SELECT", "16"])?, "ERR");
    assert_eq!(client.call(&["FLUSHALL"])?, ok());
    disk.check(0, &data)
}

#[test]
fn the_space_of_deallocated_blocks_and_of_deleted_volumes_comes_back() -> Result<()> {
    const MIB: u64 = 1 << 20;
    let mut cluster = one_node().with_nvme().args(&["--memory", "32MiB"]).start()?;
    let dir = cluster.nodes[0].dir.clone();
    let table_bytes = || {
        let tables =
            files(&dir)?.into_iter().filter(|path| path.extension().is_some_and(|end| end == "table"));
        anyhow::Ok(tables.filter_map(|path| Some(path.metadata().ok()?.len())).sum::<u64>())
    };
    let volume = cluster.create_volume("disk", "4TiB")?;
    let mut disk = Disk::attach(&volume.host("a"), &cluster.nodes[0])?;
    for is_deleted in [false, true] {
        disk.write(0, &random_blocks(1, 8192))?;
        wait_until("the blocks to be in tables", || Ok(table_bytes()? > 24 * MIB))?;
        if is_deleted {
            disk.controller.admin.send_raw(&[0xff; 8])?;
            wait_until_detached(&mut cluster, "disk")?;
            cluster.cli(&["volume", "delete", "disk", "--yes"])?.success()?;
        } else {
            disk.queue.run(request::deallocate(std::slice::from_ref(&(0..1 << 30))))?;
        }
        wait_until("the space to come back", || Ok(table_bytes()? < MIB))?;
    }
    Ok(())
}

#[test]
fn queues_on_several_workers_see_each_others_writes_and_end_with_their_controller() -> Result<()> {
    let mut cluster = one_node().with_nvme().groups(2).args(&["--workers=3"]).start()?;
    let host = cluster.create_volume("disk", "16MiB")?.host("host");
    let mut disk = Disk::attach(&host, &cluster.nodes[0])?;
    let mut others = (0..5).map(|_| disk.controller.io_queue()).collect::<Result<Vec<_>, _>>()?;
    for round in 0..12 {
        let data = random_bytes(round, 2 * TRANSFER_BLOCKS as usize * BLOCK_BYTES);
        disk.write(round, &data)?;
        others.rotate_left(1);
        std::mem::swap(&mut disk.queue, &mut others[0]);
        disk.check(round, &data)?;
    }
    drop(disk);
    assert!(
        others
            .iter_mut()
            .all(|queue| queue.next_response().is_err_and(|error| error.kind() != ErrorKind::WouldBlock))
    );
    Ok(())
}
