//! Meshes on loopback sockets. The tests in `on_both_transports!` also run over RDMA, in the lab.

mod meddling;
mod names;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ringleader_transport::Transport::{self, Rdma, Tcp};
use ringleader_transport::{
    BlockingLink, ClusterKey, Event, Host, Mesh, ProtocolVersion, RdmaSettings, Settings, VersionRange,
};
use tokio::sync::oneshot;

const PATIENCE: Duration = Duration::from_secs(60);

struct TestHost(Sender<Event<u64>>, Arc<AtomicBool>);

impl Host<u64> for TestHost {
    fn deliver(&self, event: Event<u64>) {
        let _ = self.0.send(event);
    }

    fn is_stuck(&self) -> bool {
        self.1.load(Relaxed)
    }

    fn resolve(&self, address: &str) -> std::io::Result<Vec<SocketAddr>> {
        Ok(names::resolve(address))
    }
}

/// Its mesh runs until it is dropped.
struct Node {
    mesh: Arc<Mesh<u64>>,
    address: String,
    events: Receiver<Event<u64>>,
    is_stuck: Arc<AtomicBool>,
    _stop: oneshot::Sender<()>,
}

impl Node {
    fn next<T>(&self, mut pick: impl FnMut(Event<u64>) -> Option<T>) -> T {
        until(|| self.events.try_iter().find_map(&mut pick))
    }

    #[track_caller]
    fn link(&self, transport: Transport) -> BlockingLink {
        let link = self.next(|event| if let Event::Linked { link, .. } = event { Some(link) } else { None });
        assert_eq!(link.meter().transport, transport);
        BlockingLink::new(link, PATIENCE).unwrap()
    }

    fn refusal(&self, text: &str) {
        until(|| self.mesh.unlinked_seeds().into_iter().find(|(_, cause)| cause.contains(text)));
    }
}

fn until<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting");
        thread::sleep(Duration::from_millis(1));
    }
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

fn versions(oldest: u16, newest: u16) -> VersionRange {
    VersionRange { oldest: ProtocolVersion(oldest), newest: ProtocolVersion(newest) }
}

fn rdma_settings() -> RdmaSettings {
    // Outside the lab, no device has this address.
    let address = std::env::var("FABRIC_ADDR").unwrap_or("192.0.2.1".into()).parse().ok();
    RdmaSettings { address, site: "here".into(), type_of_service: Some(106), encrypts: true }
}

/// Nodes 0 and 1, which both dial both addresses.
fn pair(transport: Transport, adjust: impl Fn(&mut Settings<u64>)) -> [Node; 2] {
    let listeners = [0, 1].map(|id| (id, TcpListener::bind("127.0.0.1:0").unwrap()));
    let seeds = listeners.each_ref().map(|(_, listener)| listener.local_addr().unwrap().to_string());
    listeners.map(|(id, listener)| {
        start(id, listener, transport, |settings| {
            settings.seeds = seeds.to_vec();
            adjust(settings);
        })
    })
}

fn start(
    id: u64,
    listener: TcpListener,
    transport: Transport,
    adjust: impl FnOnce(&mut Settings<u64>),
) -> Node {
    let address = listener.local_addr().unwrap().to_string();
    let mut settings = Settings {
        id,
        incarnation: 1,
        process: id,
        introduction: Bytes::new(),
        versions: versions(2, 2),
        max_message_bytes: 8 << 20,
        key: None,
        rdma: (transport == Rdma).then(rdma_settings),
        seeds: Vec::new(),
        detours: Default::default(),
        heartbeat_interval: Duration::from_millis(50),
        patience: PATIENCE,
    };
    adjust(&mut settings);
    let ((sender, events), is_stuck) = (mpsc::channel(), Arc::<AtomicBool>::default());
    let mesh = Mesh::new(settings, TestHost(sender, is_stuck.clone()));
    let ((_stop, stopped), running) = (oneshot::channel(), mesh.clone());
    listener.set_nonblocking(true).unwrap();
    thread::spawn(move || {
        runtime().block_on(async {
            tokio::spawn(running.run(tokio::net::TcpListener::from_std(listener).unwrap()));
            stopped.await
        })
    });
    Node { mesh, address, events, is_stuck, _stop }
}

