//! Installs the stores that Ringleader is compared with, and runs the replicas of one on loopback.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use tempfile::TempDir;
use testbed::{Client, Ports, Process, Site, Value, Wan};

use crate::run_tool;

const REPLICAS: u16 = 3;

/// Only ZooKeeper runs with other replicas than `TRIO`.
#[derive(Clone, Copy)]
pub struct Size {
    pub voters: u16,
    pub observers: u16,
    /// For Kvrocks: half for its block cache, and half for its four write buffers.
    pub memory: Option<ByteSize>,
    /// Between any two replicas.
    pub round_trip: Option<Duration>,
}

impl Size {
    pub const TRIO: Self = Self { voters: REPLICAS, observers: 0, memory: None, round_trip: None };
}

const ZOOKEEPER_PACKAGES: &str = "libzookeeper-java libcommons-cli-java libcommons-io-java libnetty-java \
    libdropwizard-metrics-java libslf4j-java libsnappy-java";
const ZOOKEEPER_JARS: &str = "zookeeper zookeeper-jute commons-cli commons-io metrics-core snappy-java \
    slf4j-api slf4j-simple netty-buffer netty-common netty-handler netty-transport";
const ZOOKEEPER_SETTINGS: &str = "tickTime=2000\ninitLimit=10\nsyncLimit=5\nadmin.enableServer=false\n\
    maxClientCnxns=0\nglobalOutstandingLimit=10000\ndigest.enabled=false\n";
const VALKEY_SETTINGS: &str = "appendonly yes\nappendfsync always\nsave \"\"\n\
    auto-aof-rewrite-min-size 1gb\nrepl-diskless-sync-delay 0\n";
/// A worker blocks while its write syncs, so the number of workers bounds a group commit.
const KVROCKS_SETTINGS: &str =
    "rocksdb.write_options.sync yes\nreplication-group-sync yes\nworkers 256\nlog-dir stdout\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    Valkey,
    Kvrocks,
    Etcd,
    ZooKeeper,
}

impl Peer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Valkey => "valkey",
            Self::Kvrocks => "kvrocks",
            Self::Etcd => "etcd",
            Self::ZooKeeper => "zookeeper",
        }
    }

    pub fn prefix(self) -> Result<PathBuf> {
        let home = match std::env::var_os("PEER_HOME") {
            Some(home) => std::path::absolute(home)?,
            None => std::env::home_dir().context("set HOME or PEER_HOME")?.join(".cache/kv-peers"),
        };
        Ok(home.join(self.name()))
    }

    /// Unpacks the packages into a cache, once. Needs no root and starts no service.
    pub fn install(self) -> Result<()> {
        let prefix = self.prefix()?;
        let marker = prefix.join(".installed");
        if marker.exists() {
            return Ok(());
        }
        eprintln!("installing {} into {}", self.name(), prefix.display());
        fs::create_dir_all(prefix.parent().unwrap_or(&prefix))?;
        match self {
            Self::Valkey => install_from_conda("valkey-server=9", &prefix),
            Self::Kvrocks => install_from_conda("kvrocks=2.14", &prefix),
            Self::Etcd => install_from_debian("etcd-server", &prefix),
            Self::ZooKeeper => install_from_debian(ZOOKEEPER_PACKAGES, &prefix),
        }
        .with_context(|| format!("cannot install {}", self.name()))?;
        Ok(fs::write(marker, "")?)
    }

    /// Writes the configuration of replica `index` into `data`, and returns what starts it there.
    fn configure(self, index: usize, size: Size, ports: &[Ports], wan: &Wan, data: &Path) -> Result<Command> {
        let prefix = self.prefix()?;
        let route = |addr| wan.route(&site_of(index, size).name, addr);
        match self {
            Self::Valkey => {
                let mut valkey = Command::new(prefix.join("bin/valkey-server"));
                valkey.arg(write_resp_config(index, ports, route(ports[0].client()), data, VALKEY_SETTINGS)?);
                Ok(valkey)
            }
            Self::Kvrocks => {
                let mut kvrocks = Command::new(prefix.join("bin/kvrocks"));
                let mut settings = KVROCKS_SETTINGS.to_owned();
                if let Some(mebibytes) = size.memory.map(|memory| memory.as_u64() >> 20) {
                    let (cache, buffer) = (mebibytes / 2, mebibytes / 8);
                    settings +=
                        &format!("rocksdb.block_cache_size {cache}\nrocksdb.write_buffer_size {buffer}\n");
                }
                kvrocks.arg("-c").arg(write_resp_config(
                    index,
                    ports,
                    route(ports[0].client()),
                    data,
                    &settings,
                )?);
                Ok(kvrocks)
            }
            Self::Etcd => Ok(etcd(&prefix, index, ports, data)),
            Self::ZooKeeper => zookeeper(&prefix, index, size, ports, data),
        }
    }

    /// The leader, once it takes writes and every replica has joined.
    fn find_leader(self, ports: &[Ports]) -> Result<SocketAddr> {
        let (health, healthy, role, leads) = match self {
            Self::Valkey | Self::Kvrocks => return check_replication(ports[0].client()),
            Self::Etcd => (
                "GET /health HTTP/1.0\r\n\r\n",
                "\"true\"",
                "GET /metrics HTTP/1.0\r\n\r\n",
                "\netcd_server_is_leader 1",
            ),
            Self::ZooKeeper => ("srvr", "Mode: ", "srvr", "Mode: leader"),
        };
        let mut leader = None;
        for addr in ports.iter().map(Ports::client) {
            ensure!(ask(addr, health)?.contains(healthy), "{addr} has not joined");
            leader = leader.or(ask(addr, role)?.contains(leads).then_some(addr));
        }
        leader.context("there is no leader")
    }
}

