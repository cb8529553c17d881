//! `CLUSTER`, which lets Redis Cluster clients go straight to a key's leader. Every node is a master.

use std::ops::RangeInclusive;

use resp::Writer;
use ring::SLOTS;

use crate::failure::Checked;
use crate::parse::Args;
use crate::{Context, SlotMap, SlotNode};

pub(crate) fn keyslot(_: &mut Context, args: Args, out: &mut Writer) -> Checked {
    out.integer(ring::slot_of(ring::point_of(args[2])).into());
    Ok(())
}

pub(crate) fn myid(context: &mut Context, _: Args, out: &mut Writer) -> Checked {
    out.bulk(context.server.slot_map().myself);
    Ok(())
}

pub(crate) fn slots(context: &mut Context, _: Args, out: &mut Writer) -> Checked {
    let map = context.server.slot_map();
    out.array(led_ranges(&map).count());
    for (slots, leader) in led_ranges(&map) {
        out.array(3);
        write_ends(slots, out);
        out.array(4);
        out.bulk(&leader.host);
        out.integer(leader.port.into());
        out.bulk(&leader.id);
        out.map(0);
    }
    Ok(())
}

pub(crate) fn shards(context: &mut Context, _: Args, out: &mut Writer) -> Checked {
    let map = context.server.slot_map();
    out.array(map.nodes.len());
    for (index, node) in map.nodes.iter().enumerate() {
        out.map(2);
        out.bulk("slots");
        out.array(2 * ranges_of(&map, index).count());
        ranges_of(&map, index).for_each(|slots| write_ends(slots, out));
        out.bulk("nodes");
        out.array(1);
        write_shard_node(node, out);
    }
    Ok(())
}

fn write_shard_node(node: &SlotNode, out: &mut Writer) {
    out.map(7);
    ["id", &node.id, "port"].into_iter().for_each(|text| out.bulk(text));
    out.integer(node.port.into());
    let texts = ["ip", &node.host, "endpoint", &node.host, "role", "master", "replication-offset"];
    texts.into_iter().for_each(|text| out.bulk(text));
    out.integer(0);
    out.bulk("health");
    out.bulk(if node.up { "online" } else { "fail" });
}

pub(crate) fn nodes(context: &mut Context, _: Args, out: &mut Writer) -> Checked {
    let map = context.server.slot_map();
    let mut text = String::new();
    for (index, SlotNode { id, host, port, peer_port, up }) in map.nodes.iter().enumerate() {
        let myself = if *id == map.myself { "myself," } else { "" };
        let (failed, link) = if *up { ("", "connected") } else { (",fail", "disconnected") };
        text += &format!("{id} {host}:{port}@{peer_port} {myself}master{failed} - 0 0 0 {link}");
        text.extend(ranges_of(&map, index).map(|slots| match slots.clone().into_inner() {
            (first, last) if first == last => format!(" {first}"),
            (first, last) => format!(" {first}-{last}"),
        }));
        text.push('\n');
    }
    out.verbatim(&text);
    Ok(())
}

pub(crate) fn info(context: &mut Context, _: Args, out: &mut Writer) -> Checked {
    let map = context.server.slot_map();
    let assigned: usize = led_ranges(&map).map(|(slots, _)| slots.len()).sum();
    let ok: usize = led_ranges(&map).filter(|(_, leader)| leader.up).map(|(slots, _)| slots.len()).sum();
    let state = if ok == SLOTS { "ok" } else { "fail" };
    let (failed, known) = (assigned - ok, map.nodes.len());
    let leaders = (0..known).filter(|&index| ranges_of(&map, index).next().is_some()).count();
    out.verbatim(&format!(
        "cluster_state:{state}\r\ncluster_slots_assigned:{assigned}\r\ncluster_slots_ok:{ok}\r\n\
         cluster_slots_pfail:0\r\ncluster_slots_fail:{failed}\r\ncluster_known_nodes:{known}\r\n\
         cluster_size:{leaders}\r\ncluster_current_epoch:0\r\ncluster_my_epoch:0\r\n"
    ));
    Ok(())
}

fn led_ranges(map: &SlotMap) -> impl Iterator<Item = (&RangeInclusive<u16>, &SlotNode)> {
    map.ranges.iter().filter_map(|(slots, leader)| Some((slots, map.nodes.get(*leader)?)))
}

fn ranges_of(map: &SlotMap, node: usize) -> impl Iterator<Item = &RangeInclusive<u16>> {
    map.ranges.iter().filter(move |(_, leader)| *leader == node).map(|(slots, _)| slots)
}

fn write_ends(slots: &RangeInclusive<u16>, out: &mut Writer) {
    out.integer((*slots.start()).into());
    out.integer((*slots.end()).into());
}
