use resp::Protocol;
use ringleader_commands::{Block, Executed, resolve};

use crate::support::{Node, check};

/// A stream `s` with the ids 1-0 to `length`-0.
fn with_entries(length: usize) -> Node {
    let mut node = Node::new();
    (1..=length).for_each(|ms| drop(node.run(&format!("XADD s {ms} n {ms}"))));
    node
}

#[test]
fn ids_only_rise() {
    check(
        "XADD s 0-0 a b => -ERR The ID specified in XADD must be greater than 0-0
        XADD s NOMKSTREAM * a b => nil
        XADD s 0-* a b => '0-1'
        XADD s 5-18446744073709551615 a b => '5-18446744073709551615'
        XADD s 5-* a b => -ERR The ID specified in XADD is equal or smaller...
        XADD s * a b => '1700000000000-0'
        XADD s * a b => '1700000000000-1'
        XADD s * a b c => -ERR wrong number of arguments for 'xadd' command
        XADD s 1-x a b => -ERR Invalid stream ID specified as stream command argument
        XSETID s 1 => -ERR The ID specified in XSETID is smaller than the target stream top item
        XSETID s 18446744073709551615-18446744073709551615 => OK
        XADD s * a b => -ERR The stream has exhausted the last possible ID...
        XLEN s => 4
        TYPE s => stream
        GET s => -WRONGTYPE...",
    );
}

