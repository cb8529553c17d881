//! `cargo xtask clients`: real Redis Cluster clients, with their default settings, outlive the nodes they began with.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};

use anyhow::{Context, Result, ensure};
use testbed::{Cluster, Node, PATIENCE, retry};

use crate::differential::build_with_assertions;
use crate::jobs::{ClusterClient, Jobs};

/// Enough to fall into every group.
const KEYS: usize = 20;

#[derive(clap::Args)]
pub struct Options {
    /// Run this ringleader instead of building one
    #[arg(long)]
    binary: Option<PathBuf>,
    /// Test only this client
    #[arg(long)]
    client: Option<ClusterClient>,
}

#[derive(Clone, Copy, Debug)]
enum Loss {
    Kill,
    StopAfterSetLeader,
}

pub fn run(options: Options) -> Result<()> {
    let jobs = Jobs::install()?.with_ruby()?;
    let binary = options.binary.map_or_else(build_with_assertions, Ok)?;
    let kinds = options.client.as_ref().map_or(clap::ValueEnum::value_variants(), std::slice::from_ref);
    for groups in [1, 3] {
        for loss in [Loss::Kill, Loss::StopAfterSetLeader] {
            let mut cluster = Cluster::builder(&binary).groups(groups).start()?;
            outlive(&mut cluster, loss, kinds, &jobs)
                .with_context(|| format!("{groups} groups, {loss:?}\n{}", cluster.log_tails()))?;
            println!("{kinds:?} went on after {loss:?}, with {groups} groups.");
        }
    }
    Ok(())
}

/// Each node is lost in turn, and comes back before the next. The leader of group 1 is the first.
fn outlive(cluster: &mut Cluster, loss: Loss, kinds: &[ClusterClient], jobs: &Jobs) -> Result<()> {
    let first = cluster.leader()?;
    let order = [first, (first + 1) % 3, (first + 2) % 3];
    let seeds = order.map(|index| cluster.nodes[index].ports.client().to_string());
    let start = |&kind: &ClusterClient| {
        // That one is told of no replicas, and so depends on its seeds.
        let seeds = if kind == ClusterClient::Ioredis5 { &seeds[..] } else { &seeds[..1] };
        Program::start(kind, jobs.cluster_client(kind).args(seeds))
    };
    let mut programs: Vec<_> = kinds.iter().map(start).collect::<Result<_>>()?;
    programs.iter_mut().try_for_each(|program| program.write_and_read("before"))?;
    for lost in order {
        let heir = (lost + 1) % 3;
        match loss {
            Loss::Kill => cluster.nodes[lost].kill(),
            Loss::StopAfterSetLeader => {
                for group in cluster.status()?.groups {
                    let request = ["group", "set-leader", &group.id.to_string(), &cluster.nodes[heir].name];
                    cluster.nodes[heir].cli(&request)?.success()?;
                }
                cluster.nodes[lost].stop()?;
            }
        }
        programs.iter_mut().try_for_each(|program| program.write_and_read(&format!("without-{lost}")))?;
        check_reads_are_linearizable(&cluster.nodes[heir])?;
        cluster.nodes[lost].start()?;
        cluster.wait_until_healthy()?;
    }
    Ok(())
}

/// A stale read is rare, but the connection that could give one is there to be seen.
fn check_reads_are_linearizable(node: &Node) -> Result<()> {
    let list = node.client()?.call(&["CLIENT", "LIST"])?;
    let lines = str::from_utf8(list.as_bytes().context("no list")?)?.lines();
    let readers: Vec<_> = lines.filter(|line| line.contains(" cmd=get ")).collect();
    ensure!(!readers.is_empty() && readers.iter().all(|line| line.contains(" flags=N ")), "{readers:#?}");
    Ok(())
}

/// It answers each line with one.
struct Program {
    kind: ClusterClient,
    child: Child,
    answers: Receiver<String>,
}

impl Program {
    fn start(kind: ClusterClient, command: &mut Command) -> Result<Self> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (lines, (sender, answers)) =
            (BufReader::new(child.stdout.take().expect("it is piped")).lines(), mpsc::channel());
        std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Ok(Self { kind, child, answers })
    }

    fn write_and_read(&mut self, value: &str) -> Result<()> {
        let kind = self.kind;
        for key in (0..KEYS).map(|number| format!("{kind:?}:{number}")) {
            self.call(&format!("SET {key} {value}"))?;
            let read = self.call(&format!("GET {key}"))?;
            ensure!(read == value, "{key} is {read:?} after it was set to {value:?}");
        }
        Ok(())
    }

    /// Tries again after an error, as an application would, with the same client.
    fn call(&mut self, request: &str) -> Result<String> {
        retry(request, || {
            writeln!(self.child.stdin.as_mut().expect("it is piped"), "{request}")?;
            let answer = self.answers.recv_timeout(PATIENCE)?;
            ensure!(!answer.starts_with("ERROR"), answer);
            Ok(answer)
        })
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
