use ringleader_commands::{Block, Executed};

use crate::support::{Node, check};

#[test]
fn elements_are_reached_by_index() {
    check(
        r#"
        LPUSHX l a => 0
        RPUSH l c d => 2
        LPUSH l b a => 4
        RPUSHX l e => 5
        LRANGE l 0 -1 => ['a' 'b' 'c' 'd' 'e']
        LRANGE l -100 1 => ['a' 'b']
        LRANGE l 3 9223372036854775807 => ['d' 'e']
        LRANGE l 0 -100 => []
        LRANGE l 3 1 => []
        LINDEX l -1 => 'e'
        LINDEX l 5 => nil
        LINDEX l -6 => nil
        LINDEX nothing x => nil
        LSET l -2 D => OK
        LSET l 5 x => -ERR index out of range
        LSET nothing x x => -ERR no such key
        LTRIM l 1 -2 => OK
        LRANGE l 0 -1 => ['b' 'c' 'D']
        LLEN l => 3
        LTRIM l 2 1 => OK
        EXISTS l => 0
        "#,
    );
}

#[test]
fn elements_are_searched() {
    check(
        r#"
        RPUSH l a b a a c a => 6
        LPOS l a => 0
        LPOS l a RANK 2 COUNT 2 => [2 3]
        LPOS l a RANK -1 COUNT 0 => [5 3 2 0]
        LPOS l a COUNT 0 MAXLEN 3 => [0 2]
        LPOS l x => nil
        LPOS l x COUNT 1 => []
        LPOS l a RANK 0 => -ERR RANK can't be zero: use 1 to start from the first match, 2 from the second...
        LPOS l a COUNT -1 => -ERR COUNT can't be negative
        LPOS l a MAXLEN x => -ERR MAXLEN can't be negative
        LINSERT l BEFORE c x => 7
        LINSERT l AFTER a y => 8
        LINSERT l AFTER q y => -1
        LINSERT nothing AFTER q y => 0
        LINSERT l UNDER a y => -ERR syntax error
        LREM l -2 a => 2
        LRANGE l 0 -1 => ['a' 'y' 'b' 'a' 'x' 'c']
        LREM l 0 a => 2
        LRANGE l 0 -1 => ['y' 'b' 'x' 'c']
        "#,
    );
}

#[test]
fn elements_pop_and_move() {
    check(
        r#"
        RPUSH l a b c d e f g h => 8
        LPOP l => 'a'
        RPOP l 2 => ['h' 'g']
        LPOP l 0 => []
        LPOP l -1 => -ERR value is out of range, must be positive
        LPOP l 1 2 => -ERR wrong number of arguments for 'lpop' command
        LMPOP 2 nothing l RIGHT COUNT 2 => ['l' ['f' 'e']]
        LMOVE l l LEFT RIGHT => 'b'
        SET s x => OK
        RPOPLPUSH l s => -WRONGTYPE...
        RPOPLPUSH nothing s => nil
        RPOPLPUSH l m => 'b'
        BLMOVE l m LEFT RIGHT 0 => 'c'
        BRPOP nothing m 0 => ['m' 'c']
        BLMPOP 0 1 m LEFT COUNT 5 => ['m' ['b']]
        BRPOPLPUSH l m 0 => 'd'
        EXISTS l => 0
        BLPOP s m 0 => -WRONGTYPE...
        LPOP l => nil
        LMPOP 1 l LEFT => nil
        "#,
    );
}

#[test]
fn bad_pops_are_refused() {
    check(
        r#"
        BLPOP l -1 => -ERR timeout is negative
        BLPOP l x => -ERR timeout is not a float or out of range
        BLPOP l 1e100 => -ERR timeout is out of range
        BLMOVE l m UP LEFT x => -ERR syntax error
        BLMPOP x 0 l LEFT => -ERR numkeys should be greater than 0
        LMPOP 2 l LEFT => -ERR syntax error
        LMPOP 9223372036854775807 l LEFT => -ERR syntax error
        LMPOP 1 l LEFT COUNT 0 => -ERR count should be greater than 0
        LMPOP 1 l LEFT COUNT 1 COUNT 1 => -ERR syntax error
        "#,
    );
}

#[test]
fn changes_are_notified() {
    let mut node = Node::new();
    for (request, events) in [
        ("RPUSH l a b c d", "rpush l"),
        ("LPUSH l z", "lpush l"),
        ("LSET l 0 y", "lset l"),
        ("LINSERT l AFTER y x", "linsert l"),
        ("LREM l 0 q", ""),
        ("LREM l 0 x", "lrem l"),
        ("LTRIM l 1 -1", "ltrim l"),
        ("LMOVE l l LEFT RIGHT", "rpush l, lpop l"),
        ("RPOPLPUSH l m", "lpush m, rpop l"),
        ("BLPOP m 0", "lpop m, del m"),
        ("LPOP l 0", ""),
        ("RPOP l 9", "rpop l, del l"),
    ] {
        assert_eq!(node.notifications(request), events, "{request}");
    }
}

#[test]
fn a_blocking_pop_that_finds_nothing_asks_to_wait() {
    let mut node = Node::new();
    for (request, reply, timeout_ms) in [
        ("BLPOP a b 0", "*-1\r\n", None),
        ("BRPOP a 0.0001", "*-1\r\n", Some(1)),
        ("BLMPOP 1.5 1 a LEFT", "*-1\r\n", Some(1500)),
        ("BLMOVE a b LEFT LEFT 2", "$-1\r\n", Some(2000)),
        ("BRPOPLPUSH a b 0", "$-1\r\n", None),
        ("BZPOPMIN a 1", "*-1\r\n", Some(1000)),
        ("BZMPOP 0 1 a MAX", "*-1\r\n", None),
    ] {
        let args: Vec<_> = request.split(' ').map(str::as_bytes).collect();
        assert_eq!(node.encoded_reply(&args), reply.as_bytes(), "{request}");
        assert_eq!(node.executed, Executed::WouldBlock(Block { timeout_ms, retry: None }), "{request}");
    }
    assert!(node.view.rows.is_empty());
}
