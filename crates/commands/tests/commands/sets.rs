use crate::support::{Node, check};

#[test]
fn small_sets_have_an_order() {
    check(
        r#"
        SADD n 10 -3 2 10 => 3
        SMEMBERS n => ['-3' '2' '10']
        SSCAN n 0 COUNT 1 => ['0' ['-3' '2' '10']]
        SADD s z a m => 3
        SMEMBERS s => ['z' 'a' 'm']
        SRANDMEMBER s 5 => ['z' 'a' 'm']
        SISMEMBER s a => 1
        SMISMEMBER s a b => [1 0]
        SREM s a b => 1
        SCARD s => 2
        "#,
    );
}

#[test]
fn members_move_and_pop() {
    check(
        r#"
        SADD a x => 1
        SET s x => OK
        SMOVE nothing s x => 0
        SMOVE a s x => -WRONGTYPE...
        SMOVE a a x => 1
        SMOVE a b y => 0
        SMOVE a b x => 1
        EXISTS a => 0
        SRANDMEMBER b -2 => ['x' 'x']
        SPOP b 0 => []
        SPOP b => 'x'
        SPOP b => nil
        SPOP b 2 => []
        SADD b x => 1
        SPOP b 2 => ['x']
        EXISTS b => 0
        SPOP b -1 => -ERR value is out of range, must be positive
        SPOP b 1 1 => -ERR syntax error
        SRANDMEMBER b 1 1 => -ERR syntax error
        SRANDMEMBER b -9223372036854775808 => -ERR value is out of range, value must between -922337203685...
        "#,
    );
}

#[test]
fn sets_combine() {
    check(
        r#"
        SADD a 1 2 3 4 => 4
        SADD b 3 4 5 => 3
        SADD c 1 4 6 7 8 => 5
        SUNION a b nothing => ['1' '2' '3' '4' '5']
        SINTER a b => ['3' '4']
        SINTER a nothing => []
        SDIFF a b c => ['2']
        SDIFF a a => []
        SINTERCARD 2 a b => 2
        SINTERCARD 2 a b LIMIT 1 => 1
        SET s x EX 100 => OK
        SINTER nothing s => -WRONGTYPE...
        SUNIONSTORE s a b => 5
        TTL s => -1
        SDIFFSTORE a a b => 2
        SMEMBERS a => ['1' '2']
        SINTERSTORE s a b => 0
        EXISTS s => 0
        SINTERCARD 0 a => -ERR numkeys should be greater than 0
        SINTERCARD 3 a => -ERR Number of keys can't be greater than number of args
        SINTERCARD 1 a LIMIT -1 => -ERR LIMIT can't be negative
        "#,
    );
}

#[test]
fn changes_are_notified() {
    let mut node = Node::new();
    for (request, events) in [
        ("SADD a 1 2 3", "sadd a"),
        ("SADD a 1", ""),
        ("SREM a 3", "srem a"),
        ("SUNIONSTORE b a", "sunionstore b"),
        ("SMOVE a b 1", "srem a"),
        ("SMOVE a c 2", "srem a, del a, sadd c"),
        ("SDIFFSTORE b c c", "del b"),
        ("SINTERSTORE b c", "sinterstore b"),
        ("SPOP c", "spop c, del c"),
    ] {
        assert_eq!(node.notifications(request), events, "{request}");
    }
}
