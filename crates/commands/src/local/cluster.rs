//! `CLUSTER`, which lets Redis Cluster clients go straight to a key's leader, and find the next when it fails.

use std::ops::RangeInclusive;

use resp::Writer;

use crate::failure::{Checked, Refusal, ensure};
use crate::parse::Args;
use crate::{Connection, Context};

/// The cluster as Redis Cluster clients see it. It is a hint: any node answers for any key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SlotMap {
    /// This node is the first.
    pub nodes: Vec<SlotNode>,
    /// They cover every slot, as clients demand. Empty while the node is in no cluster.
    pub ranges: Vec<SlotRange>,
    /// How many slots have keys whose group has no leader.
    pub failed_slots: usize,
}

/// Nodes are indexes into [`SlotMap::nodes`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlotRange {
    pub slots: RangeInclusive<u16>,
    pub master: usize,
    /// Many clients forget their seeds, and know only the nodes that they find here.
    pub replicas: Vec<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SlotNode {
    /// 40 hexadecimal digits.
    pub id: String,
    pub host: String,
    pub port: u16,
    pub peer_port: u16,
    pub up: bool,
    /// The Unix time at which it was last heard, or 0 without a link to it.
    pub heard_ms: u64,
    /// The highest Raft term among the groups that it leads.
    pub epoch: u64,
}

impl SlotMap {
    fn slots_of(&self, node: usize) -> impl Iterator<Item = &RangeInclusive<u16>> {
        self.ranges.iter().filter(move |range| range.master == node).map(|range| &range.slots)
    }

    /// `NODES` and `SHARDS` give a node one role. It is a replica only if it is the master of no slot.
    fn master_of(&self, node: usize) -> Option<usize> {
        let followed = self.ranges.iter().find(|range| range.replicas.contains(&node))?;
        self.slots_of(node).next().is_none().then_some(followed.master)
    }
}

pub(crate) fn keyslot(_: &mut Context, args: Args, out: &mut Writer) -> Checked {
    out.integer(ring::slot_of(ring::point_of(args[2])).into());
    Ok(())
}

pub(crate) fn myid(context: &mut Context, _: Args, out: &mut Writer) -> Checked {
    out.bulk(&context.server.slot_map().nodes[0].id);
    Ok(())
}

/// A client would take an empty map for the truth and forget every node. After an error it asks the next.
fn known_map(context: &Context) -> Checked<SlotMap> {
    let map = context.server.slot_map();
    ensure(!map.ranges.is_empty(), Refusal::new("CLUSTERDOWN this node is in no cluster yet"))?;
    Ok(map)
}

pub(crate) fn slots(context: &mut Context, _: Args, out: &mut Writer) -> Checked {
    let (map, hides_replicas) = (known_map(context)?, strays_to_replicas(context.connection));
    out.array(map.ranges.len());
    for SlotRange { slots, master, replicas } in &map.ranges {
        let replicas = if hides_replicas { &[] } else { &replicas[..] };
        out.array(3 + replicas.len());
        write_ends(slots, out);
        for node in [master].into_iter().chain(replicas).map(|&index| &map.nodes[index]) {
            out.array(4);
            out.bulk(&node.host);
            out.integer(node.port.into());
            out.bulk(&node.id);
            out.map(0);
        }
    }
    Ok(())
}

/// ioredis says `READONLY` to every replica. Before 6.2, it may then use them for everything once its masters are
/// gone, until a `MOVED` that never comes here, and so would read stale values unasked. It keeps its seeds.
fn strays_to_replicas(connection: &Connection) -> bool {
    let version = connection.library_version.split('.').map_while(|number| number.parse::<u32>().ok());
    connection.name.starts_with("ioredis-cluster(refresher)") && version.lt([6, 2])
}

pub(crate) fn shards(context: &mut Context, _: Args, out: &mut Writer) -> Checked {
    let map = known_map(context)?;
    let masters: Vec<_> = (0..map.nodes.len()).map(|node| map.master_of(node)).collect();
    let nodes_under = |master| (0..masters.len()).filter(|&node| masters[node] == master).collect::<Vec<_>>();
    let shards = nodes_under(None);
    out.array(shards.len());
    for master in shards {
        out.map(2);
        out.bulk("slots");
        out.array(2 * map.slots_of(master).count());
        map.slots_of(master).for_each(|slots| write_ends(slots, out));
        out.bulk("nodes");
        let replicas = nodes_under(Some(master));
        out.array(1 + replicas.len());
        write_shard_node(&map.nodes[master], "master", out);
        replicas.into_iter().for_each(|replica| write_shard_node(&map.nodes[replica], "replica", out));
    }
    Ok(())
}

fn write_shard_node(node: &SlotNode, role: &str, out: &mut Writer) {
    out.map(6);
    ["id", &node.id, "port"].into_iter().for_each(|text| out.bulk(text));
    out.integer(node.port.into());
    let health = if node.up { "online" } else { "fail" };
    let texts = ["ip", &node.host, "endpoint", &node.host, "role", role, "health", health];
    texts.into_iter().for_each(|text| out.bulk(text));
}

/// No ping is ever outstanding, because nodes send heartbeats unasked.
pub(crate) fn nodes(context: &mut Context, _: Args, out: &mut Writer) -> Checked {
    let map = known_map(context)?;
    let mut text = String::new();
    for (index, SlotNode { id, host, port, peer_port, up, heard_ms, epoch }) in map.nodes.iter().enumerate() {
        let myself = if index == 0 { "myself," } else { "" };
        let (role, master, epoch) = match map.master_of(index).map(|master| &map.nodes[master]) {
            Some(master) => ("slave", &master.id[..], master.epoch),
            None => ("master", "-", *epoch),
        };
        let (failed, link) = if *up { ("", "connected") } else { (",fail", "disconnected") };
        text += &format!(
            "{id} {host}:{port}@{peer_port} {myself}{role}{failed} {master} 0 {heard_ms} {epoch} {link}"
        );
        text.extend(map.slots_of(index).map(|slots| match slots.clone().into_inner() {
            (first, last) if first == last => format!(" {first}"),
            (first, last) => format!(" {first}-{last}"),
        }));
        text.push('\n');
    }
    out.verbatim(&text);
    Ok(())
}

/// No slot is ever only suspected of failing: a group has a leader or not.
pub(crate) fn info(context: &mut Context, _: Args, out: &mut Writer) -> Checked {
    let map = context.server.slot_map();
    let assigned: usize = map.ranges.iter().map(|range| range.slots.len()).sum();
    let (failed, known) = (map.failed_slots, map.nodes.len());
    let ok = assigned - failed;
    let state = if ok == ring::SLOTS { "ok" } else { "fail" };
    let masters = (0..known).filter(|&node| map.slots_of(node).next().is_some()).count();
    out.verbatim(&format!(
        "cluster_state:{state}\r\ncluster_slots_assigned:{assigned}\r\ncluster_slots_ok:{ok}\r\n\
         cluster_slots_pfail:0\r\ncluster_slots_fail:{failed}\r\ncluster_known_nodes:{known}\r\n\
         cluster_size:{masters}\r\n"
    ));
    Ok(())
}

fn write_ends(slots: &RangeInclusive<u16>, out: &mut Writer) {
    out.integer((*slots.start()).into());
    out.integer((*slots.end()).into());
}
