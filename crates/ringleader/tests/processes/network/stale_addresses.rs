//! Nodes behind forwarding ports, which lead to the wrong node for a while as stale names do.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::Result;
use testbed::{retry, wait_until};

use crate::support::*;

const MAX_CONNECTIONS: usize = 10_000;

struct Forwarder {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

struct State {
    target: SocketAddr,
    /// Those that reached a target since the last cut.
    connections: Vec<TcpStream>,
}

impl Forwarder {
    fn to(target: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let state = Arc::new(Mutex::new(State { target, connections: Vec::new() }));
        let (address, weak) = (listener.local_addr()?, Arc::downgrade(&state));
        thread::spawn(move || {
            for caller in listener.incoming().take(MAX_CONNECTIONS).flatten() {
                let Some(state) = weak.upgrade() else { return };
                // A target that is down shows as a closed connection.
                drop(state.lock().unwrap().forward(caller));
            }
        });
        Ok(Self { address, state })
    }

    fn retarget(&self, target: SocketAddr) {
        self.state.lock().unwrap().target = target;
    }

    fn connection_count(&self) -> usize {
        self.state.lock().unwrap().connections.len()
    }

    fn cut(&self) {
        let connections = std::mem::take(&mut self.state.lock().unwrap().connections);
        connections.iter().for_each(|connection| drop(connection.shutdown(Shutdown::Both)));
    }
}

impl State {
    fn forward(&mut self, caller: TcpStream) -> io::Result<()> {
        let target = TcpStream::connect(self.target)?;
        self.connections.push(caller.try_clone()?);
        for (mut from, mut to) in [(caller.try_clone()?, target.try_clone()?), (target, caller)] {
            to.set_nodelay(true)?;
            thread::spawn(move || {
                drop(io::copy(&mut from, &mut to));
                to.shutdown(Shutdown::Both)
            });
        }
        Ok(())
    }
}

#[test]
fn two_nodes_that_swap_addresses_behind_stale_names_link_again() -> Result<()> {
    let mut cluster = three_nodes().build()?;
    let names =
        cluster.nodes.iter().map(|node| Forwarder::to(node.ports.peer())).collect::<Result<Vec<_>>>()?;
    for (node, name) in cluster.nodes.iter_mut().zip(&names) {
        node.args.push(format!("--advertise-peer={}", name.address));
        node.join = names.iter().map(|name| name.address.to_string()).collect::<Vec<_>>().join(",");
    }
    cluster.start_all()?;
    cluster.init()?;
    write_keys(&cluster.nodes[0], 1..=10)?;

    // With the third node down, all that passes through the names is of these two.
    cluster.kill_all();
    names.iter().for_each(Forwarder::cut);
    let [one, other, _] = &mut cluster.nodes[..] else { unreachable!() };
    std::mem::swap(&mut one.ports, &mut other.ports);
    for (node, name_of_the_other) in [(&mut *one, &names[1]), (&mut *other, &names[0])] {
        node.start()?;
        wait_until("a node to reach itself", || Ok(name_of_the_other.connection_count() > 0))?;
    }
    // Their own names lead them to each other, so the cluster serves.
    retry("a write", || write_keys(one, 11..=11))?;

    names[0].retarget(one.ports.peer());
    names[1].retarget(other.ports.peer());
    names.iter().for_each(Forwarder::cut);
    retry("a write after the link dropped", || write_keys(one, 12..=20))?;
    check_keys(other, 1..=20)
}

#[test]
fn a_node_outlives_a_stale_name_that_leads_to_another_cluster() -> Result<()> {
    let (mut ours, theirs) = (three_nodes().start()?, one_node().start()?);
    write_keys(&ours.nodes[0], 1..=3)?;
    ours.kill_all();
    let name = Forwarder::to(theirs.nodes[0].ports.peer())?;
    ours.nodes[0].join = name.address.to_string();
    ours.nodes[0].start()?;
    wait_for_log(&ours.nodes[0], "it belongs to another cluster")?;
    name.retarget(ours.nodes[1].ports.peer());
    ours.nodes[1].start()?;
    retry("a read", || check_keys(&ours.nodes[0], 1..=3))
}
