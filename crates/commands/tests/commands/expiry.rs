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
