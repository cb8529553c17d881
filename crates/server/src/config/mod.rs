//! From flags, variables and a file to the checked settings of a node.

mod address;
mod file;
mod flags;
mod own_host;
mod rdma;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use process::read_text;
use process::secrets::{CLUSTER_KEY, PASSWORD};
use protocol::{Addresses, Role};
use transport::{Certificate, ClusterKey, RdmaSettings};

use address::Address;
pub use file::parse_arguments;
pub use flags::{MIN_MEMORY_BYTES, ServeFlags, parse_label, with_variable};

/// The default HTTP and peer ports are the client port plus these.
pub const HTTP_PORT_OFFSET: u16 = 2000;
pub const PEER_PORT_OFFSET: u16 = 10_000;

pub struct Listeners {
    pub client: SocketAddr,
    pub http: SocketAddr,
    pub peer: SocketAddr,
    pub nvme: Option<SocketAddr>,
}

pub struct Settings {
    pub dir: PathBuf,
    pub name: Option<String>,
    pub site: String,
    pub role: Role,
    pub local_reads: bool,
    pub max_staleness: Option<Duration>,
    pub listen: Listeners,
    pub advertised: Addresses,
    pub join: Vec<String>,
    /// `None` follows the memory limit.
    pub memory_bytes: Option<usize>,
    /// `None` follows the cores.
    pub workers: Option<usize>,
    pub sharing_nodes: u16,
    pub max_clients: usize,
    pub election_timeout: Duration,
    pub replace_after: Duration,
    pub password: Option<String>,
    pub cluster_key: Option<ClusterKey>,
    pub rdma: Option<RdmaSettings>,
    pub certificate: Option<Certificate>,
    pub slowlog_threshold: Duration,
    pub stop_with_stdin: bool,
    pub detours: Vec<(String, String)>,
}

impl Settings {
    pub fn resolve(flags: ServeFlags) -> Result<Self> {
        let dir = flags.dir.context("say where the node keeps its data, with --dir DIR")?;
        let password = PASSWORD.read(flags.password_file.as_deref())?;
        let cluster_key = CLUSTER_KEY.read(flags.cluster_key_file.as_deref())?;

        let beside = |given: Option<Address>, offset, flag| match given {
            Some(address) => Ok(address),
            None => flags.listen.with_port_offset(offset).with_context(|| {
                format!("the port of --listen plus {offset} is over 65535: lower it, or set {flag}")
            }),
        };
        let http = beside(flags.http_listen, HTTP_PORT_OFFSET, "--http-listen")?;
        let peer = beside(flags.peer_listen, PEER_PORT_OFFSET, "--peer-listen")?;
        let nvme = flags.nvme_listen.as_ref().map(Address::resolve).transpose()?;
        let listen =
            Listeners { client: flags.listen.resolve()?, http: http.resolve()?, peer: peer.resolve()?, nvme };
        check_exposure(&listen, password.is_some(), cluster_key.is_some())?;

        let rdma = flags.rdma.resolve(listen.peer.ip(), &flags.site, cluster_key.is_some())?;

        let join = flags.join.unwrap_or_default().0;
        let shared_host = flags.advertise.as_ref().map(address::Advertised::without_port);
        let mut ports = vec![
            (&flags.listen, listen.client, flags.advertise),
            (&http, listen.http, flags.advertise_http.or(shared_host.clone())),
            (&peer, listen.peer, flags.advertise_peer.or(shared_host.clone())),
        ];
        let nvme = flags.nvme_listen.as_ref().zip(listen.nvme);
        ports.extend(nvme.map(|(address, bound)| (address, bound, flags.advertise_nvme.or(shared_host))));
        let unnamed = ports.iter_mut().filter(|(address, _, given)| address.is_wildcard() && given.is_none());
        let unnamed: Vec<_> = unnamed.collect();
        if !unnamed.is_empty() {
            let accepts_ipv6 = unnamed.iter().all(|(_, bound, _)| bound.is_ipv6());
            let host = own_host::choose(&join, listen.peer.port(), accepts_ipv6)?;
            unnamed.into_iter().for_each(|(.., given)| *given = Some(host.clone()));
        }
        let reached = ports.iter().map(|(address, _, given)| advertise(address, given.as_ref()));
        let reached = reached.collect::<Result<Vec<_>>>()?;
        let [client, http, peer] = std::array::from_fn(|index| reached[index].to_string());
        let nvme = reached.get(3).map(|address| address.clone().into_path());
        let advertised = Addresses { client, http, peer, nvme };
        Ok(Self {
            dir,
            name: flags.name,
            site: flags.site,
            role: flags.role,
            local_reads: flags.reads == flags::Reads::Local,
            max_staleness: flags.max_staleness,
            listen,
            advertised,
            join,
            memory_bytes: flags.memory,
            workers: flags.workers.map(usize::from),
            sharing_nodes: flags.sharing_nodes,
            max_clients: flags.max_clients as usize,
            election_timeout: flags.election_timeout,
            replace_after: flags.replace_after,
            password,
            cluster_key: cluster_key.map(|key| ClusterKey::derive(key.as_bytes())).transpose()?,
            rdma,
            certificate: read_certificate(flags.tls_cert.as_deref(), flags.tls_key.as_deref())?,
            slowlog_threshold: flags.slowlog_threshold,
            stop_with_stdin: flags.stop_with_stdin,
            detours: flags.detour,
        })
    }
}

fn read_certificate(chain: Option<&Path>, key: Option<&Path>) -> Result<Option<Certificate>> {
    match (chain, key) {
        (None, None) => Ok(None),
        (Some(chain), Some(key)) => {
            Certificate::from_pem(&read_text(chain)?, &read_text(key)?).map(Some).with_context(|| {
                format!("cannot use --tls-cert {} with --tls-key {}", chain.display(), key.display())
            })
        }
        _ => bail!("TLS needs both --tls-cert and --tls-key"),
    }
}

fn check_exposure(listen: &Listeners, has_password: bool, has_cluster_key: bool) -> Result<()> {
    let addresses = [listen.client, listen.http, listen.peer];
    let exposed =
        addresses.into_iter().chain(listen.nvme).find(|address| !address.ip().to_canonical().is_loopback());
    let secrets = [(has_password, PASSWORD), (has_cluster_key, CLUSTER_KEY)];
    let missing: Vec<_> =
        secrets.iter().filter(|(is_set, _)| !is_set).map(|(_, secret)| secret.sources()).collect();
    match exposed {
        Some(address) if !missing.is_empty() => {
            bail!("listening on {address}, beyond loopback, needs secrets: set {}", missing.join(" and "))
        }
        _ => Ok(()),
    }
}

fn advertise(listen: &Address, given: Option<&address::Advertised>) -> Result<Address> {
    let address = given.map_or_else(|| listen.clone(), |given| given.or_port_of(listen));
    ensure!(
        !address.is_wildcard(),
        "others cannot connect to {address}: give the host name or address that reaches this node with --advertise HOST"
    );
    Ok(address)
}
