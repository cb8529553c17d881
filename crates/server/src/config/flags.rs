//! The flags of `serve`. Each is defined here alone, and is also a variable and a key in the file.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::{Arg, Args, value_parser};
use process::logging::LogFormat;
use protocol::Role;

use super::address::{Address, AddressList, Advertised};
use super::rdma::RdmaFlags;

pub const MIN_MEMORY_BYTES: u64 = 32 << 20;
const MIN_MEMORY: ByteSize = ByteSize::b(MIN_MEMORY_BYTES);
const MAX_LABEL_BYTES: usize = 260;

#[derive(Args)]
#[command(mut_args = with_variable)]
pub struct ServeFlags {
    /// Where the node keeps its data (required)
    #[arg(long)]
    pub dir: Option<PathBuf>,
    /// The node's name in the cluster [default: its advertised client address at the first start]
    #[arg(long, value_parser = parse_label)]
    pub name: Option<String>,
    /// Where to listen for Redis clients
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:6379")]
    pub listen: Address,
    /// Where to listen for HTTP [default: the --listen port + 2000]
    #[arg(long, value_name = "HOST:PORT")]
    pub http_listen: Option<Address>,
    /// Where to listen for other nodes [default: the --listen port + 10000]
    #[arg(long, value_name = "HOST:PORT")]
    pub peer_listen: Option<Address>,
    /// Where clients reach this node. Its host is the default for the next two
    #[arg(long, value_name = "HOST[:PORT]")]
    pub advertise: Option<Advertised>,
    /// Where the HTTP port is reached
    #[arg(long, value_name = "HOST[:PORT]")]
    pub advertise_http: Option<Advertised>,
    /// Where other nodes reach this one
    #[arg(long, value_name = "HOST[:PORT]")]
    pub advertise_peer: Option<Advertised>,
    /// Where to serve volumes to NVMe over Fabrics hosts, usually at port 4420 [default: nowhere]
    #[arg(long, value_name = "HOST:PORT")]
    pub nvme_listen: Option<Address>,
    /// Where NVMe hosts reach this node [default: the host of --advertise, or else of --nvme-listen]
    #[arg(long, value_name = "HOST[:PORT]")]
    pub advertise_nvme: Option<Advertised>,
    /// Peer addresses of the cluster's nodes. This node's own may be among them
    #[arg(long, value_name = "HOST:PEERPORT,...")]
    pub join: Option<AddressList>,
    /// A voter may hold data. An observer holds a copy of all, and never votes. A router holds none
    #[arg(long, value_name = "voter|observer|router", default_value = "voter", value_parser = parse_role)]
    pub role: Role,
    /// The data center or zone that the node is in
    #[arg(long, default_value = "default", value_parser = parse_label)]
    pub site: String,
    /// How a new connection reads. READONLY and READWRITE change it
    #[arg(long, value_enum, default_value = "linearizable")]
    pub reads: Reads,
    /// Refuse local reads from a copy that is further behind than this [default: no bound]
    #[arg(long, value_name = "DURATION", value_parser = duration_within("100ms", "100y"))]
    pub max_staleness: Option<Duration>,
    /// Memory for caches, write buffers and clients, at least 32MiB. The data may be far larger [default: a quarter
    /// of the memory limit, up to 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    pub memory: Option<usize>,
    /// Event loops, over which groups and connections are spread [default: three for every four cores that the node
    /// may use]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u8).range(1..=protocol::MAX_WORKERS as i64))]
    pub workers: Option<u8>,
    /// Client connections beyond this many are refused
    #[arg(long, value_name = "COUNT", default_value_t = 10_000, value_parser = value_parser!(u32).range(1..))]
    pub max_clients: u32,
    /// How long a silent leader is waited for, from 10ms to 1m
    #[arg(long, value_name = "DURATION", default_value = "250ms", value_parser = duration_within("10ms", "1m"))]
    pub election_timeout: Duration,
    /// A node that is down for this long has its replicas rebuilt on spare nodes
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration_within("1s", "100y"))]
    pub replace_after: Duration,
    #[command(flatten)]
    pub rdma: RdmaFlags,
    /// Holds the password for clients and HTTP, in place of RINGLEADER_PASSWORD
    #[arg(long, value_name = "FILE")]
    pub password_file: Option<PathBuf>,
    /// Holds the key that nodes share, in place of RINGLEADER_CLUSTER_KEY
    #[arg(long, value_name = "FILE")]
    pub cluster_key_file: Option<PathBuf>,
    /// A PEM certificate chain. With it, the client and HTTP ports speak only TLS
    #[arg(long, value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,
    /// The PEM private key of --tls-cert
    #[arg(long, value_name = "FILE")]
    pub tls_key: Option<PathBuf>,
    /// Requests that take at least this long go into SLOWLOG
    #[arg(long, value_name = "DURATION", default_value = "10ms", value_parser = duration_within("0s", "100y"))]
    pub slowlog_threshold: Duration,
    /// How the log on standard error is written
    #[arg(long, value_enum, default_value = "text")]
    pub log_format: LogFormat,
    /// A TOML file whose keys are these flags. Flags and variables win over it
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// How `dev` makes sure that its nodes end with it, even if it is killed.
    #[arg(long, hide = true)]
    pub stop_with_stdin: bool,
    /// How `dev` divides the memory limit and the cores: so many nodes share them.
    #[arg(long, hide = true, default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    pub sharing_nodes: u16,
    /// How `dev` puts a delaying proxy between sites: the peer address before `=` is dialed at the one after.
    #[arg(long, hide = true, value_parser = parse_detour)]
    pub detour: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Reads {
    Linearizable,
    Local,
}

/// Lets `RINGLEADER_SOME_FLAG` stand for `--some-flag`.
pub fn with_variable(arg: Arg) -> Arg {
    let variable = format!("RINGLEADER_{}", arg.get_id().as_str().to_uppercase());
    arg.env(variable)
}

/// Labels appear in tables, logs, URLs and comma-separated lists.
pub fn parse_label(text: &str) -> Result<String, String> {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || ".-_:[]".contains(c));
    if !is_plain || text.starts_with(['-', '.']) || !(1..=MAX_LABEL_BYTES).contains(&text.len()) {
        return Err(format!(
            "use up to {MAX_LABEL_BYTES} bytes of letters, digits and .-_:[], not starting with - or ."
        ));
    }
    Ok(text.to_owned())
}

fn parse_detour(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(peer, proxy)| (peer.into(), proxy.into())).ok_or("expected PEER=PROXY")
}

fn parse_role(text: &str) -> Result<Role, &'static str> {
    match text {
        "voter" => Ok(Role::Voter),
        "observer" => Ok(Role::Observer),
        "router" => Ok(Role::Router),
        _ => Err("expected voter, observer or router"),
    }
}

fn parse_memory(text: &str) -> Result<usize, String> {
    let size = text.parse::<ByteSize>().map_err(|_| "expected a size such as 512MiB or 4GiB")?;
    if size < MIN_MEMORY {
        return Err(format!("a node needs at least {MIN_MEMORY}"));
    }
    isize::try_from(size.as_u64())
        .map(isize::unsigned_abs)
        .map_err(|_| "that is more than can be addressed".into())
}

fn duration_within(
    min: &'static str,
    max: &'static str,
) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    move |text| {
        let parse = |text| humantime::parse_duration(text).map_err(|error| error.to_string());
        let duration = parse(text)?;
        if !(parse(min)?..=parse(max)?).contains(&duration) {
            return Err(format!("expected from {min} to {max}"));
        }
        Ok(duration)
    }
}
