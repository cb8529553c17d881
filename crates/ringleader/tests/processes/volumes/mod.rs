//! Block volumes, through our own NVMe/TCP host. `tests/nvme_lab` has the tests with that of Linux.

mod backup;
mod bad_input;
mod blocks;
mod faults;
mod lifecycle;

use anyhow::Result;
use nvme::Status;
use nvme::command::Command;
use nvme::host::{Controller, Data, Host, Queue, request};
use testbed::{Builder, Cluster, Node, retry};
use volume::BLOCK_BYTES;

use crate::support::*;

/// The most blocks of one command.
const TRANSFER_BLOCKS: u64 = 32;

fn three_targets() -> Builder {
    three_nodes().with_nvme().groups(2)
}

fn one_target() -> Result<Cluster> {
    one_node().with_nvme().start()
}

/// A controller with one I/O queue.
struct Disk {
    controller: Controller,
    queue: Queue,
}

impl Disk {
    /// As a host with one path, which may write at once.
    fn attach(host: &Host, node: &Node) -> Result<Self> {
        let mut controller = retry("a controller", || Ok(host.attach(node.ports.nvme())?))?;
        Ok(Self { queue: controller.io_queue()?, controller })
    }

    /// As a host that chooses among paths, and so has to [`Self::take_over`].
    fn attach_as_path(host: &Host, node: &Node) -> Result<Self> {
        let mut controller = host.attach(node.ports.nvme())?;
        controller.ana_state()?;
        controller.request_event()?;
        Ok(Self { queue: controller.io_queue()?, controller })
    }

    /// Writes through a path that the host has not been writing through.
    fn take_over(&mut self, first_block: u64, data: &[u8]) -> Result<()> {
        self.send(request::write(first_block, data.to_vec()))?;
        assert_eq!(self.controller.await_event()?, nvme::log_page::ANA);
        self.controller.request_event()?;
        self.queue.next_response()?.success()?;
        Ok(())
    }

    fn send(&mut self, (command, data): (Command, Data)) -> Result<()> {
        self.queue.submit(command, data);
        Ok(self.queue.flush()?)
    }

    fn status_of(&mut self, (command, data): (Command, Data)) -> Result<Status> {
        Ok(self.queue.call(command, data)?.status)
    }

    fn write(&mut self, first_block: u64, data: &[u8]) -> Result<()> {
        let parts = data.chunks(TRANSFER_BLOCKS as usize * BLOCK_BYTES);
        for (block, part) in (first_block..).step_by(TRANSFER_BLOCKS as usize).zip(parts) {
            self.queue.run(request::write(block, part.to_vec()))?;
        }
        Ok(())
    }

    /// Fails at the first block that differs, without printing the data.
    #[track_caller]
    fn check(&mut self, first_block: u64, expected: &[u8]) -> Result<()> {
        let parts = expected.chunks(TRANSFER_BLOCKS as usize * BLOCK_BYTES);
        for (block, part) in (first_block..).step_by(TRANSFER_BLOCKS as usize).zip(parts) {
            let found = self.queue.run(request::read(block..block + (part.len() / BLOCK_BYTES) as u64))?;
            assert!(found == part, "the blocks from {block} on differ");
        }
        Ok(())
    }
}

fn random_blocks(seed: u64, count: usize) -> Vec<u8> {
    random_bytes(seed, count * BLOCK_BYTES)
}

fn zeros(count: usize) -> Vec<u8> {
    vec![0; count * BLOCK_BYTES]
}

fn wait_until_detached(cluster: &mut Cluster, name: &str) -> Result<()> {
    testbed::wait_until("the controllers to end", || Ok(cluster.volume(name)?.controllers == 0))
}
