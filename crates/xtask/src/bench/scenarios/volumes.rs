//! A volume over NVMe/TCP, beside keys of the same size on the client port, and beside the disk itself.

use std::io::{BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use nvme::host::{Controller, Queue, request};
use testbed::{Cluster, Process};

use crate::bench::Bench;
use crate::bench::load::key_name;
use crate::bench::stores::worst_node;
use crate::bench::table::{Table, count, mebibytes, ratio};

const BLOCK_BYTES: usize = 4096;
const DEPTHS: [usize; 2] = [1, 32];
/// So that a batch's values differ, and do not compress.
const NOISE_BYTES: usize = 8 << 20;

#[derive(Clone, Copy)]
struct Pattern {
    bytes: usize,
    is_random: bool,
}

const PATTERNS: [Pattern; 2] =
    [Pattern { bytes: 4 << 10, is_random: true }, Pattern { bytes: 128 << 10, is_random: false }];

#[derive(Clone, Copy)]
struct Work {
    pattern: Pattern,
    depth: usize,
    writes: bool,
}

/// One connection, on which numbered items of one size are written and read.
trait Link {
    fn write(&mut self, item: u64, value: Bytes) -> Result<()>;
    fn read(&mut self, item: u64) -> Result<()>;
    /// Sends what is queued, and checks the answers.
    fn finish(&mut self, count: usize, writes: bool) -> Result<()>;
}

struct Blocks {
    _controller: Controller,
    queue: Queue,
    item_blocks: u64,
}

impl Link for Blocks {
    fn write(&mut self, item: u64, value: Bytes) -> Result<()> {
        let (command, data) = request::write(item * self.item_blocks, value);
        self.queue.submit(command, data);
        Ok(())
    }

    fn read(&mut self, item: u64) -> Result<()> {
        let (command, data) = request::read(item * self.item_blocks..(item + 1) * self.item_blocks);
        self.queue.submit(command, data);
        Ok(())
    }

    fn finish(&mut self, count: usize, writes: bool) -> Result<()> {
        for _ in 0..count {
            let data = self.queue.next_response()?.success()?.data;
            let is_written = data.len() == self.item_blocks as usize * BLOCK_BYTES && data[..16] != [0; 16];
            ensure!(writes || is_written, "a read returned blocks that were not written");
        }
        Ok(())
    }
}

struct Keys {
    socket: BufReader<TcpStream>,
    requests: Vec<u8>,
    /// Room for a reply to `GET`, and what that starts with.
    reply: Vec<u8>,
    value_head: String,
}

impl Link for Keys {
    fn write(&mut self, item: u64, value: Bytes) -> Result<()> {
        let parts = [
            b"*3\r\n$3\r\nSET\r\n$16\r\n",
            &key_name(item)[..],
            b"\r\n",
            self.value_head.as_bytes(),
            &value,
            b"\r\n",
        ];
        Ok(parts.iter().try_for_each(|part| self.requests.write_all(part))?)
    }

    fn read(&mut self, item: u64) -> Result<()> {
        let parts = [b"*2\r\n$3\r\nGET\r\n$16\r\n", &key_name(item)[..], b"\r\n"];
        Ok(parts.iter().try_for_each(|part| self.requests.write_all(part))?)
    }

    fn finish(&mut self, count: usize, writes: bool) -> Result<()> {
        self.socket.get_ref().write_all(&self.requests)?;
        self.requests.clear();
        let (head, bytes) = if writes { ("+OK\r\n", 5) } else { (&*self.value_head, self.reply.len()) };
        for _ in 0..count {
            self.socket.read_exact(&mut self.reply[..bytes])?;
            ensure!(
                self.reply.starts_with(head.as_bytes()),
                "unexpected reply: {}",
                self.reply[..5].escape_ascii()
            );
        }
        Ok(())
    }
}

fn attach_volume(cluster: &mut Cluster, item_bytes: usize, items: u64) -> Result<Box<dyn Link>> {
    let host = cluster.create_volume("bench", &(items * item_bytes as u64).to_string())?.host("bench");
    let leader = cluster.leader()?;
    let mut controller = host.attach(cluster.nodes[leader].ports.nvme())?;
    let (queue, item_blocks) = (controller.io_queue()?, (item_bytes / BLOCK_BYTES) as u64);
    Ok(Box::new(Blocks { _controller: controller, queue, item_blocks }))
}

fn connect_for_keys(cluster: &mut Cluster, item_bytes: usize, _items: u64) -> Result<Box<dyn Link>> {
    let leader = cluster.leader()?;
    let socket = TcpStream::connect(cluster.nodes[leader].ports.client())?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(testbed::PATIENCE))?;
    let value_head = format!("${item_bytes}\r\n");
    let reply = vec![0; value_head.len() + item_bytes + 2];
    Ok(Box::new(Keys {
        socket: BufReader::with_capacity(256 << 10, socket),
        requests: Vec::new(),
        reply,
        value_head,
    }))
}

struct Figure {
    per_second: f64,
    /// What one node wrote to its disk, for each byte that the load wrote.
    amplification: f64,
}

