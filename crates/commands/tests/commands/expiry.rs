use ringleader_commands::{ReclaimCursor, reclaim_expired};

use crate::support::{Node, START_MS, check};

#[test]
fn every_unit_names_the_same_instant() {
    check(
        "SET k v PX 1600 => OK
        TTL k => 2
        PEXPIRETIME k => 1700000001600
        EXPIREAT k 1700000005 => 1
        PTTL k => 5000
        GETEX k PXAT 1700000009000 => 'v'
        EXPIRETIME k => 1700000009
        PERSIST k => 1
        PERSIST k => 0
        TTL k => -1
        GETEX missing EX 0 => -ERR invalid expire time in 'getex' command
        TTL missing => -2",
    );
}

#[test]
fn edits_keep_the_expiry_and_overwrites_clear_it() {
    check(
        "SETEX k 10 1 => OK
        INCR k => 2
        APPEND k 0 => 2
        SET k 5 KEEPTTL => OK
        RENAME k l => OK
        COPY l m => 1
        GETEX m => '5'
        TTL m => 10
        SET m 6 => OK
        TTL m => -1
        GETEX l PERSIST => '5'
        TTL l => -1",
    );
}

#[test]
fn conditions_treat_no_expiry_as_the_latest() {
    check(
        "SET k v => OK
        EXPIRE k 10 XX => 0
        EXPIRE k 10 GT => 0
        EXPIRE k 10 LT => 1
        EXPIRE k 20 NX => 0
        EXPIRE k 10 GT => 0
        EXPIRE k 20 XX GT => 1
        EXPIRE k 20 NX GT => -ERR NX and XX, GT or LT...
        EXPIRE k 20 SOON => -ERR Unsupported option SOON
        EXPIRE k 9223372036854775807 => -ERR invalid expire time in 'expire' command
        PEXPIRE k -9223372036854775808 => 1
        SET past v PXAT 1 => OK
        DBSIZE => 0",
    );
}

#[test]
fn a_slower_clock_cannot_revive_a_key_that_a_read_saw_expire() {
    for read in ["GET k => nil", "TTL k => -2", "SCAN 0 => ['0' []]", "KEYS * => []", "RANDOMKEY => nil"] {
        let mut node = Node::new();
        node.check(&format!("PSETEX k 10 v => OK\nsleep 9\nGET k => 'v'\nsleep 1\n{read}"));
        node.view.now_ms = START_MS;
        node.check("GET k => nil");
    }
}

#[test]
fn an_expiry_is_noted_wherever_it_lands() {
    let mut node = Node::new();
    node.check("SET a v PX 5 => OK\nRENAME a b => OK\nPEXPIRE b 3 => 1");
    let (a, b) = (ring::point_of(b"a"), ring::point_of(b"b"));
    assert_eq!(node.view.noted_expiries, [(a, START_MS + 5), (b, START_MS + 5), (b, START_MS + 3)]);
}

#[test]
fn reclaiming_clears_one_slot_in_bounded_steps() {
    let mut node = Node::new();
    for db in [0, 7, 15] {
        node.run(&format!("SELECT {db}"));
        for number in 0..20 {
            node.run(&format!("SET {{t}}due{number} v PX 10"));
            node.run(&format!("SET {{t}}later{number} v PX {}", 100 + db + number));
        }
        node.check("SET {t}forever v => OK\nSET elsewhere v PX 10 => OK");
    }
    node.view.now_ms += 50;
    node.view.noted_expiries.clear();
    let point = ring::point_of(b"t");

    let (mut resume, mut rows_seen) = (Some(ReclaimCursor::default()), 0);
    while let Some(from) = resume {
        let step = reclaim_expired(&mut node.view, &from, point..=point, 7).unwrap();
        assert!((1..=7).contains(&step.rows_seen));
        (resume, rows_seen) = (step.resume, rows_seen + step.rows_seen);
    }

    assert_eq!((rows_seen, node.view.rows.len()), (3 * 41, 3 * 22));
    assert_eq!(node.view.noted_expiries.iter().min(), Some(&(point, START_MS + 100)));
    node.view.assert_counts_are_exact();
}

#[test]
fn reclaiming_leaves_the_points_of_other_groups() {
    let mut node = Node::new();
    node.check("SET k v PX 1 => OK\nSET other v PX 1 => OK\nsleep 5");
    let point = ring::point_of(b"k");
    node.view.arcs = node.view.arcs.without(&[point..=point].into_iter().collect());
    reclaim_expired(&mut node.view, &ReclaimCursor::default(), point..=point, 10).unwrap();
    assert_eq!(node.view.rows.len(), 2);
}
