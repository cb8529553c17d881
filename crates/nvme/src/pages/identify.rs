//! What a controller says of itself and of its namespace.

use volume::{BLOCK_BYTES, MAX_TRANSFER_BYTES, Volume};

use super::{ANA_GROUP, Event, FIRMWARE, VERSION};
use crate::command::{COMMAND_BYTES, COMPLETION_BYTES};
use crate::fields::Fields;
use crate::{DISCOVERY_NQN, NAMESPACE, QUEUE_ENTRIES, Transport};

pub const BYTES: usize = 4096;

/// The unit of size limits.
const PAGE_BYTES: usize = 4096;

/// Without a volume, it is the discovery controller.
pub fn controller(id: u16, transport: Transport, volume: Option<&Volume>) -> Vec<u8> {
    let mut page = vec![0; BYTES];
    page.set_text(64, 8, FIRMWARE); // FR
    page[77] = (MAX_TRANSFER_BYTES / PAGE_BYTES).ilog2() as u8; // MDTS
    page.set_u16(78, id); // CNTLID
    page.set_u32(80, VERSION); // VER
    page.set_u32(96, 1 | 1 << 6); // CTRATT: long host ids; any command keeps it alive
    page[261] = 1 << 2; // LPA: log pages take offsets
    page.set_u16(320, 10); // KAS, in 100 ms
    page.set_u16(514, QUEUE_ENTRIES as u16); // MAXCMD
    let descriptors = if transport == Transport::Rdma { 1 << 2 } else { 1 << 21 };
    page.set_u32(536, 1 | 1 << 20 | descriptors); // SGLS: offsets, and keyed or transport descriptors
    match volume {
        Some(volume) => describe_io_controller(&mut page, transport, volume),
        None => {
            page.set_text(4, 20, "discovery"); // SN
            page.set_text(24, 40, "Ringleader"); // MN
            page.set_u32(92, Event::DiscoveryChanged.bit()); // OAES
            page[111] = 2; // CNTRLTYPE
            page.set(768, DISCOVERY_NQN); // SUBNQN
        }
    }
    page
}

/// VWC stays 0: every write is durable when it completes, so hosts need not flush.
fn describe_io_controller(page: &mut [u8], transport: Transport, volume: &Volume) {
    page.set_text(4, 20, &volume.serial_number()); // SN
    page.set_text(24, 40, &format!("Ringleader {}", volume.name)); // MN
    page[76] = 0b1011; // CMIC: many ports, many controllers, ANA
    page.set_u32(92, Event::Resized.bit() | Event::PathChanged.bit()); // OAES
    page[111] = 1; // CNTRLTYPE
    page[260] = 0b11; // FRMW: one slot, read-only
    page[342] = 10; // ANATT, in seconds
    page[343] = 0b0100_0111; // ANACAP: the three states, and a group that never changes
    page.set_u32(344, ANA_GROUP); // ANAGRPMAX
    page.set_u32(348, 1); // NANAGRPID
    page.set(512, [0x66, 0x44]); // SQES, CQES
    page.set_u32(516, NAMESPACE); // NN
    page.set_u16(520, 1 << 2 | 1 << 3); // ONCS: Dataset Management, Write Zeroes
    page.set_u32(540, 1); // MNAN
    page.set(768, volume.nqn()); // SUBNQN
    page.set_u32(1792, ((COMMAND_BYTES + transport.capsule_data_bytes()) / 16) as u32); // IOCCSZ
    page.set_u32(1796, (COMPLETION_BYTES / 16) as u32); // IORCSZ
    page[1803] = 1; // MSDBD
}

/// Without this, Linux zeroes no more with one command than it could write.
pub fn command_set_limits() -> Vec<u8> {
    let mut page = vec![0; BYTES];
    page[1] = 16; // WZSL: as many blocks as the command can name
    page
}

pub fn namespace(volume: &Volume) -> Vec<u8> {
    let mut page = vec![0; BYTES];
    for offset in [0, 8, 16] {
        page.set_u64(offset, volume.blocks); // NSZE, NCAP, NUSE
    }
    page[30] = 1; // NMIC: shared
    page[33] = 0b1001; // DLFEAT: deallocated blocks read as zeros, and Write Zeroes deallocates
    page.set_u32(92, ANA_GROUP); // ANAGRPID
    page[130] = BLOCK_BYTES.ilog2() as u8; // LBADS of the one format
    page
}

pub fn namespaces_after(id: u32) -> Vec<u8> {
    let mut page = vec![0; BYTES];
    page.set_u32(0, if id < NAMESPACE { NAMESPACE } else { 0 });
    page
}

pub fn namespace_ids(volume: &Volume) -> Vec<u8> {
    const UUID: u8 = 3;
    let mut page = vec![0; BYTES];
    page.set(0, [UUID, volume.uuid.len() as u8]);
    page.set(4, volume.uuid);
    page
}