fn install_from_conda(package: &str, prefix: &Path) -> Result<()> {
    let create = ["create", "-qy", "--override-channels", "-c", "conda-forge", package, "-p"];
    run_tool(Command::new("micromamba").args(create).arg(prefix))
}

fn install_from_debian(packages: &str, prefix: &Path) -> Result<()> {
    let downloads = tempfile::tempdir()?;
    run_tool(
        Command::new("apt-get").args(["-qq", "download"]).args(packages.split(' ')).current_dir(&downloads),
    )?;
    for package in fs::read_dir(&downloads)? {
        run_tool(Command::new("dpkg-deb").arg("-x").arg(package?.path()).arg(prefix))?;
    }
    Ok(())
}

/// Without a round trip, all are at one site.
fn site_of(replica: usize, size: Size) -> Site {
    size.round_trip.map_or_else(Site::home, |round_trip| Site::zone(replica, round_trip))
}

fn write_resp_config(
    index: usize,
    ports: &[Ports],
    primary: SocketAddr,
    data: &Path,
    settings: &str,
) -> Result<PathBuf> {
    let own = ports[index].client();
    let mut config =
        format!("bind {}\nport {}\ndir \"{}\"\n{settings}", own.ip(), own.port(), data.display());
    if own != primary {
        config += &format!("slaveof {} {}\n", primary.ip(), primary.port());
    }
    let path = data.join("server.conf");
    fs::write(&path, config)?;
    Ok(path)
}

fn etcd(prefix: &Path, index: usize, ports: &[Ports], data: &Path) -> Command {
    let (client, peer) = (ports[index].client(), ports[index].peer());
    let members: Vec<_> =
        ports.iter().enumerate().map(|(n, ports)| format!("n{n}=http://{}", ports.peer())).collect();
    let mut etcd = Command::new(prefix.join("usr/bin/etcd"));
    etcd.arg("--data-dir").arg(data).args([
        format!("--name=n{index}"),
        format!("--listen-client-urls=http://{client}"),
        format!("--advertise-client-urls=http://{client}"),
        format!("--listen-peer-urls=http://{peer}"),
        format!("--initial-advertise-peer-urls=http://{peer}"),
        format!("--initial-cluster={}", members.join(",")),
        format!("--quota-backend-bytes={}", 8_u64 << 30),
    ]);
    etcd.args(["--experimental-backend-bbolt-freelist-type=map", "--logger=zap", "--log-level=error"]);
    etcd
}

