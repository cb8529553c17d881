//! `ringleader dev`.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use testbed::{Client, Ports, Process, retry, wait_until};

use crate::support::*;

struct Dev {
    dir: TempDir,
    ports: Vec<Ports>,
}

impl Dev {
    fn new(nodes: u16) -> Result<Self> {
        Ok(Self { dir: tempfile::tempdir()?, ports: Ports::reserve_consecutive(nodes)? })
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = testbed::command(BINARY);
        command.arg("dev").args(args).current_dir(&self.dir);
        command
    }

    /// Returns once it says that it is ready, with what it said.
    fn start(&self, args: &[&str]) -> Result<(Process, String)> {
        let log = self.dir.path().join("output");
        fs::write(&log, "")?;
        let process = Process::spawn(&mut self.command(args), &log)?;
        let output = retry("dev to be ready", || {
            let output = fs::read_to_string(&log)?;
            anyhow::ensure!(output.contains("Ctrl-C"), "{output}");
            Ok(output)
        })?;
        Ok((process, output))
    }

    fn port(&self) -> String {
        self.ports[0].client().port().to_string()
    }

    fn client(&self, node: usize) -> Result<Client> {
        Client::connect(self.ports[node].client())
    }

    fn is_down(&self) -> bool {
        self.ports.iter().all(|ports| Client::connect(ports.http()).is_err())
    }
}

#[test]
fn a_second_run_finds_its_data_and_its_shape() -> Result<()> {
    let dev = Dev::new(3)?;
    let (mut process, output) = dev.start(&["--port", &dev.port(), "--groups", "2"])?;
    assert!(output.contains(&format!("redis://{}", dev.ports[2].client())), "{output}");
    dev.client(2)?.set("greeting", "hello")?;
    assert!(process.terminate()?.success());
    assert!(dev.is_down());

    assert_refused(&testbed::run(&mut dev.command(&["--nodes", "5"]))?, &["--nodes 3 --groups 2"]);
    let (process, _) = dev.start(&[])?;
    assert_eq!(dev.client(1)?.get("greeting")?.as_deref(), Some("hello"));
    drop(process);
    wait_until("the nodes to follow a killed dev", || Ok(dev.is_down()))
}

#[test]
fn the_death_of_one_node_leaves_the_others_serving() -> Result<()> {
    let dev = Dev::new(3)?;
    let (mut process, output) = dev.start(&["--port", &dev.port()])?;
    let first_node = output.split_whitespace().skip_while(|&word| word != "pid").nth(1).context("no pid")?;
    kill_process(Pid::from_raw(first_node.parse()?).context("pid 0")?, Signal::KILL)?;
    wait_until("the report", || {
        Ok(fs::read_to_string(dev.dir.path().join("output"))?.contains("n1 has ended"))
    })?;
    dev.client(1)?.set("greeting", "hello")?;
    assert!(process.terminate()?.success());
    Ok(())
}

#[test]
fn one_or_two_nodes_keep_one_replica() -> Result<()> {
    for nodes in [1, 2] {
        let dev = Dev::new(nodes)?;
        let (mut process, _) = dev.start(&["--port", &dev.port(), "--nodes", &nodes.to_string()])?;
        dev.client(usize::from(nodes) - 1)?.set("greeting", "hello")?;
        assert!(process.terminate()?.success());
    }
    Ok(())
}

#[test]
fn a_port_in_use_is_refused_before_anything_starts() -> Result<()> {
    let dev = Dev::new(3)?;
    let _squatter = TcpListener::bind(dev.ports[1].peer())?;
    assert_refused(&testbed::run(&mut dev.command(&["--port", &dev.port()]))?, &["already in use", "--port"]);
    assert!(files(dev.dir.path())?.is_empty());
    Ok(())
}

#[test]
fn observers_run_at_home_and_at_far_sites() -> Result<()> {
    let dev = Dev::new(4)?;
    for (site, phrase) in
        [("us", "such as"), ("us:1h", "round trip"), ("us:1ms:0", "observers"), ("default:1ms", "name")]
    {
        assert_refused(&testbed::run(&mut dev.command(&["--port", &dev.port(), "--site", site]))?, &[phrase]);
    }
    let (mut process, output) =
        dev.start(&["--port", &dev.port(), "--nodes", "1", "--observers", "1", "--site", "us:40ms:2"])?;
    assert_eq!(output.matches("observer in us, 40ms away").count(), 2, "{output}");
    dev.client(3)?.set("greeting", "hello")?;
    assert!(process.terminate()?.success());

    assert_refused(
        &testbed::run(&mut dev.command(&["--site", "eu:5ms"]))?,
        &["--observers 1 --site us:40ms:2"],
    );
    let (mut process, _) = dev.start(&[])?;
    assert_eq!(dev.client(2)?.get("greeting")?.as_deref(), Some("hello"));
    assert!(process.terminate()?.success());
    Ok(())
}