#[test]
fn ranges_run_both_ways_and_skip_deleted_entries() {
    with_entries(1000).check(
        "XDEL s 500 bad => -ERR Invalid stream ID...
        XDEL s 501 501 2000 => 1
        XRANGE s 500 502 => [['500-0' ['n' '500']] ['502-0' ['n' '502']]]
        XRANGE s (500 + COUNT 1 => [['502-0' ['n' '502']]]
        XREVRANGE s (1000-0 - COUNT 1 => [['999-0' ['n' '999']]]
        XRANGE s 9 1 => []
        XRANGE s - + COUNT 0 => nil
        XRANGE s - (0-0 => -ERR invalid end ID for the interval
        XRANGE missing - + => []",
    );
}

#[test]
fn approximate_trimming_takes_whole_blocks() {
    let mut node = with_entries(1050);
    node.check(
        "XTRIM s MAXLEN ~ 951 => 0
        XTRIM s MAXLEN ~ 0 LIMIT 99 => 0
        XTRIM s MAXLEN ~ 0 LIMIT 250 => 200
        XTRIM s MINID 231 => 30
        XTRIM s MINID ~ 450 => 170
        XTRIM s MAXLEN 1 LIMIT 1 => -ERR syntax error, LIMIT cannot be used without the special ~ option",
    );
    assert_eq!(node.notifications("XADD s MAXLEN ~ 600 * a b"), "xadd s");
    assert_eq!(node.notifications("XADD s MAXLEN ~ 500 * a b"), "xadd s, xtrim s");
    node.check("XLEN s => 552\nXTRIM s MAXLEN ~ 0 => 552\nEXISTS s => 1");
    assert_eq!(node.view.rows.len(), 1);
}

#[test]
fn an_append_to_a_long_stream_writes_little() {
    let mut node = with_entries(20_000);
    let (before, lookups) = (node.view.rows.clone(), node.view.lookups);
    node.run("XADD s MAXLEN ~ 20000 * a b");
    let written = node.view.rows.iter().filter(|&(key, value)| before.get(key) != Some(value));
    assert!(written.map(|(_, value)| value.len()).sum::<usize>() < 2048);
    assert!(node.view.lookups - lookups <= 4);
}

#[test]
fn a_waiting_xread_keeps_the_last_id_that_it_saw() {
    let mut node = with_entries(2);
    node.check(
        "XREAD COUNT 1 STREAMS missing s 0 0 => [['s' [['1-0' ['n' '1']]]]]
        XREAD STREAMS s t 0 => -ERR Unbalanced 'xread' list of streams...
        XREAD BLOCK -1 STREAMS s 0 => -ERR timeout is negative
        XREAD STREAMS s $ => nil",
    );
    assert_eq!(node.executed, Executed::Done);
    node.check("XREAD BLOCK 50 STREAMS s missing $ $ => nil");
    let retry = "XREAD BLOCK 50 STREAMS s missing 2-0 0-0".split(' ').map(str::as_bytes).collect::<Vec<_>>();
    let block = Block { timeout_ms: Some(50), retry: Some(resp::encode_request(&retry)) };
    assert_eq!(node.executed, Executed::WouldBlock(block));
    node.connection.protocol = Protocol::Resp3;
    node.check("XREAD BLOCK 0 STREAMS s 1 => {'s': [['2-0' ['n' '2']]]}");
}

#[test]
fn keys_are_found_after_options_that_look_like_streams() {
    let args: Vec<_> =
        "XREADGROUP GROUP streams streams NOACK STREAMS a b > >".split(' ').map(str::as_bytes).collect();
    assert_eq!(resolve(&args).unwrap().keys(&args).collect::<Vec<_>>(), [b"a", b"b"]);
}

#[test]
fn a_waiting_consumer_writes_at_most_once_a_second() {
    let mut node = Node::new();
    let wait = "XREADGROUP GROUP g c BLOCK 0 STREAMS s >";
    assert_eq!(node.notifications("XGROUP CREATE s g $ MKSTREAM"), "xgroup-create s");
    assert_eq!(node.notifications(wait), "xgroup-createconsumer s");
    // Every write to a key invalidates it.
    node.view.interest.is_tracking = true;
    node.check("sleep 999");
    assert_eq!(node.notifications(wait), "");
    assert_eq!(node.executed, Executed::WouldBlock(Block { timeout_ms: None, retry: None }));
    node.check("sleep 1");
    assert_ne!(node.notifications(wait), "");
    node.check("XINFO CONSUMERS s g => [['name' 'c' 'pending' 0 'idle' 0 'inactive' -1]]");
}

#[test]
fn entries_are_pending_until_acknowledged() {
    with_entries(4).check(
        "XGROUP CREATE s g 0 => OK
        XGROUP CREATE s g $ => -BUSYGROUP Consumer Group name already exists
        XREADGROUP GROUP g a STREAMS s missing > > => -NOGROUP No such key 'missing'...
        XREADGROUP GROUP g a COUNT 2 STREAMS s > => [['s' [['1-0' ['n' '1']] ['2-0' ['n' '2']]]]]
        XREADGROUP GROUP g b COUNT 1 STREAMS s > => [['s' [['3-0' ['n' '3']]]]]
        XREADGROUP GROUP g b NOACK STREAMS s > => [['s' [['4-0' ['n' '4']]]]]
        XPENDING s g => [3 '1-0' '3-0' [['a' '2'] ['b' '1']]]
        sleep 10
        XDEL s 1 => 1
        XREADGROUP GROUP g a STREAMS s 0 => [['s' [['1-0' nil] ['2-0' ['n' '2']]]]]
        XPENDING s g - + 9 a => [['1-0' 'a' 10 1] ['2-0' 'a' 0 2]]
        XPENDING s g IDLE 10 (1 + 9 => [['3-0' 'b' 10 1]]
        XACK s g 1 bad => -ERR Invalid stream ID...
        XACK s g 1 2 4 => 2
        XREADGROUP GROUP g a STREAMS s 0 => [['s' []]]
        XGROUP DELCONSUMER s g b => 1
        XPENDING s g => [0 nil nil nil]",
    );
}

#[test]
fn idle_entries_are_claimed_and_deleted_ones_dropped() {
    with_entries(5).check(
        "XGROUP CREATE s g 0 => OK
        XREADGROUP GROUP g a COUNT 4 STREAMS s > => [['s'...
        sleep 10
        XCLAIM s g b 11 1 => []
        XCLAIM s g b 10 1 5 => [['1-0' ['n' '1']]]
        XCLAIM s g b 0 5 FORCE JUSTID IDLE 3 RETRYCOUNT 7 => ['5-0']
        XCLAIM s g b 0 2 SOON => -ERR Unrecognized XCLAIM option 'SOON'
        XDEL s 2 => 1
        XAUTOCLAIM s g c 10 - COUNT 2 JUSTID => ['4-0' ['3-0'] ['2-0']]
        XAUTOCLAIM s g c 10 4 => ['0-0' [['4-0' ['n' '4']]] []]
        XPENDING s g - + 9 => [['1-0' 'b' 0 2] ['3-0' 'c' 0 1] ['4-0' 'c' 0 2] ['5-0' 'b' 3 7]]
        XPENDING s g - + 9 a => []",
    );
}

#[test]
fn lag_is_unknown_while_a_deleted_entry_is_ahead() {
    let groups =
        |position: &str| format!("XINFO GROUPS s => [['name' 'g' 'consumers' 1 'pending' 0 {position}]]");
    let read = |count| format!("XREADGROUP GROUP g c NOACK COUNT {count} STREAMS s > => [['s'...");
    let mut node = with_entries(5);
    node.check("XGROUP CREATE s g 0 => OK");
    node.check(&read(2));
    node.check(&groups("'last-delivered-id' '2-0' 'entries-read' 2 'lag' 3"));
    node.check("XDEL s 4 => 1");
    node.check(&groups("'last-delivered-id' '2-0' 'entries-read' 2 'lag' nil"));
    node.check(&read(9));
    node.check(&groups("'last-delivered-id' '5-0' 'entries-read' 5 'lag' 0"));
}

#[test]
fn xinfo_full_shows_groups_and_consumers() {
    with_entries(2).check(
        "XGROUP CREATE s g 0 => OK
        XREADGROUP GROUP g c STREAMS s > => [['s'...
        XINFO STREAM missing => -ERR no such key
        XINFO STREAM s FULL COUNT 1 => ['length' 2 'radix-tree-keys' 1 'radix-tree-nodes' 2 \
            'last-generated-id' '2-0' 'max-deleted-entry-id' '0-0' 'entries-added' 2 \
            'recorded-first-entry-id' '1-0' 'entries' [['1-0' ['n' '1']]] 'groups' [['name' 'g' \
            'last-delivered-id' '2-0' 'entries-read' 2 'lag' 0 'pel-count' 2 \
            'pending' [['1-0' 'c' 1700000000000 1]] 'consumers' [['name' 'c' 'seen-time' 1700000000000 \
            'active-time' 1700000000000 'pel-count' 2 'pending' [['1-0' 1700000000000 1]]]]]]]",
    );
}

#[test]
fn large_groups_leave_no_rows_behind() {
    let mut node = with_entries(5000);
    node.check("XGROUP CREATE s g 0 => OK");
    for consumer in 0..200 {
        node.run(&format!("XREADGROUP GROUP g consumer-{consumer} COUNT 10 STREAMS s >"));
    }
    node.check(
        "XAUTOCLAIM s g thief 0 - COUNT 1500 JUSTID => ['1501-0'...
        XREADGROUP GROUP g rest STREAMS s > => [['s'...
        XGROUP DELCONSUMER s g thief => 1500
        XPENDING s g => [3500 '1501-0' '5000-0'...
        XGROUP DESTROY s g => 1
        XTRIM s MAXLEN 0 => 5000",
    );
    assert_eq!(node.view.rows.len(), 1);
}