fn key(byte: u8) -> Option<ClusterKey> {
    ClusterKey::derive(&[byte; 16]).ok()
}

/// Both ends send messages of these sizes at once, each in a turn of its own. Large ones go in pieces.
fn check_carries(links: [&mut BlockingLink; 2], sizes: &[usize]) {
    let mut random = fastrand::Rng::with_seed(7);
    let mut sent: Vec<_> = sizes.iter().map(|&size| vec![0; size]).collect();
    sent.iter_mut().for_each(|message| random.fill(message));
    let exchange = |link: &mut BlockingLink| {
        let (mut unsent, mut received) = (sent.iter(), Vec::new());
        loop {
            match unsent.next() {
                Some(message) if message.len() >= 50_000 => link
                    .queue_pieces(message.chunks(3 << 20).map(|piece| piece.to_vec().into()).collect())
                    .unwrap(),
                Some(message) => link.queue(message).unwrap(),
                None if received.len() == sent.len() && !link.has_unsent() => break,
                None => {}
            }
            link.turn(|message| received.push(message.to_vec())).unwrap();
        }
        assert!(received == sent);
    };
    thread::scope(|scope| links.map(|link| scope.spawn(|| exchange(link))).map(|end| end.join().unwrap()));
}

fn check_fails(link: &mut BlockingLink) -> String {
    let error = until(|| link.turn(|_| {}).err());
    assert_ne!(error.kind(), std::io::ErrorKind::TimedOut);
    error.to_string()
}

macro_rules! on_both_transports {
    ($($test:ident,)*) => {
        mod tcp {
            $(#[test] fn $test() { super::$test(super::Tcp) })*
        }
        mod rdma {
            $(#[test] #[ignore = "needs the lab"] fn $test() { super::$test(super::Rdma) })*
        }
    };
}

on_both_transports! {
    two_dialers_agree_on_one_link_with_and_without_tls,
    small_messages_keep_their_order,
    a_reader_that_pauses_holds_the_sender_back,
    a_message_over_the_limit_ends_the_link,
    a_dropped_link_fails_at_the_peer_and_is_replaced,
    a_heartbeat_is_repeated,
    a_stuck_node_loses_its_links_until_it_recovers,
    linked_nodes_that_join_different_clusters_part,
    both_sides_know_why_they_do_not_link,
    a_probe_measures_and_leaves_the_data_link_alone,
}

fn two_dialers_agree_on_one_link_with_and_without_tls(transport: Transport) {
    for has_key in [false, true] {
        let [a, b] = pair(transport, |settings| settings.key = if has_key { key(1) } else { None });
        let (mut at_a, mut at_b) = (a.link(transport), b.link(transport));
        assert_eq!(at_a.link().meter().is_encrypted, has_key);
        check_carries([&mut at_a, &mut at_b], &[0, 1, 100, 16 << 10, 8 << 20, 3, 70_000]);
        until(|| a.mesh.unlinked_seeds().is_empty().then_some(()));
        assert!(a.events.try_recv().is_err() && b.events.try_recv().is_err());
    }
}

fn small_messages_keep_their_order(transport: Transport) {
    let [a, b] = pair(transport, |_| {});
    // Around the limits of an inline send and of a buffer.
    let sizes: Vec<_> = (0..600).chain(32_740..32_780).collect();
    check_carries([&mut a.link(transport), &mut b.link(transport)], &sizes);
}

fn a_reader_that_pauses_holds_the_sender_back(transport: Transport) {
    let [a, b] = pair(transport, |_| {});
    let (mut sender, mut reader) = (a.link(transport), b.link(transport));
    let (mut sent, mut received) = (0, 0);
    while sender.link().is_writable() {
        sender.queue(&[1; 10_000]).unwrap();
        sender.turn(|_| {}).unwrap();
        sent += 1;
        assert!(sent < 100_000, "nothing holds the sender back");
    }
    sender.queue(&[1; 10_000]).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| until(|| sender.turn(|_| {}).map(|()| (!sender.has_unsent()).then_some(())).unwrap()));
        while received <= sent {
            reader.turn(|message| received += usize::from(message == [1; 10_000])).unwrap();
        }
    });
}

