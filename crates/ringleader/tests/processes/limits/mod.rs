//! What a container or a service manager does to a process: limits, signals, and an output that nobody reads.

mod files;
mod overload;
mod permissions;
mod signals;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use rustix::process::{Gid, Pid, Resource, Rlimit, Uid, geteuid, prlimit};
use testbed::{Node, Process};

use crate::support::*;

const MIB: usize = 1 << 20;

/// Runs a line of shell, in which `$0` is `path` and `$1` is `argument`.
fn shell(line: &str, path: &Path, argument: &str) -> Result<()> {
    testbed::run(Command::new("sh").args(["-ec", line]).arg(path).arg(argument))?.success().map(drop)
}

/// Makes the node's process run a line of shell before `serve`.
fn run_under(node: &mut Node, setup: &str) -> Result<()> {
    let binary = if node.binary.ends_with("ringleader") { node.binary.clone() } else { BINARY.into() };
    let script =
        format!("#!/bin/sh -e\nif [ $1 = serve ]; then {setup}; fi\nexec '{}' \"$@\"", binary.display());
    node.binary = node.dir.with_extension("sh");
    // A file that this process has had open for writing may still be so in a fork, and then can't be run.
    shell(r#"printf %s "$1" > "$0"; chmod +x "$0""#, &node.binary, &script)
}

fn pid_of(process: &Process) -> Result<Pid> {
    Pid::from_raw(process.id().try_into()?).context("pid 0")
}

/// Runs `test` with a binary that it can reach, as a user other than root, who is exempt from some limits.
fn as_ordinary_user(test: impl FnOnce(PathBuf) -> Result<()> + Send) -> Result<()> {
    const NOBODY: u32 = 65_534;
    if !geteuid().is_root() {
        return test(BINARY.into());
    }
    let dir = tempfile::tempdir()?;
    shell(r#"cp "$1" "$0/ringleader"; chmod -R a+rX "$0""#, dir.path(), BINARY)?;
    let as_nobody = || {
        let (user, group) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
        rustix::thread::set_thread_res_gid(group, group, group)?;
        rustix::thread::set_thread_res_uid(user, user, user)?;
        test(dir.path().join("ringleader"))
    };
    thread::scope(|scope| scope.spawn(as_nobody).join().expect("the test panicked"))
}

#[test]
fn a_limit_that_would_end_the_node_later_is_refused_before_any_data_is_touched() -> Result<()> {
    let mut cluster = one_node().build()?;
    let node = &mut cluster.nodes[0];
    for (setup, phrases) in [
        ("ulimit -n 200", ["open files are limited to 200", "ulimit -n"]),
        ("ulimit -t 3600", ["limited to 3600 s", "ulimit -t"]),
        ("ulimit -f 40000", ["needs 512.0 MiB", "ulimit -f"]),
        ("ulimit -s 1024", ["limited to 1.0 MiB", "ulimit -s"]),
        ("ulimit -v 300000", ["a node needs 128 MiB", "ulimit -v"]),
        ("ulimit -d 300000", ["a node needs 128 MiB", "ulimit -d"]),
        ("ulimit -v 720896; export RINGLEADER_MEMORY=1GiB", ["--memory 1.0 GiB does not fit", "256.0 MiB"]),
        ("export RINGLEADER_MEMORY=1000TiB", ["does not fit", "set it to at most"]),
    ] {
        run_under(node, setup)?;
        check_start_fails(node, &phrases)?;
        assert!(!node.dir.exists(), "{setup}");
    }
    Ok(())
}

#[test]
fn soft_limits_are_raised_and_neither_home_nor_tmp_is_needed() -> Result<()> {
    const NESTS: &str = "local function f() return (string.gsub('a', 'a', f)) end return f()";
    let mut cluster = one_node().build()?;
    let limits = "ulimit -Sn 30; ulimit -Ss 256; ulimit -Sf 100; ulimit -St 1";
    run_under(&mut cluster.nodes[0], &format!("{limits}; unset HOME; export TMPDIR=/nowhere; cd /proc"))?;
    cluster.start_all()?;
    cluster.init()?;
    assert_error(&cluster.nodes[0].client()?.call(&["EVAL", NESTS, "0"])?, "ERR");
    write_keys(&cluster.nodes[0], 1..=3)
}

#[test]
fn a_node_that_can_start_no_more_threads_still_does_all_its_work() -> Result<()> {
    as_ordinary_user(|binary| {
        let mut cluster = testbed::Cluster::builder(binary).nodes(1).start()?;
        let none = Rlimit { current: Some(0), maximum: Some(0) };
        prlimit(Some(pid_of(cluster.nodes[0].process()?)?), Resource::Nproc, none)?;
        write_keys(&cluster.nodes[0], 1..=3)?;
        let file = cluster.dir().join("backup");
        cluster.cli(&["backup", file.to_str().context("not UTF-8")?])?.success()?;
        cluster.cli(&["verify"])?.success()?;

        let node = &mut cluster.nodes[0];
        ensure!(node.stop()?.success());
        // Shells differ in the letter.
        run_under(node, "ulimit -u 4 2>/dev/null || ulimit -p 4")?;
        check_start_fails(node, &["thread", "pids.max"])
    })
}
