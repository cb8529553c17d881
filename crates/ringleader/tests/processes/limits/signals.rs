//! Signals, and a log that is not read.

use std::io::{BufRead, BufReader, pipe};
use std::process::Stdio;

use rustix::process::{Signal, kill_process};
use testbed::{Client, Ports, retry, wait_until};

use super::*;

#[test]
fn only_sigterm_and_sigint_stop_a_node() -> Result<()> {
    let mut cluster = one_node().start()?;
    let node = &mut cluster.nodes[0];
    let pid = pid_of(node.process()?)?;
    for signal in [Signal::PIPE, Signal::XFSZ, Signal::XCPU, Signal::USR1, Signal::USR2, Signal::HUP] {
        kill_process(pid, signal)?;
        write_keys(node, 1..=1)?;
    }
    ["SIGUSR1", "SIGUSR2", "SIGHUP"]
        .iter()
        .try_for_each(|name| wait_for_log(node, &format!("ignored {name}")))?;
    kill_process(pid, Signal::INT)?;
    assert!(node.process()?.wait_for_exit()?.success() && node.log().contains("has stopped"));
    Ok(())
}

#[test]
fn sighup_is_survived_before_the_configuration_is_read() -> Result<()> {
    let mut cluster = one_node().build()?;
    let config = cluster.dir().join("node.toml");
    rustix::fs::mkfifoat(rustix::fs::CWD, &config, rustix::fs::Mode::RWXU)?;
    let node = &mut cluster.nodes[0];
    node.args.push(format!("--config={}", config.display()));
    node.spawn()?;
    // This returns once the node has opened the other end, where it then waits.
    let writer = fs::File::options().write(true).open(&config)?;
    kill_process(pid_of(node.process()?)?, Signal::HUP)?;
    drop(writer);
    node.wait_until_listening()?;
    wait_for_log(node, "ignored SIGHUP")
}

#[test]
fn dev_and_its_nodes_survive_sighup_without_their_terminal() -> Result<()> {
    let (dir, ports) = (tempfile::tempdir()?, Ports::reserve_consecutive(1)?);
    let (log, port) = (dir.path().join("log"), ports[0].client().port().to_string());
    let mut dev = testbed::command("sh");
    dev.args(["-c", r#"exec "$0" dev --nodes 1 --port $1 > /dev/full"#, BINARY, &port]).current_dir(&dir);
    let mut dev = Process::spawn(&mut dev, &log)?;
    let write = || Client::connect(ports[0].client())?.set("greeting", "hello");
    retry("dev to serve", write)?;
    let info = Client::connect(ports[0].client())?.call(&["INFO", "server"])?;
    let info = String::from_utf8_lossy(info.as_bytes().context("no INFO")?);
    let node = info.lines().find_map(|line| line.strip_prefix("process_id:")).context("no pid")?.parse()?;
    for pid in [pid_of(&dev)?, Pid::from_raw(node).context("pid 0")?] {
        kill_process(pid, Signal::HUP)?;
    }
    wait_until("both to log it", || Ok(fs::read_to_string(&log)?.matches("ignored SIGHUP").count() == 2))?;
    write()?;
    assert!(dev.terminate()?.success());
    Ok(())
}

/// Ends the process however the test does.
struct Child(std::process::Child);

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn a_log_that_is_not_read_or_is_closed_neither_stalls_nor_stops_a_node() -> Result<()> {
    let (dir, ports, (reader, mut writer)) = (tempfile::tempdir()?, Ports::reserve()?, pipe()?);
    rustix::io::ioctl_fionbio(&writer, true)?;
    while std::io::Write::write(&mut writer, &[b'\n'; 4096]).is_ok() {}
    rustix::io::ioctl_fionbio(&writer, false)?;
    let start = || {
        let mut serve = testbed::command(BINARY);
        serve.args(["serve", "--listen", &ports.client().to_string(), "--dir"]).arg(dir.path());
        let node = Child(serve.stdin(Stdio::null()).stderr(writer.try_clone()?).spawn()?);
        retry("the node", || Client::connect(ports.client()))?.call(&["PING"])?;
        anyhow::Ok(node)
    };
    let stop = |mut node: Child| {
        kill_process(Pid::from_child(&node.0), Signal::TERM)?;
        ensure!(retry("the exit", || node.0.try_wait()?.context("it still runs"))?.success());
        Ok(())
    };
    stop(start()?)?;

    let node = start()?;
    assert!(BufReader::new(reader).lines().map_while(Result::ok).any(|line| line.contains("is up")));
    kill_process(Pid::from_child(&node.0), Signal::HUP)?;
    Client::connect(ports.client())?.call(&["PING"])?;
    stop(node)
}