fn a_message_over_the_limit_ends_the_link(transport: Transport) {
    let [a, b] = pair(transport, |settings| settings.max_message_bytes = 100 + settings.id as usize);
    let (mut at_a, mut at_b) = (a.link(transport), b.link(transport));
    at_b.queue(&[0; 101]).unwrap();
    at_b.turn(|_| {}).unwrap();
    assert!(check_fails(&mut at_a).contains("over the limit"));
}

fn a_dropped_link_fails_at_the_peer_and_is_replaced(transport: Transport) {
    let [a, b] = pair(transport, |_| {});
    let (at_a, mut at_b) = (a.link(transport), b.link(transport));
    drop(at_a);
    check_fails(&mut at_b);
    drop(at_b);
    check_carries([&mut a.link(transport), &mut b.link(transport)], &[1, 70_000]);
}

fn a_heartbeat_is_repeated(transport: Transport) {
    let [a, b] = pair(transport, |_| {});
    let _links = (a.link(transport), b.link(transport));
    a.mesh.set_heartbeat("beat".into());
    for _ in 0..3 {
        b.next(|event| {
            matches!(event, Event::Heartbeat { peer: 0, heartbeat } if heartbeat == "beat").then_some(())
        });
    }
}

fn a_stuck_node_loses_its_links_until_it_recovers(transport: Transport) {
    let [a, b] = pair(transport, |settings| settings.patience = Duration::from_secs(1));
    let (at_a, mut at_b) = (a.link(transport), b.link(transport));
    a.is_stuck.store(true, Relaxed);
    check_fails(&mut at_b);
    drop(at_a);
    a.is_stuck.store(false, Relaxed);
    b.link(transport);
}

fn linked_nodes_that_join_different_clusters_part(transport: Transport) {
    let [a, b] = pair(transport, |_| {});
    let (mut at_a, mut at_b) = (a.link(transport), b.link(transport));
    a.mesh.set_cluster(1);
    b.mesh.set_cluster(2);
    check_fails(&mut at_a);
    check_fails(&mut at_b);
    drop((at_a, at_b));
    a.next(|event| matches!(event, Event::Misplaced { among: 2 }).then_some(()));
}

#[test]
fn nodes_link_while_their_versions_meet_and_part_when_the_cluster_version_leaves_one_behind() {
    let [old, new] = pair(Tcp, |settings| settings.versions = versions(2, 2 + settings.id as u16));
    let (mut at_old, mut at_new) = (old.link(Tcp), new.link(Tcp));
    check_carries([&mut at_old, &mut at_new], &[1]);
    new.mesh.set_cluster_version(ProtocolVersion(3));
    check_fails(&mut at_old);
    check_fails(&mut at_new);
    old.refusal("it speaks protocol version 3 and this node protocol version 2");
}

fn both_sides_know_why_they_do_not_link(transport: Transport) {
    let check = |adjust: fn(&mut Settings<u64>), causes: [&str; 2]| {
        for (node, cause) in pair(transport, adjust).iter().zip(causes) {
            node.refusal(cause);
            assert!(node.events.try_recv().is_err());
        }
    };
    check(
        |settings| settings.versions = if settings.id == 0 { versions(1, 1) } else { versions(2, 3) },
        [
            "it speaks protocol versions 2 to 3 and this node protocol version 1: give this node a newer build",
            "it speaks protocol version 1 and this node protocol versions 2 to 3: give it a newer build",
        ],
    );
    check(|settings| settings.key = key(settings.id as u8), ["not have this node's cluster key"; 2]);
    check(
        |settings| settings.key = key(1).filter(|_| settings.id == 0),
        ["it has no cluster key", "it has a cluster key"],
    );
    check(|settings| settings.id = 7, ["copies of one data directory"; 2]);
}

