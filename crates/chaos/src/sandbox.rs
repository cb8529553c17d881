//! Runs a scenario as the first process of new process, mount and network namespaces.
//!
//! However it ends, the kernel then removes its nodes, mounts and links. The host's are never touched.

use std::path::Path;
use std::process::{self, Command, Stdio};
use std::{io, panic, thread};

use anyhow::{Context, Result, ensure};

/// Starts this program again, in a sandbox. Returns whether it passed.
pub fn run(arguments: &[String], binary: &Path, logs: &Path) -> Result<bool> {
    let mut unshare = Command::new("unshare");
    unshare.args(["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "--"]);
    unshare
        .arg(std::env::current_exe()?)
        .args(arguments)
        .arg("--binary")
        .arg(binary)
        .arg("--sandboxed")
        .arg(logs);
    let mut child = unshare.stdin(Stdio::piped()).spawn().context("cannot run unshare")?;
    let _lifeline = child.stdin.take();
    Ok(child.wait()?.success())
}

/// Call first thing inside.
pub fn furnish() -> Result<()> {
    ensure!(process::id() == 1, "this is no sandbox");
    // The first process of a namespace ignores Ctrl-C, so it ends with the one outside instead.
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(1)
    });
    // A failed check in any task or thread ends the run.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::exit(1)
    }));
    // `libfaketime` leaves files there when a node is killed.
    tool("mount", "-t tmpfs tmpfs /dev/shm")?;
    // For the names of the nodes' namespaces, and the mount points of their disks.
    tool("mount", "-t tmpfs tmpfs /run")
}

/// `arguments` are words with spaces between them.
pub fn tool(program: &str, arguments: &str) -> Result<()> {
    let output = testbed::run(Command::new(program).args(arguments.split(' ')))?;
    output.success().map(drop).with_context(|| format!("{program} {arguments}"))
}