fn zookeeper(prefix: &Path, index: usize, size: Size, ports: &[Ports], data: &Path) -> Result<Command> {
    let client = ports[index].client();
    let mut config = format!(
        "dataDir={}\nclientPortAddress={}\nclientPort={}\n{ZOOKEEPER_SETTINGS}",
        data.display(),
        client.ip(),
        client.port()
    );
    for (id, ports) in (1..).zip(ports) {
        // The HTTP port is free here, and serves for elections.
        let role = if id > size.voters { "observer" } else { "participant" };
        config += &format!("server.{id}={}:{}:{role}\n", ports.peer(), ports.http().port());
    }
    if index >= size.voters.into() {
        config += "peerType=observer\n";
    }
    fs::write(data.join("zoo.cfg"), config)?;
    fs::write(data.join("myid"), (index + 1).to_string())?;
    let jars = ZOOKEEPER_JARS.split(' ').map(|jar| prefix.join(format!("usr/share/java/{jar}.jar")));
    let mut java = Command::new("java");
    java.args(["-Xmx1000m", "-XX:+UseParallelGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp"]);
    java.arg(std::env::join_paths(jars)?).arg("org.apache.zookeeper.server.quorum.QuorumPeerMain");
    java.arg(data.join("zoo.cfg"));
    Ok(java)
}

/// Sends a request after which the server hangs up, and returns the reply.
fn ask(addr: SocketAddr, request: &str) -> Result<String> {
    let mut stream = TcpStream::connect(addr)?;
    stream.set_read_timeout(Some(Duration::from_secs(2)))?;
    stream.write_all(request.as_bytes())?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    Ok(reply)
}

/// Succeeds if a write reaches every replica.
pub fn check_replication(primary: SocketAddr) -> Result<SocketAddr> {
    let mut client = Client::connect(primary)?;
    client.set("ready", "1")?;
    let copies = client.call(&["WAIT", &(REPLICAS - 1).to_string(), "1000"])?;
    ensure!(copies == Value::Integer((REPLICAS - 1).into()), "WAIT got {copies:?}");
    Ok(primary)
}

/// Dropping it kills the replicas and deletes their data.
pub struct PeerCluster {
    pub processes: Vec<Process>,
    pub leader: SocketAddr,
    ports: Vec<Ports>,
    _wan: Wan,
    pub root: TempDir,
}

impl PeerCluster {
    pub fn leader_process(&self) -> &Process {
        let index = self.ports.iter().position(|ports| ports.client() == self.leader);
        &self.processes[index.expect("the leader is a replica")]
    }

    pub fn start(peer: Peer, size: Size, parent_dir: &Path) -> Result<Self> {
        let root = tempfile::Builder::new().prefix(peer.name()).tempdir_in(parent_dir)?;
        let ports = Ports::reserve_consecutive(size.voters + size.observers)?;
        ensure!(
            size.round_trip.is_none() || matches!(peer, Peer::Valkey | Peer::Kvrocks),
            "--apart can't delay {}: choose other stores with --stores",
            peer.name()
        );
        let placed: Vec<_> =
            ports.iter().enumerate().map(|(at, ports)| (site_of(at, size), ports.client())).collect();
        let wan = Wan::start(&placed)?;
        let log = root.path().join("replicas.log");
        let mut processes = Vec::new();
        for index in 0..ports.len() {
            let data = root.path().join(index.to_string());
            fs::create_dir(&data)?;
            processes.push(Process::spawn(
                peer.configure(index, size, &ports, &wan, &data)?.current_dir(&data),
                &log,
            )?);
        }
        let started = testbed::retry("a leader", || {
            let all_run = processes.iter_mut().all(|process| matches!(process.exit_status(), Ok(None)));
            all_run.then(|| peer.find_leader(&ports)).transpose()
        });
        match started.and_then(|leader| leader.context("a replica exited")) {
            Ok(leader) => Ok(Self { processes, leader, ports, _wan: wan, root }),
            Err(error) => bail!("{} did not start: {error:#}\n{}", peer.name(), fs::read_to_string(log)?),
        }
    }
}
