//! Runs a whole cluster as child processes.

mod layout;
mod sites;

use std::env;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use anyhow::{Result, bail};
use api::bodies::Init;
use clap::{Args, value_parser};
use process::secrets::PASSWORD;
use process::{logging, signals, terminal, threads};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, ChildStdin, Command};
use tokio::runtime::Builder;
use tokio::sync::Notify;
use tokio::task::{JoinSet, spawn_blocking};
use wan::Wan;

use crate::config::with_variable;
use crate::data_dir;
use crate::serve::ports;
use layout::Layout;
use sites::FarSite;

const MAX_NODES: u16 = 64;

/// The `RINGLEADER_*` variables that make sense for every node at once. The nodes see no others.
const SHARED_VARIABLES: [&str; 12] = [
    "PASSWORD",
    "PASSWORD_FILE",
    "CLUSTER_KEY",
    "CLUSTER_KEY_FILE",
    "MEMORY",
    "WORKERS",
    "MAX_CLIENTS",
    "ELECTION_TIMEOUT",
    "REPLACE_AFTER",
    "READS",
    "MAX_STALENESS",
    "LOG",
];

#[derive(Args)]
#[command(mut_args = with_variable)]
pub struct DevFlags {
    /// How many voters to run [default: 3]
    #[arg(long, value_parser = value_parser!(u16).range(1..=i64::from(MAX_NODES)))]
    nodes: Option<u16>,
    /// How many Raft groups share the keys at first [default: 1]
    #[arg(long, value_parser = value_parser!(u16).range(1..))]
    groups: Option<u16>,
    /// How many observers to run at the voters' site [default: 0]
    #[arg(long)]
    observers: Option<u16>,
    /// Adds a far site, with its round trip to the voters and its observers, such as us:200ms:2
    #[arg(long = "site", value_name = "NAME:RTT[:OBSERVERS]", value_delimiter = ',')]
    sites: Option<Vec<FarSite>>,
    /// The first node's client port. The others follow it [default: 6379, or as last time]
    #[arg(long, value_parser = value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// The first node's port for NVMe over Fabrics, such as 4420. The others follow it [default: none]
    #[arg(long, value_parser = value_parser!(u16).range(1..=i64::from(u16::MAX - MAX_NODES)))]
    nvme_port: Option<u16>,
    /// Where the nodes keep their data
    #[arg(long, default_value = "ringleader-data")]
    dir: PathBuf,
}

/// Takes the nodes' HTTP addresses and their password. Creates the cluster if no node is in one, and waits until
/// every node serves.
pub type BringUp = fn(&[SocketAddr], Option<String>, Init) -> Result<()>;

pub fn dev(flags: DevFlags, bring_up: BringUp) -> Result<()> {
    let stored = Layout::load(&flags.dir)?;
    let layout = &Layout::choose(&flags, stored.as_ref())?;
    // Checked here too, or the nodes that can start would join whoever has the other ports.
    layout.addresses().flatten().try_for_each(|address| ports::bind(address, "--port").map(drop))?;
    let _lock = data_dir::lock(&flags.dir)?;
    if stored.as_ref() != Some(layout) {
        layout.store(&flags.dir)?;
    }
    let placed = layout.members().zip(layout.addresses()).map(|((_, site), [.., peer])| (site, peer));
    let wan = Wan::start(&placed.collect::<Vec<_>>())?;
    let runtime = threads::runtime(Builder::new_current_thread().enable_all(), 1)?;
    let stop = Arc::new(Notify::new());
    let on_signal = stop.clone();
    signals::on_stop(move || on_signal.notify_one());
    let outcome = runtime.block_on(async {
        let mut nodes = Nodes::start(layout, &wan, &flags)?;
        let outcome = tokio::select! {
            biased;
            () = stop.notified() => Ok(()),
            outcome = supervise(&mut nodes, layout, &flags.dir, bring_up) => outcome,
        };
        nodes.stop().await;
        outcome
    });
    runtime.shutdown_background();
    outcome
}

