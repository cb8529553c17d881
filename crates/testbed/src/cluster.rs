//! Nodes that belong together.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::{Node, Output, Site, Status, Wan, retry};

/// How much of each node's log is printed when a test panics.
const LOG_TAIL_LINES: usize = 40;

pub struct Builder {
    binary: PathBuf,
    parent_dir: PathBuf,
    nodes: usize,
    groups: usize,
    replicas: Option<usize>,
    observers: Vec<Site>,
    voter_round_trip: Option<Duration>,
    serves_volumes: bool,
    certificate: Option<String>,
    args: Vec<String>,
    env: Vec<(String, String)>,
}

impl Builder {
    pub fn nodes(self, nodes: usize) -> Self {
        Self { nodes, ..self }
    }

    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// Without this, groups have up to three.
    pub fn replicas(self, replicas: usize) -> Self {
        Self { replicas: Some(replicas), ..self }
    }

    /// Adds observers, which follow the voters in [`Cluster::nodes`].
    pub fn observers(mut self, count: usize, site: Site) -> Self {
        self.observers.extend(std::iter::repeat_n(site, count));
        self
    }

    /// Gives each voter a site of its own.
    pub fn voter_round_trip(self, voter_round_trip: Option<Duration>) -> Self {
        Self { voter_round_trip, ..self }
    }

    /// Has every node listen at its [`crate::Ports::nvme`].
    pub fn with_nvme(self) -> Self {
        Self { serves_volumes: true, ..self }
    }

    /// See [`Node::certificate`].
    pub fn certificate(self, pem: String) -> Self {
        Self { certificate: Some(pem), ..self }
    }

    /// Where the cluster's temporary directory is made.
    pub fn parent_dir(self, dir: impl Into<PathBuf>) -> Self {
        Self { parent_dir: dir.into(), ..self }
    }

    /// More arguments for every node's `serve`.
    pub fn args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(ToString::to_string));
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }

    /// A cluster whose nodes are not started yet, so that each can be set up on its own.
    pub fn build(self) -> Result<Cluster> {
        let root = tempfile::Builder::new().prefix("ringleader-").tempdir_in(&self.parent_dir)?;
        let mut cluster = Cluster { nodes: Vec::new(), wan: None, root, settings: self };
        for _ in 0..cluster.settings.nodes + cluster.settings.observers.len() {
            cluster.add_node()?;
        }
        let join = cluster.join_line();
        cluster.nodes.iter_mut().for_each(|node| node.join.clone_from(&join));
        if !cluster.settings.observers.is_empty() || cluster.settings.voter_round_trip.is_some() {
            cluster.place_in_sites()?;
        }
        Ok(cluster)
    }

    /// A cluster that is started, initialised and has its leaders.
    pub fn start(self) -> Result<Cluster> {
        let mut cluster = self.build()?;
        cluster.start_all()?;
        cluster.init()?;
        Ok(cluster)
    }
}

/// Dropping it kills the nodes and deletes their data.
pub struct Cluster {
    /// Named n1, n2, ...
    pub nodes: Vec<Node>,
    wan: Option<Wan>,
    root: TempDir,
    settings: Builder,
}

impl Cluster {
    /// Three nodes and one group, unless changed.
    pub fn builder(binary: impl Into<PathBuf>) -> Builder {
        let (binary, parent_dir) = (binary.into(), std::env::temp_dir());
        Builder {
            binary,
            parent_dir,
            nodes: 3,
            groups: 1,
            replicas: None,
            observers: Vec::new(),
            voter_round_trip: None,
            serves_volumes: false,
            certificate: None,
            args: Vec::new(),
            env: Vec::new(),
        }
    }

    /// Holds the nodes' directories and logs, and is a place for a test's own files.
    pub fn dir(&self) -> &Path {
        self.root.path()
    }

    /// Adds a node that joins the others once it is started.
    pub fn add_node(&mut self) -> Result<&mut Node> {
        let index = self.nodes.len();
        let mut node = Node::new(&self.settings.binary, self.dir(), &format!("n{}", index + 1))?;
        node.join = self.join_line();
        node.args.clone_from(&self.settings.args);
        node.args
            .extend(self.settings.serves_volumes.then(|| format!("--nvme-listen={}", node.ports.nvme())));
        node.env.clone_from(&self.settings.env);
        if let Some(pem) = &self.settings.certificate {
            std::fs::write(node.certificate.insert(self.dir().join("node.pem")), pem)?;
        }
        self.nodes.push(node);
        Ok(&mut self.nodes[index])
    }

