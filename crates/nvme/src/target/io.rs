//! The commands of I/O queues.

use std::ops::Range;

use bytes::Bytes;
use volume::{BLOCK_BYTES, Io};

use super::claim::Change;
use super::controller::Controller;
use super::outputs::{Errand, Outputs, Reply, Slot};
use crate::command::{Command, RANGE_BYTES, io, parse_ranges};
use crate::{NAMESPACE, Status};

const ALL_NAMESPACES: u32 = u32::MAX;

enum Work {
    Nothing,
    Read(Range<u64>),
    Change(Change),
}

impl Controller {
    pub fn execute_io(
        &mut self,
        slot: Slot,
        command: &Command,
        data: Bytes,
        out: &mut Outputs,
    ) -> Result<Option<Reply>, Status> {
        let volume_blocks = self.volume.as_ref().map_or(0, |(_, volume)| volume.blocks);
        match work_of(command, data, volume_blocks)? {
            _ if self.is_cut_off => return Err(Status::PATH_INACCESSIBLE),
            Work::Nothing => return Ok(Some(Reply::DONE)),
            Work::Read(blocks) => self.start(Errand::Command(slot, None), Io::Read(blocks), out),
            Work::Change(change) => self.write(slot, change, out),
        }
        Ok(None)
    }
}

fn work_of(command: &Command, data: Bytes, volume_blocks: u64) -> Result<Work, Status> {
    let within = |(first, count): (u64, u64)| {
        let end = first.checked_add(count).filter(|&end| end <= volume_blocks);
        end.map(|end| first..end).ok_or(Status::BLOCK_OUT_OF_RANGE)
    };
    let count = usize::from(command.dword(12) as u16) + 1;
    let blocks = || within((command.qword(10), count as u64));
    let transferred = || command.expect_buffer(count * BLOCK_BYTES).and_then(|()| blocks());
    let work = match command.opcode() {
        // Every completed write is durable already.
        io::FLUSH if command.namespace() == ALL_NAMESPACES => return Ok(Work::Nothing),
        io::FLUSH => Ok(Work::Nothing),
        io::READ => transferred().map(Work::Read),
        io::WRITE => {
            transferred().map(|blocks| Work::Change(Change::Write { first_block: blocks.start, data }))
        }
        io::WRITE_ZEROES => blocks().map(|blocks| Work::Change(Change::Erase(vec![blocks]))),
        // Its other attributes are hints.
        io::DATASET_MANAGEMENT if command.dword(11) & io::DEALLOCATE == 0 => Ok(Work::Nothing),
        io::DATASET_MANAGEMENT => {
            // Linux may send more room than it has ranges for.
            let listed = data.get(..(usize::from(command.dword(10) as u8) + 1) * RANGE_BYTES);
            let ranges = parse_ranges(listed.ok_or(Status::INVALID_DATA_LENGTH)?).map(within);
            ranges.collect::<Result<_, _>>().map(|ranges| Work::Change(Change::Erase(ranges)))
        }
        _ => return Err(Status::INVALID_OPCODE),
    };
    if command.namespace() == NAMESPACE { work } else { Err(Status::INVALID_NAMESPACE) }
}
