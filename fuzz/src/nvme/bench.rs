//! A target, with the sockets and the cluster around it played by steps.

use bytes::Bytes;
use nvme::auth::Parties;
use nvme::{Action, Status, Target, Transport};
use volume::{BLOCK_BYTES, Catalog, Io, IoError, MAX_TRANSFER_BYTES, Path, Secret, Volume, VolumeKey};

use super::link::Link;
use super::{LINKS, step};

pub const HOST: &str = "host";
const FIRST_BLOCKS: u64 = 256;
const SECRET: Secret = Secret([7; 32]);

pub const OPEN: u64 = 1;
pub const GUARDED: u64 = 2;

pub fn volume(id: u64) -> Volume {
    let secret = (id == GUARDED).then_some(SECRET);
    Volume { id, name: "v".into(), uuid: [id as u8; 16], blocks: FIRST_BLOCKS, secret }
}

pub struct Bench {
    target: Target,
    catalog: Catalog,
    links: [Option<Link>; LINKS],
    /// By link, the status of each response, and `None` for a termination.
    heard: [Vec<Option<Status>>; LINKS],
    cuts_bytes: bool,
    now_ms: u64,
    volume_blocks: u64,
    proofs: usize,
}

impl Bench {
    pub fn new(cuts_bytes: bool) -> Self {
        let volumes = [OPEN, GUARDED].map(|id| (VolumeKey { id, created: 1 }, volume(id))).into();
        let paths = vec![(0, Path { host: "node".into(), port: 4420, rdma: true })];
        let catalog = Catalog { version: 1, own_number: Some(0), volumes, paths };
        let (mut target, links, heard): (Target, _, _) = Default::default();
        target.set_catalog(catalog.clone());
        target.trust_catalog_if(|_| true);
        Self { target, catalog, links, heard, cuts_bytes, now_ms: 0, volume_blocks: FIRST_BLOCKS, proofs: 0 }
    }

    pub fn take(&mut self, step: &[u8]) {
        let Some((&first, body)) = step.split_first() else { return };
        let (link, number) = (usize::from(first) % LINKS, body.first().copied().unwrap_or(0));
        match first / LINKS as u8 % step::KINDS {
            step::SEND => self.send(link, |link| link.complete(body)),
            step::SEND_AS_IS => self.send(link, |_| body.to_vec()),
            step::PROVE => {
                self.proofs += 1;
                let subsystem = &volume(GUARDED).nqn();
                self.send(link, |link| link.proof(&Parties { secret: &SECRET, host: HOST, subsystem }));
            }
            step::FINISH_IO => self.finish_io(number),
            step::WAIT => {
                self.now_ms += u64::from(number) * 1000;
                self.target.advance(self.now_ms, || body.len() < 2);
                self.target.trust_catalog_if(|_| body.len() < 2);
            }
            step::GROW_VOLUMES => {
                self.volume_blocks += 1;
                self.catalog.volumes.iter_mut().for_each(|(_, volume)| volume.blocks = self.volume_blocks);
                self.publish_catalog();
            }
            step::DELETE_VOLUME => {
                self.catalog.volumes.pop();
                self.publish_catalog();
            }
            step::HANG_UP.. => self.links[link].iter().for_each(|link| self.target.close(link.queue)),
        }
        self.deliver();
    }

    /// Once every connection has closed, the target must hold nothing for them.
    pub fn finish(mut self) -> [Vec<Option<Status>>; LINKS] {
        self.links.iter().flatten().for_each(|link| self.target.close(link.queue));
        self.deliver();
        self.finish_io(0);
        assert!(self.target.next_action().is_none() && self.links.iter().all(Option::is_none));
        assert!(self.target.take_attachments().is_none_or(|attached| attached.is_empty()));
        self.heard
    }

    fn send(&mut self, link: usize, bytes: impl FnOnce(&Link) -> Vec<u8>) {
        let link =
            self.links[link].get_or_insert_with(|| Link::new(self.target.open(Transport::Tcp).unwrap()));
        link.send(&bytes(link), self.cuts_bytes, &mut self.target);
    }

    fn publish_catalog(&mut self) {
        self.catalog.version += 1;
        self.target.set_catalog(self.catalog.clone());
    }

    fn finish_io(&mut self, outcome: u8) {
        let errors = [IoError::Unavailable, IoError::Fenced, IoError::DiskFull, IoError::Deleted];
        let error = usize::from(outcome).checked_sub(1).and_then(|at| errors.get(at).copied());
        for (tag, key, io) in self.target.take_io().collect::<Vec<_>>() {
            // An admin queue and an I/O queue must each have authenticated.
            assert!(key.id == OPEN || self.proofs >= 2, "I/O without the volume's secret");
            let data = self.carry_out(io);
            self.target.complete(tag, error.map_or(Ok(data), Err));
        }
    }

    fn carry_out(&self, io: Io) -> Vec<Bytes> {
        let check_transfer = |first_block: u64, bytes: usize| {
            assert!((1..=MAX_TRANSFER_BYTES).contains(&bytes) && bytes.is_multiple_of(BLOCK_BYTES));
            assert!(first_block + (bytes / BLOCK_BYTES) as u64 <= self.volume_blocks);
        };
        match io {
            Io::Read(blocks) => {
                check_transfer(blocks.start, (blocks.end - blocks.start) as usize * BLOCK_BYTES);
                return blocks.map(|_| Bytes::from_static(&[0; BLOCK_BYTES])).collect();
            }
            Io::Write { first_block, data, .. } => check_transfer(first_block, data.len()),
            Io::Erase { ranges, .. } => {
                assert!(
                    ranges
                        .iter()
                        .all(|blocks| blocks.start <= blocks.end && blocks.end <= self.volume_blocks)
                );
            }
            Io::Claim(_) => {}
        }
        Vec::new()
    }

    fn deliver(&mut self) {
        let mut closed = Vec::new();
        while let Some(action) = self.target.next_action() {
            match action {
                Action::Respond { queue, completion, data } => {
                    let link = self.links.iter_mut().flatten().find(|link| link.queue == queue);
                    link.into_iter().for_each(|link| link.respond(completion, data.clone()));
                }
                Action::Close(queue) => closed.push(queue),
            }
        }
        for (link, heard) in self.links.iter_mut().zip(&mut self.heard) {
            heard.extend(link.iter_mut().flat_map(Link::receive));
            link.take_if(|link| closed.contains(&link.queue));
        }
    }
}