    /// What lies between the sites. Panics if the cluster was built without observers.
    pub fn wan(&self) -> &Wan {
        self.wan.as_ref().expect("the cluster has observers")
    }

    fn place_in_sites(&mut self) -> Result<()> {
        let Builder { nodes: voters, voter_round_trip, ref observers, .. } = self.settings;
        let site_of =
            |voter| voter_round_trip.map_or_else(Site::home, |round_trip| Site::zone(voter, round_trip));
        let sites = (0..voters).map(site_of).chain(observers.iter().cloned());
        let placed: Vec<_> = sites.zip(self.nodes.iter().map(|node| node.ports.peer())).collect();
        let wan = self.wan.insert(Wan::start(&placed)?);
        for (index, (node, (site, _))) in self.nodes.iter_mut().zip(placed).enumerate() {
            node.args.extend(wan.serve_args(&site.name));
            node.args.extend((index >= voters).then(|| "--role=observer".into()));
        }
        Ok(())
    }

    fn join_line(&self) -> String {
        self.nodes.iter().map(|node| node.ports.peer().to_string()).collect::<Vec<_>>().join(",")
    }

    /// Starts every node that does not run, and waits until their ports are open.
    pub fn start_all(&mut self) -> Result<()> {
        for node in &mut self.nodes {
            if !node.is_running() {
                node.spawn()?;
            }
        }
        self.nodes.iter_mut().try_for_each(Node::wait_until_listening)
    }

    pub fn kill_all(&mut self) {
        self.nodes.iter_mut().for_each(Node::kill);
    }

    /// Runs `init`, and waits until the cluster is healthy and its observers have caught up.
    pub fn init(&mut self) -> Result<()> {
        let replicas = self.settings.replicas.unwrap_or(self.settings.nodes.min(3));
        let (groups, replicas) = (self.settings.groups.to_string(), replicas.to_string());
        self.cli(&["init", "--groups", &groups, "--replicas", &replicas])?.success()?;
        self.wait_until_healthy()?;
        let mut observers = self.nodes.iter().skip(self.settings.nodes).take(self.settings.observers.len());
        observers.try_for_each(|node| retry("an observer's copy", || node.client()?.sync()))
    }

    /// Runs a subcommand against the first node that runs and is not paused.
    pub fn cli(&mut self, args: &[&str]) -> Result<Output> {
        self.live_node()?.cli(args)
    }

    pub fn status(&mut self) -> Result<Status> {
        self.live_node()?.status()
    }

    fn live_node(&mut self) -> Result<&Node> {
        let index = self.nodes.iter_mut().position(Node::should_answer).context("no node runs")?;
        Ok(&self.nodes[index])
    }

    /// Waits until every running node is up and every group is led by one of them.
    pub fn wait_until_healthy(&mut self) -> Result<Status> {
        let live = self.nodes.iter_mut().filter_map(|node| node.should_answer().then(|| node.name.clone()));
        let live: Vec<_> = live.collect();
        let healthy = retry("a healthy cluster", || {
            let status = self.status()?;
            let is_up = |name: &String| status.nodes.iter().any(|node| node.name == *name && node.up);
            let are_led =
                status.groups.iter().all(|g| g.leader.as_ref().is_some_and(|name| live.contains(name)));
            ensure!(live.iter().all(is_up) && are_led && !status.groups.is_empty(), "{status:?}");
            Ok(status)
        });
        healthy.with_context(|| self.log_tails())
    }

    /// For each group, the index in `nodes` of its leader, once the cluster is healthy.
    pub fn leaders(&mut self) -> Result<Vec<usize>> {
        let groups = self.wait_until_healthy()?.groups;
        groups.iter().map(|group| self.index_of(group.leader.as_deref().unwrap_or_default())).collect()
    }

    /// The index in `nodes` of the first group's leader, once the cluster is healthy.
    pub fn leader(&mut self) -> Result<usize> {
        Ok(self.leaders()?[0])
    }

    pub fn index_of(&self, name: &str) -> Result<usize> {
        self.nodes
            .iter()
            .position(|node| node.name == name)
            .with_context(|| format!("no node is named {name}"))
    }

    /// The end of every node's log.
    pub fn log_tails(&self) -> String {
        let tail = |node: &Node| {
            let log = node.log();
            let lines: Vec<_> = log.lines().collect();
            format!("--- {}\n{}\n", node.name, lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n"))
        };
        self.nodes.iter().map(tail).collect()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprint!("{}", self.log_tails());
        }
    }
}