pub fn volumes(bench: &Bench) -> Result<Table> {
    let title = format!("A volume of {} over NVMe/TCP", mebibytes(bench.options.volume_size.as_u64()));
    let columns = [
        "I/O",
        "Depth",
        "Volume, IOPS",
        "GET or SET, ops/s",
        "Volume against keys",
        "fio, IOPS",
        "Write amplification",
    ];
    let mut table = Table::new(title, &columns);
    for pattern in PATTERNS {
        let works = [false, true].map(|writes| DEPTHS.map(|depth| Work { pattern, depth, writes })).concat();
        let (volume, keys) =
            (measure(bench, &works, attach_volume)?, measure(bench, &works, connect_for_keys)?);
        for ((work, volume), keys) in works.into_iter().zip(volume).zip(keys) {
            let order = if pattern.is_random { "random" } else { "sequential" };
            table.row([
                format!("{} KiB {order} {}", pattern.bytes >> 10, if work.writes { "write" } else { "read" }),
                work.depth.to_string(),
                count(volume.per_second),
                count(keys.per_second),
                ratio(Some(volume.per_second), keys.per_second),
                count(fio(bench, work)?),
                if work.writes {
                    format!("{:.1}x (keys {:.1}x)", volume.amplification, keys.amplification)
                } else {
                    String::new()
                },
            ]);
        }
    }
    Ok(table)
}

/// Runs the works, which share a pattern, on a new cluster in which every item is written.
fn measure(
    bench: &Bench,
    works: &[Work],
    open: fn(&mut Cluster, usize, u64) -> Result<Box<dyn Link>>,
) -> Result<Vec<Figure>> {
    let Pattern { bytes, is_random } = works[0].pattern;
    let items = (bench.options.volume_size.as_u64() / bytes as u64).max(1);
    let mut cluster = bench.ringleader(bench.options.memory).with_nvme().start()?;
    let mut link = open(&mut cluster, bytes, items)?;
    eprintln!("writing {items} items of {bytes} bytes");
    run(&mut *link, Work { depth: 32, writes: true, ..works[0] }, Duration::MAX, 0..items)?;
    let mut rng = fastrand::Rng::with_seed(1);
    let mut measure = |&work: &Work| {
        let order = (0..).map(|turn| if is_random { rng.u64(..items) } else { turn % items });
        let mut disk_bytes = || worst_node(&mut cluster, Process::written_bytes);
        let before = disk_bytes()?;
        let (done, elapsed) = run(&mut *link, work, bench.options.duration_or(10), order)?;
        let amplification = (disk_bytes()? - before) as f64 / (done * bytes) as f64;
        Ok(Figure { per_second: done as f64 / elapsed.as_secs_f64(), amplification })
    };
    works.iter().map(&mut measure).collect()
}

/// Sends batches of `depth` until the items or the time are used up. Returns how many were done, and in what time.
fn run(
    link: &mut dyn Link,
    work: Work,
    duration: Duration,
    items: impl Iterator<Item = u64>,
) -> Result<(usize, Duration)> {
    let (mut noise, mut rng) = (vec![0; NOISE_BYTES], fastrand::Rng::with_seed(2));
    rng.fill(&mut noise);
    let (noise, mut items) = (Bytes::from(noise), items.peekable());
    let (mut done, start) = (0, Instant::now());
    while items.peek().is_some() && start.elapsed() < duration {
        let mut count = 0;
        for item in items.by_ref().take(work.depth) {
            let offset = rng.usize(..NOISE_BYTES - work.pattern.bytes);
            if work.writes {
                link.write(item, noise.slice(offset..offset + work.pattern.bytes))?
            } else {
                link.read(item)?
            }
            count += 1;
        }
        link.finish(count, work.writes)?;
        done += count;
    }
    Ok((done, start.elapsed()))
}

/// The same I/O on a file beside the nodes' data, past the page cache, with each write durable.
fn fio(bench: &Bench, Work { pattern, depth, writes }: Work) -> Result<f64> {
    let (dir, direction) = (tempfile::tempdir_in(&bench.dir)?, if writes { "write" } else { "read" });
    let mut fio = Command::new("fio");
    fio.current_dir(&dir).args([
        "--name=disk",
        "--ioengine=libaio",
        "--direct=1",
        "--sync=dsync",
        "--overwrite=1",
    ]);
    fio.args(["--time_based", "--output-format=json"]).args([
        format!("--rw={}{direction}", if pattern.is_random { "rand" } else { "" }),
        format!("--bs={}", pattern.bytes),
        format!("--iodepth={depth}"),
        format!("--size={}", bench.options.volume_size.as_u64()),
        format!("--runtime={}", bench.options.duration_or(10).as_secs()),
    ]);
    let output = fio.output().context("cannot run fio: install it")?;
    ensure!(output.status.success(), "fio failed: {}", String::from_utf8_lossy(&output.stderr));
    let report: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    report["jobs"][0][direction]["iops"].as_f64().context("fio reported no rate")
}