fn a_probe_measures_and_leaves_the_data_link_alone(transport: Transport) {
    let [a, b] = pair(transport, |_| {});
    let (mut at_a, mut at_b) = (a.link(transport), b.link(transport));
    let senders = [b.address.clone(), b.address.clone()];
    let measurements = runtime().block_on(a.mesh.measure(&senders, transport, Duration::from_millis(50)));
    assert!(matches!(measurements.unwrap()[..], [x, y] if x.bytes_per_second.min(y.bytes_per_second) > 0.0));
    assert_eq!(at_a.link().meter().received_bytes.get(), 0);
    check_carries([&mut at_a, &mut at_b], &[1]);
}

/// Node `odd` is changed, at first the one that listens and then the one that calls.
fn check_stays_on_tcp(change: fn(&mut Option<RdmaSettings>)) {
    for odd in [0, 1] {
        let [a, b] = pair(Rdma, |settings| {
            if settings.id == odd {
                change(&mut settings.rdma);
            }
        });
        check_carries([&mut a.link(Tcp), &mut b.link(Tcp)], &[1, 70_000]);
    }
}

#[test]
fn nodes_whose_rdma_does_not_work_link_over_tcp() {
    let [a, b] = pair(Rdma, |settings| settings.key = key(1));
    check_carries([&mut a.link(Tcp), &mut b.link(Tcp)], &[1, 70_000]);
}

#[test]
#[ignore = "needs the lab"]
fn a_peer_without_rdma_or_at_another_site_is_reached_over_tcp() {
    check_stays_on_tcp(|rdma| *rdma = None);
    check_stays_on_tcp(|rdma| rdma.as_mut().unwrap().site = "far".into());
}

#[test]
#[ignore = "needs the lab"]
fn both_sides_keep_to_their_rdma_address() {
    // No interface has this address, so it cannot be bound.
    check_stays_on_tcp(|rdma| rdma.as_mut().unwrap().address = "203.0.113.1".parse().ok());
}

#[test]
#[ignore = "needs the lab"]
fn encryption_is_off_only_if_both_sides_say_so() {
    for wishes in [[true, false], [false, true], [false, false]] {
        let [a, b] = pair(Rdma, |settings| {
            settings.key = key(1);
            settings.rdma = Some(RdmaSettings { encrypts: wishes[settings.id as usize], ..rdma_settings() });
        });
        let (mut at_a, mut at_b) = (a.link(Rdma), b.link(Rdma));
        check_carries([&mut at_a, &mut at_b], &[1, 70_000]);
        // Only TLS adds bytes on the way.
        let (sent, received) =
            (at_a.link().meter().sent_bytes.get(), at_b.link().meter().received_bytes.get());
        assert_eq!(received > sent, wishes.contains(&true));
    }
}

#[test]
#[ignore = "needs the lab"]
fn another_key_is_refused_also_without_encryption() {
    let nodes = pair(Rdma, |settings| {
        settings.key = key(settings.id as u8);
        settings.rdma = Some(RdmaSettings { encrypts: false, ..rdma_settings() });
    });
    nodes.iter().for_each(|node| node.refusal("not have this node's cluster key"));
}

/// The kernel's own counts, for the whole guest.
fn resources() -> String {
    let output = std::process::Command::new("rdma").args(["resource", "show"]).output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

#[test]
#[ignore = "needs the lab"]
fn two_hundred_reconnects_leak_nothing() {
    let [a, b] = pair(Rdma, |_| {});
    let open_files = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    // One queue pair is the kernel's own, and each end of the link has a queue pair and a region.
    let settled = || until(|| Some(resources()).filter(|counts| counts.contains("qp 3 cm_id 2 mr 2 ")));
    let mut first = None;
    for reconnects in 0..=200 {
        let mut links = [a.link(Rdma), b.link(Rdma)];
        check_carries(links.each_mut(), &[100]);
        if reconnects % 50 == 0 {
            let (counts, files) = (settled(), open_files());
            println!("after {reconnects} reconnects: {counts}, {files} open files");
            let (first_counts, first_files) = first.get_or_insert((counts.clone(), files));
            assert_eq!(counts, *first_counts);
            until(|| (open_files() <= *first_files).then_some(()));
        }
        links.rotate_left(reconnects % 2);
        let [dropped, mut other] = links;
        drop(dropped);
        check_fails(&mut other);
    }
}
