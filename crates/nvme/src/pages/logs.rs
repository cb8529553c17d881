//! Log pages. A host may ask for more than a page holds, and gets zeros for the rest.

use volume::{Catalog, Path, PathNumber, Volume};

use super::{ANA_GROUP, AnaState, FIRMWARE};
use crate::command::Connect;
use crate::fields::Fields;
use crate::{NAMESPACE, QUEUE_ENTRIES, Status, Transport};

/// Of the discovery log's header, and of each entry.
const RECORD_BYTES: usize = 1024;

pub fn window(page: &[u8], offset: u64, bytes: usize) -> Result<Vec<u8>, Status> {
    let rest =
        usize::try_from(offset).ok().and_then(|offset| page.get(offset..)).ok_or(Status::INVALID_FIELD)?;
    let mut window = rest[..rest.len().min(bytes)].to_vec();
    window.resize(bytes, 0);
    Ok(window)
}

pub fn errors() -> Vec<u8> {
    vec![0; 64]
}

pub fn health() -> Vec<u8> {
    let mut page = vec![0; 512];
    page[3] = 100; // Available Spare
    page
}

pub fn firmware() -> Vec<u8> {
    let mut page = vec![0; 512];
    page[0] = 1; // AFI
    page.set_text(8, 8, FIRMWARE); // FRS1
    page
}

pub fn changed_namespaces(has_changed: bool) -> Vec<u8> {
    let mut page = vec![0; 4096];
    page.set_u32(0, if has_changed { NAMESPACE } else { 0 });
    page
}

pub fn ana(state: AnaState, changes: u64, lists_namespaces: bool) -> Vec<u8> {
    let mut page = vec![0; 52];
    page.set_u64(0, changes);
    page.set_u16(8, 1); // the number of groups
    page.set_u32(16, ANA_GROUP);
    page.set_u64(24, changes + 1);
    page[32] = state as u8;
    if lists_namespaces {
        page.set_u32(20, 1);
        page.set_u32(48, NAMESPACE);
    }
    page
}

/// Lists every volume at every path. That can be large, so only the records in the window are made.
pub fn discovery(catalog: &Catalog, offset: u64, bytes: usize) -> Result<Vec<u8>, Status> {
    let ways: Vec<_> = [Transport::Tcp, Transport::Rdma]
        .into_iter()
        .flat_map(|transport| catalog.paths.iter().map(move |(number, path)| (*number, path, transport)))
        .filter(|&(_, path, transport)| transport == Transport::Tcp || path.rdma)
        .collect();
    let entries = catalog.volumes.len() * ways.len();
    let record = |index: usize| match index.checked_sub(1) {
        None => discovery_header(catalog.version, entries),
        Some(entry) => {
            let (number, path, transport) = ways[entry % ways.len()];
            discovery_entry(&catalog.volumes[entry / ways.len()].1, number, path, transport)
        }
    };
    let first = usize::try_from(offset / RECORD_BYTES as u64).map_err(|_| Status::INVALID_FIELD)?;
    let records: Vec<u8> = (first..=entries).take(bytes / RECORD_BYTES + 2).flat_map(record).collect();
    window(&records, offset % RECORD_BYTES as u64, bytes)
}

fn discovery_header(generation: u64, entries: usize) -> [u8; RECORD_BYTES] {
    let mut header = [0; RECORD_BYTES];
    header.set_u64(0, generation); // GENCTR
    header.set_u64(8, entries as u64); // NUMREC
    header
}

fn discovery_entry(
    volume: &Volume,
    number: PathNumber,
    path: &Path,
    transport: Transport,
) -> [u8; RECORD_BYTES] {
    let (mut entry, is_rdma) = ([0; RECORD_BYTES], transport == Transport::Rdma);
    entry[0] = if is_rdma { 1 } else { 3 }; // TRTYPE
    entry[1] = if path.host.contains(':') { 2 } else { 1 }; // ADRFAM
    entry[2] = 2; // SUBTYPE: it has namespaces
    entry.set_u16(4, u16::from_be_bytes([is_rdma.into(), number])); // PORTID
    entry.set_u16(6, Connect::ANY_CONTROLLER); // CNTLID
    entry.set_u16(8, QUEUE_ENTRIES as u16); // ASQSZ
    entry.set_text(32, 32, &path.port.to_string()); // TRSVCID
    entry.set(256, volume.nqn()); // SUBNQN
    entry.set_text(512, 256, &path.host); // TRADDR
    if is_rdma {
        entry.set(768, [1, 1, 1]); // TSAS: reliable connections, any provider, RDMA_CM
    }
    entry
}
