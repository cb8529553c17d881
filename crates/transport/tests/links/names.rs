//! Names that lead to the wrong node for a while, or to several.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::*;

/// What stands in for DNS. Each test has names of its own.
static NAMES: Mutex<BTreeMap<String, Vec<SocketAddr>>> = Mutex::new(BTreeMap::new());

pub fn resolve(name: &str) -> Vec<SocketAddr> {
    NAMES.lock().unwrap().get(name).cloned().unwrap_or_default()
}

fn point(name: &str, nodes: &[&Node]) {
    let addresses = nodes.iter().map(|node| node.address.parse().unwrap()).collect();
    NAMES.lock().unwrap().insert(name.to_owned(), addresses);
}

fn node(id: u64, seeds: &[&str], adjust: impl FnOnce(&mut Settings<u64>)) -> Node {
    start(id, TcpListener::bind("127.0.0.1:0").unwrap(), Tcp, |settings| {
        settings.seeds = seeds.iter().map(ToString::to_string).collect();
        adjust(settings);
    })
}

/// It dials nobody, so it is linked only if it is found.
fn passive(id: u64) -> Node {
    node(id, &[], |_| {})
}

#[test]
fn a_name_that_led_to_the_node_itself_is_tried_again() {
    let (dialer, peer) = (node(0, &["self:1"], |_| {}), passive(1));
    point("self:1", &[&dialer]);
    until(|| dialer.mesh.unlinked_seeds().is_empty().then_some(()));
    point("self:1", &[&peer]);
    check_carries([&mut dialer.link(Tcp), &mut peer.link(Tcp)], &[1]);
}

#[test]
fn a_name_that_led_to_a_node_that_stays_linked_is_tried_again() {
    let (dialer, first, second) = (node(0, &["first:1", "second:1"], |_| {}), passive(1), passive(2));
    ["first:1", "second:1"].into_iter().for_each(|name| point(name, &[&first]));
    let _links = (dialer.link(Tcp), first.link(Tcp));
    // This is what `init` waits for.
    dialer.refusal("the same node as first:1");
    point("second:1", &[&second]);
    let _links = (dialer.link(Tcp), second.link(Tcp));
    until(|| dialer.mesh.unlinked_seeds().is_empty().then_some(()));
    assert!(first.events.try_recv().is_err(), "the checks disturbed a link");
}

#[test]
fn a_name_that_led_to_a_node_with_no_other_name_is_tried_again() {
    let (dialer, stranger, peer) = (node(0, &["only:1"], |_| {}), passive(1), passive(2));
    point("only:1", &[&stranger]);
    let _links = (dialer.link(Tcp), stranger.link(Tcp));
    point("only:1", &[&peer]);
    peer.link(Tcp);
}

#[test]
fn a_name_that_led_to_nodes_that_refuse_is_tried_again() {
    let (dialer, peer) = (node(0, &["refusing:1"], |_| {}), passive(1));
    dialer.mesh.set_cluster(1);
    let foreigner = passive(2);
    foreigner.mesh.set_cluster(2);
    dialer.refusal("no address");
    for (wrong, cause) in [
        (foreigner, "another cluster"),
        (node(0, &[], |settings| settings.process = 9), "copies of one data directory"),
        (node(3, &[], |settings| settings.versions = versions(9, 9)), "protocol version 9"),
        (node(4, &[], |settings| settings.key = key(1)), "cluster key"),
    ] {
        point("refusing:1", &[&wrong]);
        dialer.refusal(cause);
    }
    point("refusing:1", &[&peer]);
    let first = dialer.next(Some);
    assert!(matches!(first, Event::Linked { peer: 1, .. }), "the node was told that it is misplaced");
}

#[test]
fn every_address_of_a_name_is_tried() {
    let (dialer, peers) = (node(0, &["many:1"], |_| {}), [passive(1), passive(2)]);
    let refusing = node(3, &[], |settings| settings.versions = versions(9, 9));
    point("many:1", &[&dialer, &refusing, &peers[0], &peers[1]]);
    let _links = (peers[0].link(Tcp), peers[1].link(Tcp));
    until(|| dialer.mesh.unlinked_seeds().is_empty().then_some(()));
}
