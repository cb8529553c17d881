//! Real messages and log batches, from a simulated cluster.

use std::sync::LazyLock;

use protocol::{Change, Request};
use sim::{Shape, Sim, Tuning, simulate};
use volume::{BLOCK_BYTES, Io, Writer};

use crate::keyspace::SAMPLES;

const COMMANDS: &str = "MSET a 1 b 2 c 3 d 4, WATCH a b, MULTI, INCR a, INCR b, EXEC, WATCH c, UNWATCH, MGET a b c d, \
    BLPOP queue 0.05, PUBLISH news hello, KEYS *, SCAN 0, DBSIZE, RL.PIN, RL.SYNC, CLIENT LIST, \
    EVAL return(redis.call('INCR','c')) 1 a, ACL SETUSER ann on >secret ~app:* &news +@read -keys, FLUSHDB";

/// All that the nodes sent, wrote and answered, shortest first. Each parser picks what is its own.
pub static RECORDING: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let mut recording = simulate(1, Tuning::default(), async |sim: Sim| {
        sim.world().recording = Some(Vec::new());
        keep_busy(&sim).await;
        sim.world().recording.take().unwrap()
    });
    recording.sort_by_key(Vec::len);
    recording
});

async fn keep_busy(sim: &Sim) {
    sim.found(Shape { voters: 3, routers: 1, observers: 0, groups: 2, replicas: 3 }).await;
    let (mut client, mut listener) = (sim.connect(3), sim.connect(1));
    listener.call("SUBSCRIBE news").await;
    for command in COMMANDS.split(", ").chain(SAMPLES.iter().flatten().map(String::as_str)) {
        client.call(command).await;
    }
    // It gets snapshots and the feed, compressed.
    sim.world().add_observer(1, 0..3);
    let (volume, writer) = (sim.create_volume().await, Writer { host: [1; 16], token: 1 });
    let write = Io::Write { writer, first_block: 0, data: vec![1; BLOCK_BYTES].into() };
    for io in [Io::Claim(writer), write, Io::Read(0..1), Io::Erase { writer, ranges: vec![0..1, 5..9] }] {
        sim.block_io(3, volume, io).await.unwrap();
    }
    sim.change(3, Change::AddGroup { nodes: None, points: None }).await.unwrap();
    sim.until_settled().await;
    sim.request(3, Request::Verify).await.unwrap();
}
