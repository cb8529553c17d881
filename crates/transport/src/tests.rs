//! Meshes on loopback sockets.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::net::TcpListener;

use crate::{ClusterKey, DataLink, Event, Host, Mesh, Settings};

struct TestHost(Sender<Event<u64>>, Arc<AtomicBool>);

impl Host<u64> for TestHost {
    fn deliver(&self, event: Event<u64>) {
        let _ = self.0.send(event);
    }

    fn is_stuck(&self) -> bool {
        self.1.load(Relaxed)
    }
}

struct Node {
    mesh: Arc<Mesh<u64>>,
    events: Receiver<Event<u64>>,
    is_stuck: Arc<AtomicBool>,
}

impl Node {
    async fn next<T>(&self, mut pick: impl FnMut(Event<u64>) -> Option<T>) -> T {
        until(|| self.events.try_iter().find_map(&mut pick)).await
    }

    async fn link(&self) -> DataLink {
        self.next(|event| if let Event::Linked { link, .. } = event { Some(link) } else { None }).await
    }

    async fn refusal(&self, text: &str) {
        until(|| self.mesh.unlinked_seeds().into_iter().find(|(_, cause)| cause.contains(text))).await;
    }
}

async fn until<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting");
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

/// Nodes 0 and 1, which both dial both addresses.
async fn pair(adjust: impl Fn(&mut Settings<u64>)) -> [Node; 2] {
    let bind = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
    let listeners = [(0, bind().await), (1, bind().await)];
    let seeds: Vec<_> =
        listeners.iter().map(|(_, listener)| listener.local_addr().unwrap().to_string()).collect();
    listeners.map(|(id, listener)| {
        let mut settings = Settings {
            id,
            incarnation: 1,
            process: id,
            introduction: Bytes::new(),
            message_format: 1,
            max_message_bytes: 8 << 20,
            key: None,
            seeds: seeds.clone(),
            detours: Default::default(),
            pulse_interval: Duration::from_millis(10),
            patience: Duration::from_secs(60),
        };
        adjust(&mut settings);
        let ((sender, events), is_stuck) = (mpsc::channel(), Arc::<AtomicBool>::default());
        let mesh = Mesh::new(settings, TestHost(sender, is_stuck.clone()));
        tokio::spawn(mesh.clone().run(listener));
        Node { mesh, events, is_stuck }
    })
}

fn key(byte: u8) -> Option<ClusterKey> {
    ClusterKey::derive(&[byte; 16]).ok()
}

async fn check_carries_messages(from: &mut DataLink, to: &mut DataLink) {
    let sizes = [0, 1, 100, 16 << 10, 8 << 20, 3, 70_000];
    let sent = sizes.map(|size| (0..size).map(|index| (index % 251) as u8).collect::<Vec<_>>());
    sent.iter().for_each(|message| from.queue(|out| out.write_all(message)).unwrap());
    let (mut received, mut scratch) = (Vec::new(), vec![0; 50_000]);
    until(|| {
        from.flush().unwrap();
        to.receive(&mut scratch, |message| {
            received.push(message.to_vec());
            Ok(())
        })
        .unwrap();
        (received.len() == sent.len()).then_some(())
    })
    .await;
    assert!(received == sent);
}

async fn failure_of(link: &mut DataLink) {
    until(|| link.receive(&mut [0; 64], |_| Ok(())).err()).await;
}

#[tokio::test]
async fn two_dialers_agree_on_one_link_with_and_without_tls() {
    for has_key in [false, true] {
        let [a, b] = pair(|settings| settings.key = if has_key { key(1) } else { None }).await;
        let (mut at_a, mut at_b) = (a.link().await, b.link().await);
        check_carries_messages(&mut at_a, &mut at_b).await;
        check_carries_messages(&mut at_b, &mut at_a).await;
        until(|| a.mesh.unlinked_seeds().is_empty().then_some(())).await;
        assert!(a.events.try_recv().is_err() && b.events.try_recv().is_err());
    }
}

#[tokio::test]
async fn a_dropped_link_fails_at_the_peer_and_is_replaced() {
    let [a, b] = pair(|_| {}).await;
    drop(a.link().await);
    failure_of(&mut b.link().await).await;
    check_carries_messages(&mut a.link().await, &mut b.link().await).await;
}

#[tokio::test]
async fn a_pulse_is_repeated() {
    let [a, b] = pair(|_| {}).await;
    a.mesh.set_pulse("beat".into());
    for _ in 0..3 {
        b.next(|event| matches!(event, Event::Pulse { peer: 0, pulse } if pulse == "beat").then_some(()))
            .await;
    }
}

#[tokio::test]
async fn a_stuck_node_loses_its_links_until_it_recovers() {
    let [a, b] = pair(|settings| settings.patience = Duration::from_secs(1)).await;
    let (_at_a, mut at_b) = (a.link().await, b.link().await);
    a.is_stuck.store(true, Relaxed);
    failure_of(&mut at_b).await;
    drop(_at_a);
    a.is_stuck.store(false, Relaxed);
    b.link().await;
}

#[tokio::test]
async fn linked_nodes_that_join_different_clusters_part() {
    let [a, b] = pair(|_| {}).await;
    let (mut at_a, mut at_b) = (a.link().await, b.link().await);
    a.mesh.set_cluster(1);
    b.mesh.set_cluster(2);
    failure_of(&mut at_a).await;
    failure_of(&mut at_b).await;
    drop((at_a, at_b));
    a.next(|event| matches!(event, Event::Misplaced { among: 2 }).then_some(())).await;
}

#[tokio::test]
async fn both_sides_know_why_they_do_not_link() {
    async fn check(adjust: fn(&mut Settings<u64>), causes: [&str; 2]) {
        for (node, cause) in pair(adjust).await.iter().zip(causes) {
            node.refusal(cause).await;
            assert!(node.events.try_recv().is_err());
        }
    }
    check(|settings| settings.message_format = settings.id as u32, ["wire format"; 2]).await;
    check(|settings| settings.key = key(settings.id as u8), ["not have this node's cluster key"; 2]).await;
    check(
        |settings| settings.key = key(1).filter(|_| settings.id == 0),
        ["it has no cluster key", "it has a cluster key"],
    )
    .await;
    check(|settings| settings.id = 7, ["copies of one data directory"; 2]).await;
}
