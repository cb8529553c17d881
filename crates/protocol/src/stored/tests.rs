use std::sync::Arc;

use bytes::Bytes;
use ring::{Arcs, Ring};
use volume::{Path, Volume};

use crate::*;

/// What [`sample`] was stored as in format 1.
const FORMAT_1: &[u8] = include_bytes!("../../tests/topology-format-1.bin");

const OLD: VersionRange = VersionRange::THIS_BUILD;
const NEW: VersionRange = VersionRange::TEST_BUILD;

/// In the middle of a rebalance, a move and a change of voters.
fn sample() -> Topology {
    let ids = [1, 2, 3].map(|number| NodeId::from_random(number << 40));
    let record = |id: NodeId, role| {
        let nvme = Some(Path { host: "nvme".into(), port: 4420, rdma: true });
        let addresses = Addresses { client: "c:1".into(), http: "h:2".into(), peer: "p:3".into(), nvme };
        let member = Member { id, name: format!("n{id}"), site: "east".into(), role, addresses };
        (id, NodeRecord { member, leaving: (role == Role::Router).then_some(5) })
    };
    let volume = Volume { id: 9, name: "pg".into(), uuid: [7; 16], blocks: 1 << 20, secret: None };
    let volume = VolumeRecord { volume, state: VolumeState::Restoring, created: 3, changed: 4 };
    let mut topology = Topology {
        cluster: 0x80,
        version: 12,
        replicas: 1,
        nodes: [record(ids[0], Role::Voter), record(ids[1], Role::Voter), record(ids[2], Role::Router)]
            .into(),
        removed: [NodeId::from_random(4 << 40)].into(),
        abandoned: [NodeId::from_random(5 << 40)].into(),
        groups: Default::default(),
        ring: Ring::of(1),
        reshape: None,
        last_move: 6,
        next_group: CONTROL_GROUP,
        next_serial: 7,
        users: users_of(None).clone(),
        volumes: VolumeRegistry { entries: [(9, volume)].into(), path_numbers: [(ids[0], 2)].into() },
        notified: commands::Classes::EXPIRED,
        rebalancing: Some(11),
        cluster_version: ProtocolVersion::BASE,
        upgrade: None,
    };
    for arcs in [Arcs::default(), Arcs::whole_ring().clone(), Arcs::default()] {
        topology.add_group(&ids[..1], arcs);
    }
    topology.set_voters(1, &ids[1..2]);
    topology.groups.entry(1).and_modify(|plan| {
        plan.last_arrival = 6;
        plan.wish = Some(LeaderWish { node: ids[1], pinned: true, pending: Some(10) });
        plan.forced = Some(Forced { generation: 8, voters: plan.founders.clone() });
    });
    topology.begin_reshape(Ring::of(2), Some(1));
    topology
}

fn upgrading() -> Topology {
    Topology { upgrade: Some(Upgrade { version: 12, target: ProtocolVersion::TEST }), ..sample() }
}

#[test]
fn a_topology_of_format_1_is_read_whole_and_its_rebalance_goes_on() {
    assert_eq!(Topology::from_record(FORMAT_1), Ok(sample()));
}

#[test]
fn every_membership_of_format_1_is_read() {
    let (held, lost_names) = (Arc::new(sample()), ["n2".to_owned()].into());
    for (bytes, expected) in [
        (vec![0], StoredMembership::Alone),
        ([&[1], FORMAT_1].concat(), StoredMembership::Voted(held.clone())),
        ([&[2], FORMAT_1].concat(), StoredMembership::Member(held.clone())),
        ([&[3], FORMAT_1, b"\x01\x02n2"].concat(), StoredMembership::Recovering { held, lost_names }),
    ] {
        assert_eq!(StoredMembership::decode(Some(&bytes.into()), OLD).as_ref(), Ok(&expected));
        assert_eq!(StoredMembership::decode(Some(&expected.encode(OLD)), OLD), Ok(expected));
    }
}

#[test]
fn format_2_keeps_every_field() {
    let risen = Topology { rebalancing: None, cluster_version: ProtocolVersion::TEST, ..upgrading() };
    for topology in [sample(), upgrading(), risen] {
        assert_eq!(Topology::from_record(&topology.to_record()), Ok(topology));
    }
}

#[test]
fn only_a_build_that_supports_an_upgrade_promises_to_stay() {
    let stored = StoredMembership::Member(Arc::new(upgrading()));
    let read_by_old = |writer| StoredMembership::decode(Some(&stored.encode(writer)), OLD);
    assert_eq!(read_by_old(OLD).as_ref(), Ok(&stored));
    assert_eq!(
        read_by_old(NEW),
        Err(MembershipError::BuildTooOld { required: ProtocolVersion::TEST, build: OLD })
    );
}

#[test]
fn a_membership_of_a_later_version_is_refused_whatever_follows_its_start() {
    let bytes = Bytes::from_static(b"\x80\x00\xe8\x07\xff\xff");
    let too_old = MembershipError::BuildTooOld { required: ProtocolVersion::TEST, build: OLD };
    assert_eq!(StoredMembership::decode(Some(&bytes), OLD), Err(too_old));
}

#[test]
fn a_build_that_has_dropped_the_cluster_version_is_refused() {
    let (bytes, build) =
        (StoredMembership::Member(Arc::new(sample())).encode(OLD), VersionRange::only(ProtocolVersion::TEST));
    let too_new = MembershipError::BuildTooNew { cluster_version: ProtocolVersion::BASE, build };
    assert_eq!(StoredMembership::decode(Some(&bytes), build), Err(too_new));
}

#[test]
fn golden_bytes() {
    golden::Golden::default()
        .with::<super::topology::Record>("topology, after the marker")
        .with::<(ProtocolVersion, StoredMembership<Bytes>)>("membership, after the marker")
        .check("golden/disk.txt");
    assert_eq!(sample().to_record()[..3], [0x80, 0, 0]);
    assert_eq!(StoredMembership::Alone.encode(OLD)[..], [0x80, 0, 2, 0]);
}
