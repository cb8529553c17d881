//! Block I/O, as an NVMe target hands it to its node, and a host that changes paths.

use fastrand::Rng;
use protocol::{Request, VolumeChange};
use volume::{BLOCK_BYTES, Io, IoError, IoResult, Volume, VolumeKey, Writer};

use crate::{MachineId, Sim};

/// Few, so that a late write has a newer one to land on.
const PLACES: usize = 4;
/// Each write covers two blocks, which lie in different stripes and so perhaps in different groups.
const WRITE_BLOCKS: u64 = 2;
const STRIPE_BLOCKS: u64 = 32;
/// Far shorter than a node's own patience, so that the host leaves many writes behind.
const WRITE_PATIENCE_MS: u64 = 100;
const CLAIM_PATIENCE_MS: u64 = 5_000;

impl Sim {
    /// Waits until every running node serves it.
    pub async fn create_volume(&self) -> VolumeKey {
        let id = self.rng().u64(..);
        let volume = Volume { id, name: "disk".into(), uuid: [1; 16], blocks: 1 << 20, secret: None };
        let create = Request::ChangeVolumes(VolumeChange::Create(volume));
        self.request(0, create).await.expect("a settled cluster creates a volume");
        self.until_settled().await;
        self.world().catalog(0).expect("it has settled").volumes[0].0
    }

    /// Starts at once, and goes on if the future is dropped. A node that is down or dies counts as unavailable.
    pub fn block_io(
        &self,
        machine: MachineId,
        volume: VolumeKey,
        io: Io,
    ) -> impl Future<Output = IoResult> + use<> {
        let serves = self.world().catalog(machine).is_some_and(|catalog| !catalog.volumes.is_empty());
        let result = serves.then(|| self.world().start_io(machine, volume, io));
        async move { result.ok_or(IoError::Unavailable)?.await.unwrap_or(Err(IoError::Unavailable)) }
    }
}

/// Like Linux, it sends an unanswered write again by another path, and then goes on to newer ones.
pub(crate) struct Host {
    sim: Sim,
    rng: Rng,
    volume: VolumeKey,
    path: Option<(MachineId, Writer)>,
    /// The number of the last completed write at each place.
    written: [u64; PLACES],
}

pub(crate) async fn write_until(sim: Sim, volume: VolumeKey, end_ms: u64) -> Host {
    let mut host = Host { rng: sim.rng(), sim, volume, path: None, written: [0; PLACES] };
    let mut number = 0;
    while host.sim.now_ms() < end_ms {
        number += 1;
        let (place, other_place) = (host.rng.usize(..PLACES), host.rng.usize(..PLACES));
        let mut patience_ms = WRITE_PATIENCE_MS;
        while host.try_write(place, number, patience_ms).await.is_none() {
            // On the slowest disks no write is as quick as the first try wants.
            patience_ms = CLAIM_PATIENCE_MS.min(2 * patience_ms);
            host.sim.sleep_between_ms(1..=50).await;
        }
        host.written[place] = number;
        host.sim.sleep_between_ms(0..=40).await;
        // A read may fail, but must not be wrong.
        _ = host.sim.within(WRITE_PATIENCE_MS, host.check(other_place)).await;
    }
    host
}

impl Host {
    pub async fn check_all(&self) {
        for place in 0..PLACES {
            self.sim.eventually(async || self.check(place).await.map_err(|error| format!("{error:?}"))).await;
        }
    }

    /// A failure gives the path up.
    async fn try_write(&mut self, place: usize, number: u64, patience_ms: u64) -> Option<()> {
        let (machine, writer) = match self.path.take() {
            Some(path) => path,
            None => self.claim().await?,
        };
        let write = Io::Write { writer, first_block: first_block(place), data: data_of(number).into() };
        self.sim.within(patience_ms, self.sim.block_io(machine, self.volume, write)).await?.ok()?;
        self.path = Some((machine, writer));
        Some(())
    }

    async fn claim(&mut self) -> Option<(MachineId, Writer)> {
        let (machine, writer) = (self.sim.any_machine(), Writer { host: [1; 16], token: self.rng.u64(..) });
        self.sim.world().note(format_args!("host > n{machine}: claims {}", writer.token));
        let claim = self.sim.block_io(machine, self.volume, Io::Claim(writer));
        self.sim.within(CLAIM_PATIENCE_MS, claim).await?.ok()?;
        Some((machine, writer))
    }

    async fn check(&self, place: usize) -> Result<(), IoError> {
        let read = Io::Read(first_block(place)..first_block(place) + WRITE_BLOCKS);
        let found = self.sim.block_io(self.sim.any_machine(), self.volume, read).await?.concat();
        let (number, starts) = (self.written[place], [&found[..8], &found[BLOCK_BYTES..][..8]]);
        assert!(found == data_of(number), "after write {number}, the blocks start with {starts:?}");
        Ok(())
    }
}

fn first_block(place: usize) -> u64 {
    (place as u64 + 1) * STRIPE_BLOCKS - 1
}

fn data_of(number: u64) -> Vec<u8> {
    number.to_be_bytes().repeat(WRITE_BLOCKS as usize * BLOCK_BYTES / 8)
}
