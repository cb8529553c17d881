//! Starts a node: ports first, then its data, then its threads.

mod background;
mod damage;
mod full_disk;
pub mod ports;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use api::NodeHandle;
use process::memory;
use protocol::{InfoFields, MAIN_WORKER, Member};
use storage::LsmStores;
use transport::Mesh;
use wal::BackgroundReader;
use worker::{Config, Node, Recovery};

use self::damage::DamagePolicy;
use crate::config::{ServeFlags, Settings};
use crate::data_dir::{DataDir, quarantine};
use crate::driver::{Driver, FreeSpace, Handle, Introduction, Parts, WorkerParts};
use crate::limits::Capacity;

/// Clients get an eighth of `--memory`, storage three quarters, and Raft's entries a sixteenth.
const MIN_CLIENT_MEMORY_BYTES: usize = 16 << 20;

/// A loop or a log append that takes this long makes the node pass for dead.
const MIN_STUCK_AFTER: Duration = Duration::from_secs(3);
const MIN_LINK_TIMEOUT: Duration = Duration::from_secs(5);

/// Returns only with an error: a clean stop ends the process.
pub fn serve(flags: ServeFlags) -> Result<()> {
    let mut settings = Settings::resolve(flags)?;
    let capacity = Capacity::plan(&settings)?;
    memory::purge_promptly(capacity.is_memory_scarce());
    resp::halve_size_limits(capacity.halvings);
    let clients = ports::bind(settings.listen.client, "--listen")?;
    if capacity.is_memory_scarce() {
        ports::keep_buffers_small(&clients)?;
    }
    let http = ports::bind(settings.listen.http, "--http-listen (or --listen)")?;
    let peers = ports::bind(settings.listen.peer, "--peer-listen (or --listen)")?;
    let nvme = settings.listen.nvme.map(|at| ports::bind_nvme(at, settings.rdma.as_ref())).transpose()?;
    if let (Some(path), Some(listeners)) = (&mut settings.advertised.nvme, &nvme) {
        path.rdma = listeners.rdma.is_some();
    }
    let (on_damage, peer_port) = (DamagePolicy::new(&settings), peers.try_clone()?);
    let at_start = |error| on_damage.apply(error, || damage::is_dialed(&peer_port));
    let (handle, mut inboxes) =
        Handle::new(capacity.workers, settings.election_timeout.max(MIN_STUCK_AFTER))?;
    let (dir, recovery, log, log_reader, stores) = full_disk::retry(&settings.dir, || {
        let mut dir = DataDir::open(&settings.dir, settings.name.as_deref(), &settings.advertised.client)
            .map_err(at_start)?;
        let mut recovery = Recovery::default();
        let (log, log_reader) = wal::open(&dir.log(), &mut |position, batch| {
            recovery.replay(position, &batch);
            Ok(())
        })
        .map_err(|error| at_start(error.into()))?;
        let (store_bytes, wake) = (capacity.memory_bytes / 4 * 3, Arc::new(handle.waker(MAIN_WORKER)));
        let stores = LsmStores::open(&dir.stores(), store_bytes, capacity.open_tables, wake)?;
        dir.begin_incarnation()?;
        Ok((dir, recovery, log, log_reader, stores))
    })?;
    let reader_for = |worker| BackgroundReader::start(&log_reader, handle.waker(worker));
    let other_stores: Vec<_> =
        (1..capacity.workers).map(|worker| stores.share(Arc::new(handle.waker(worker)))).collect();
    let pressure = stores.pressure().clone();

    let config = node_config(&settings, capacity, &dir)?;
    let mesh = Mesh::new(mesh_settings(&mut settings, capacity, &config)?, handle.clone());
    // A body is copied twice on its way to the node.
    let upload_bytes = config.client_memory_bytes / 2;
    let (mut node, seeds) =
        Node::new(config, recovery, Box::new(reader_for(MAIN_WORKER)?), Box::new(stores), handle.now())
            .map_err(|fault| at_start(fault.into()))?;
    let mut other_workers = Vec::new();
    for (worker, ((seed, inbox), stores)) in
        (1..).zip(seeds.into_iter().zip(inboxes.split_off(1)).zip(other_stores))
    {
        other_workers.push(WorkerParts { seed, inbox, log_reader: reader_for(worker)?, stores });
    }
    if dir.was_restored {
        node.count_damage();
    }
    if let Some(former_ids) = quarantine::former_ids(&settings.dir)? {
        node.replace_damaged(former_ids);
        damage::discard_when_rebuilt(settings.dir.clone(), dir.identity.id, Arc::new(handle.clone()))?;
    }
    let Settings { password, stop_with_stdin, advertised, certificate, .. } = settings;
    let http_settings = api::Settings {
        node_id: dir.identity.id,
        password,
        certificate: certificate.clone(),
        upload_bytes,
        max_connections: capacity.http_connections,
    };
    // The driver's first turn tells the mesh the node's cluster, which the first hello must have.
    let driver = Driver::new(Parts {
        node,
        inbox: inboxes.remove(MAIN_WORKER),
        other_workers,
        handle: handle.clone(),
        mesh: mesh.clone(),
        log,
        stores: pressure,
        free_space: FreeSpace::watch(dir.stores())?,
        clients,
        capacity,
        certificate,
        nvme,
    })
    .map_err(at_start)?;
    background::stop_on_request(handle.clone(), stop_with_stdin)?;
    background::start_network(mesh.clone(), peers)?;
    background::start_http(http, handle, mesh.clone(), http_settings)?;

    let (name, id) = (&dir.identity.name, dir.identity.id);
    let protocol::Addresses { client, http, peer, nvme } = advertised;
    let nvme = nvme.map(|path| format!(", NVMe {} port {}", path.host, path.port)).unwrap_or_default();
    tracing::info!("node {name} ({id}) is up: clients {client}, HTTP {http}, peers {peer}{nvme}");
    driver.run().map_err(|error| on_damage.apply(error, || !mesh.meters().is_empty()))?;
    tracing::info!("node {name} has stopped");
    // All that matters is durable. Jobs and compactions could take minutes to wind down.
    process::exit(0)
}

