//! Requests at their limits: what each costs the other clients, and the nodes' memory.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Instant;

use anyhow::{Result, ensure};
use resp::{MAX_ARGUMENTS, Protocol, Writer};
use testbed::Process;

use super::bystanders::Harm;
use super::spill::DEFAULT_MEMORY;
use crate::bench::Bench;
use crate::bench::stores::worst_node;
use crate::bench::table::{Table, mebibytes, ratio};

const MOST_WORDS: usize = MAX_ARGUMENTS - 2;
const MIB: usize = 1 << 20;

/// Requests, as they go over the wire.
#[derive(Default)]
struct Requests {
    bytes: Vec<u8>,
    count: usize,
}

impl Requests {
    /// One command: `head`, and then what `word` makes of each number below `words`.
    fn with(mut self, head: &str, words: usize, word: impl Fn(usize) -> Vec<u8>) -> Self {
        let mut out = Writer::new(&mut self.bytes, Protocol::Resp2);
        out.array(head.split(' ').count() + words);
        head.split(' ').for_each(|word| out.bulk(word));
        (0..words).for_each(|number| out.bulk(word(number)));
        self.count += 1;
        self
    }

    fn then(self, command: &str) -> Self {
        self.with(command, 0, name)
    }

    /// Returns the first line of the last reply, and the size of all.
    fn run(&self, addr: SocketAddr) -> Result<(String, usize)> {
        let mut stream = TcpStream::connect(addr)?;
        stream.write_all(&self.bytes)?;
        let (mut input, mut first_line, mut line, mut bytes) =
            (BufReader::new(stream), String::new(), String::new(), 0);
        for _ in 0..self.count {
            let mut missing = 1;
            first_line.clear();
            while missing > 0 {
                line.clear();
                ensure!(input.read_line(&mut line)? > 0, "the server closed the connection");
                match (&line[..1], line[1..].trim_end().parse::<u64>()) {
                    ("*", Ok(elements)) => missing += elements,
                    ("$", Ok(length)) => {
                        bytes += std::io::copy(&mut input.by_ref().take(length + 2), &mut std::io::sink())?
                            as usize
                    }
                    _ => {}
                }
                (missing, bytes) = (missing - 1, bytes + line.len());
                if first_line.is_empty() {
                    first_line.push_str(line.trim_end());
                }
            }
        }
        Ok((first_line, bytes))
    }
}

fn name(number: usize) -> Vec<u8> {
    format!("key:{number:012}").into_bytes()
}

fn noise(bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    fastrand::fill(&mut noise);
    noise
}

fn one(head: &str, words: usize) -> Requests {
    Requests::default().with(head, words, name)
}

fn list_of(mebibytes: usize) -> Requests {
    (0..mebibytes)
        .fold(Requests::default(), |requests, _| requests.with("RPUSH list", 16, |_| noise(MIB / 16)))
}

fn many_keys() -> Requests {
    (0..MOST_WORDS).step_by(1000).fold(Requests::default(), |requests, first| {
        requests.with("MSET", 2000, |word| name(first + word / 2))
    })
}

fn large_multi() -> Requests {
    let set = |requests: Requests, key| requests.with(&format!("SET key:{key}"), 1, |_| noise(MIB));
    (0..250).fold(one("MULTI", 0), set).then("EXEC")
}

/// A name, what prepares it, and what is measured.
type Case = (&'static str, fn() -> Requests, fn() -> Requests);

const CASES: [Case; 13] = [
    ("DEL of 4 million missing keys", Requests::default, || one("DEL", MOST_WORDS)),
    ("MGET of 4 million missing keys", Requests::default, || one("MGET", MOST_WORDS)),
    ("EXISTS of 4 million stored keys", many_keys, || one("EXISTS", MOST_WORDS)),
    ("DEL of 4 million stored keys", many_keys, || one("DEL", MOST_WORDS)),
    ("MSET of 2 million keys", Requests::default, || one("MSET", MOST_WORDS)),
    ("SADD of 4 million members", Requests::default, || one("SADD set", MOST_WORDS)),
    ("HSET of 2 million fields", Requests::default, || one("HSET hash", MOST_WORDS)),
    ("RPUSH of 4 million elements", Requests::default, || one("RPUSH list", MOST_WORDS)),
    ("SET of 128 MiB", Requests::default, || Requests::default().with("SET key", 1, |_| noise(128 * MIB))),
    ("MULTI of 250 MiB", Requests::default, large_multi),
    ("COPY of 300 MiB", || list_of(300), || one("COPY list copy", 0)),
    ("LRANGE of 300 MiB", || list_of(300), || one("LRANGE list 0 -1", 0)),
    ("LRANGE of 600 MiB", || list_of(600), || one("LRANGE list 0 -1", 0)),
];

pub fn bulk(bench: &Bench) -> Result<Table> {
    let memory = bench.options.memory.unwrap_or(DEFAULT_MEMORY);
    let columns =
        ["Request", "Reply", "Time", "Request and reply", "Peak beyond --memory", "Against their size"];
    let mut table = Table::new(
        format!("Requests at their limits, with {memory}"),
        &[&columns[..], &Harm::COLUMNS].concat(),
    );
    for (name, prepare, measured) in CASES.into_iter().filter(|(name, ..)| bench.options.chooses(name)) {
        let mut cluster = bench.ringleader(Some(memory)).start()?;
        let leader = cluster.leader()?;
        let (addr, requests) = (cluster.nodes[leader].ports.client(), measured());
        prepare().run(addr)?;
        let (harm, (time, (reply, reply_bytes))) = Harm::of(&mut cluster, || {
            let start = Instant::now();
            requests.run(addr).map(|replies| (start.elapsed(), replies))
        })?;
        let excess = worst_node(&mut cluster, Process::peak_resident_bytes)?.saturating_sub(memory.as_u64());
        let bytes = requests.bytes.len() + reply_bytes;
        let cells = [
            name.into(),
            format!("`{reply:.24}`"),
            format!("{time:.1?}"),
            mebibytes(bytes as u64),
            mebibytes(excess),
            ratio(Some(excess as f64).filter(|_| bytes > MIB), bytes as f64),
        ];
        let row: Vec<_> = cells.into_iter().chain(harm.cells()).collect();
        eprintln!("{}", row.join(", "));
        table.row(row);
    }
    Ok(table)
}