/// Returns when the cluster can't be started, or when no node is left.
async fn supervise(nodes: &mut Nodes, layout: &Layout, dir: &Path, bring_up: BringUp) -> Result<()> {
    let password = PASSWORD.read(env::var_os("RINGLEADER_PASSWORD_FILE").as_deref().map(Path::new))?;
    let http: Vec<_> = layout.addresses().map(|[_, http, _]| http).collect();
    let init = Init { groups: layout.groups.into(), replicas: if layout.nodes < 3 { 1 } else { 3 } };
    tokio::select! {
        Some((name, status)) = nodes.next_exit() => bail!("node {name} could not start ({status}): see its message above"),
        serving = spawn_blocking(move || bring_up(&http, password, init)) => serving??,
    }
    // The cluster does not depend on whether anyone reads this.
    let welcome = welcome(layout, dir, &nodes.process_ids);
    spawn_blocking(move || terminal::print(&welcome));
    while let Some((name, status)) = nodes.next_exit().await {
        tracing::warn!(
            "node {name} has ended ({status}); it comes back at the next start of `ringleader dev`"
        );
    }
    bail!("every node has ended")
}

fn welcome(layout: &Layout, dir: &Path, process_ids: &[u32]) -> String {
    let mut text = format!("\nRingleader is ready. Its data is in {}.\n\n", dir.display());
    let nodes = layout.addresses().zip(layout.members()).zip(process_ids);
    for (index, (([client, http, _], (role, site)), id)) in nodes.enumerate() {
        text +=
            &format!("  {}  redis://{client}  http://{http}  pid {id}  {}", node_name(index), role.name());
        if site != wan::Site::home() {
            text += &format!(" in {}, {:?} away", site.name, site.round_trip);
        }
        text.push('\n');
    }
    let [_, http, _] = layout.addresses().next().expect("there is a node");
    text + &format!(
        "\nTry:\n  redis-cli -p {} set greeting hello\n  ringleader status --api http://{http}\n\nCtrl-C stops it.",
        layout.port
    )
}

fn node_name(index: usize) -> String {
    format!("n{}", index + 1)
}

#[derive(Default)]
struct Nodes {
    /// A node stops when its input closes, which also happens if this process is killed.
    stdins: Vec<ChildStdin>,
    process_ids: Vec<u32>,
    exits: JoinSet<(String, std::io::Result<ExitStatus>)>,
}

impl Nodes {
    fn start(layout: &Layout, wan: &Wan, DevFlags { dir, nvme_port, .. }: &DevFlags) -> Result<Self> {
        let join: Vec<_> = layout.addresses().map(|[.., peer]| peer.to_string()).collect();
        let mut nodes = Self::default();
        for (index, ([client, ..], (role, site))) in layout.addresses().zip(layout.members()).enumerate() {
            let name = node_name(index);
            let mut serve = own_program()?;
            serve.args(["serve", "--stop-with-stdin", "--name", &name, "--listen", &client.to_string()]);
            serve.args(["--sharing-nodes", &join.len().to_string()]);
            serve.args(["--role", role.name()]).args(wan.serve_args(&site.name));
            serve
                .args(nvme_port.map(|port| format!("--nvme-listen={}:{}", client.ip(), port + index as u16)));
            serve.args(["--join", &join.join(","), "--dir"]).arg(std::path::absolute(dir.join(&name))?);
            let mut child = serve.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
            nodes.stdins.extend(child.stdin.take());
            nodes.process_ids.extend(child.id());
            nodes.exits.spawn(async move { (name.clone(), relay_log(&name, child).await) });
        }
        Ok(nodes)
    }

    /// The name of the next node that ends, and how it did.
    async fn next_exit(&mut self) -> Option<(String, String)> {
        let (name, status) = self.exits.join_next().await?.ok()?;
        Some((name, status.map_or_else(|error| error.to_string(), |status| status.to_string())))
    }

    async fn stop(mut self) {
        self.stdins.clear();
        while self.next_exit().await.is_some() {}
    }
}

fn own_program() -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    for (name, _) in env::vars_os() {
        let flag = name.to_str().and_then(|name| name.strip_prefix("RINGLEADER_"));
        if flag.is_some_and(|flag| !SHARED_VARIABLES.contains(&flag)) {
            command.env_remove(name);
        }
    }
    Ok(command)
}

/// Passes the child's log on under its name, until it ends.
async fn relay_log(name: &str, mut child: Child) -> std::io::Result<ExitStatus> {
    let mut lines = BufReader::new(child.stderr.take().expect("it is piped")).split(b'\n');
    while let Some(line) = lines.next_segment().await? {
        logging::write_line(&[name.as_bytes(), b" | ", &line, b"\n"].concat());
    }
    child.wait().await
}