fn node_config(settings: &Settings, capacity: Capacity, dir: &DataDir) -> Result<Config> {
    let member = Member {
        id: dir.identity.id,
        name: dir.identity.name.clone(),
        site: settings.site.clone(),
        role: settings.role,
        addresses: settings.advertised.clone(),
    };
    let replication = worker::Settings {
        election_timeout_ms: settings.election_timeout.as_millis() as u64,
        entry_cache_bytes: capacity.memory_bytes / 16,
        buffer_bytes: capacity.memory_bytes / 16,
        replay_segments: 8,
        absent_follower_segments: 16,
        recovering_follower_segments: 512,
        chunk_bytes: 512 << 10,
    };
    Ok(Config {
        member,
        versions: crate::versions::supported(),
        incarnation: dir.identity.incarnation,
        seed: getrandom::u64()?,
        workers: capacity.workers,
        replication,
        replace_after_ms: settings.replace_after.as_millis() as u64,
        local_reads: settings.local_reads,
        max_staleness_ms: settings.max_staleness.map(|bound| bound.as_millis() as u64),
        password: settings.password.clone(),
        shown_settings: vec![
            ("bind", settings.listen.client.ip().to_string()),
            ("port", settings.listen.client.port().to_string()),
            ("dir", settings.dir.display().to_string()),
            ("maxclients", capacity.clients.to_string()),
            ("slowlog-log-slower-than", settings.slowlog_threshold.as_micros().to_string()),
        ],
        slowlog_threshold_us: settings.slowlog_threshold.as_micros() as u64,
        max_clients: capacity.clients,
        client_memory_bytes: MIN_CLIENT_MEMORY_BYTES.max(capacity.memory_bytes / 8),
        process_info,
    })
}

fn process_info() -> InfoFields {
    let mut fields = vec![
        ("server", "process_id", std::process::id().to_string()),
        ("server", "os", format!("{} {}", std::env::consts::OS, std::env::consts::ARCH)),
    ];
    if let Some(bytes) = memory::resident_bytes() {
        fields.extend([
            ("memory", "used_memory", bytes.to_string()),
            ("memory", "used_memory_human", format!("{:.2}M", bytes as f64 / f64::from(1 << 20))),
            ("memory", "used_memory_rss", bytes.to_string()),
        ]);
    }
    fields
}

fn mesh_settings(
    settings: &mut Settings,
    capacity: Capacity,
    config: &Config,
) -> Result<transport::Settings<protocol::NodeId>> {
    let introduction = Introduction {
        member: config.member.clone(),
        versions: config.versions,
        halvings: capacity.halvings,
    };
    Ok(transport::Settings {
        id: config.member.id,
        incarnation: config.incarnation,
        process: getrandom::u64()?,
        introduction: postcard::to_stdvec(&introduction)?.into(),
        versions: config.versions,
        max_message_bytes: protocol::MAX_MESSAGE_BYTES,
        key: settings.cluster_key.take(),
        rdma: settings.rdma.take(),
        seeds: settings.join.clone(),
        detours: settings.detours.iter().cloned().collect(),
        heartbeat_interval: Duration::from_millis(config.heartbeat_interval_ms()),
        patience: MIN_LINK_TIMEOUT.max(settings.election_timeout * 2),
    })
}
