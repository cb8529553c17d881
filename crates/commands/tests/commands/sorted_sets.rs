use crate::support::{Node, check};

#[test]
fn adding_has_conditions() {
    check(
        r#"
        ZADD z XX 1 a => 0
        EXISTS z => 0
        ZADD z 1 a 2 b => 2
        ZADD z NX 5 a 3 c => 1
        ZADD z XX CH 5 a 4 d => 1
        ZADD z GT CH 1 a 6 b => 1
        ZADD z LT INCR 1 a => nil
        ZADD z INCR 0 a => '5'
        ZINCRBY z 1.5 a => '6.5'
        ZMSCORE z a d b => ['6.5' nil '6']
        ZINCRBY z inf a => 'inf'
        ZINCRBY z -inf a => -ERR resulting score is not a number (NaN)
        ZSCORE z a => 'inf'
        ZRANK z b => 1
        ZREVRANK z c WITHSCORE => [2 '3']
        ZRANK z d => nil
        ZREM z a d => 1
        ZCARD z => 2
        "#,
    );
}

#[test]
fn bad_additions_change_nothing() {
    check(
        r#"
        ZADD z 1 a x b => -ERR value is not a valid float
        ZADD z nan a => -ERR value is not a valid float
        ZADD z 1e400 a => -ERR value is not a valid float
        ZADD z 1e-400 a => -ERR value is not a valid float
        ZADD z NX XX 1 a => -ERR XX and NX options at the same time are not compatible
        ZADD z NX GT 1 a => -ERR GT, LT, and/or NX options at the same time are not compatible
        ZADD z INCR 1 a 2 b => -ERR INCR option supports a single increment-element pair
        ZADD z NX XX CH => -ERR syntax error
        ZINCRBY z NX a => -ERR syntax error
        EXISTS z => 0
        "#,
    );
}

#[test]
fn scores_are_written_as_redis_writes_them() {
    check(
        r#"
        ZINCRBY z 1e17 a => '100000000000000000'
        ZINCRBY z 1e19 b => '1e+19'
        ZINCRBY z 12345678901234567890 c => '12345678901234567000'
        ZINCRBY z 0.00001 d => '0.00001'
        ZINCRBY z 1e-7 e => '1e-7'
        ZINCRBY z 0.00012345678 f => '1.2345678e-4'
        ZINCRBY z -0 g => '-0'
        ZINCRBY z 1700000000.123456 h => '1700000000.123456'
        ZINCRBY z 1700000000.1234567 i => '1.7000000001234567e+9'
        ZINCRBY z -0.0012345678 j => '-0.0012345678'
        ZINCRBY z 1234567890123e7 k => '12345678901230000000'
        ZSCORE z g => '0'
        "#,
    );
}

#[test]
fn ranges_go_by_rank_or_score() {
    check(
        r#"
        ZADD z -inf a -1.5 b 0 c 0 d 2 e inf f => 6
        ZRANGE z 1 2 WITHSCORES => ['b' '-1.5' 'c' '0']
        ZREVRANGE z 0 1 => ['f' 'e']
        ZRANGE z -2 -1 REV => ['b' 'a']
        ZRANGEBYSCORE z (-inf (2 => ['b' 'c' 'd']
        ZRANGEBYSCORE z -0 0 => ['c' 'd']
        ZREVRANGEBYSCORE z +inf (0 LIMIT 1 5 => ['e']
        ZRANGE z 2 -inf BYSCORE REV LIMIT 1 -1 => ['d' 'c' 'b' 'a']
        ZRANGEBYSCORE z 0 5 LIMIT -1 5 => []
        ZCOUNT z 2 0 => 0
        ZCOUNT z (inf inf => 0
        ZCOUNT z x 1 => -ERR min or max is not a float
        ZRANGE z 0 1 LIMIT 0 1 => -ERR syntax error, LIMIT is only supported in combination with either BY...
        ZREVRANGE z 0 1 REV => -ERR syntax error
        ZRANGESTORE y z 0 inf BYSCORE LIMIT 1 2 => 2
        ZSCAN y 0 => ['0' ['d' '0' 'e' '2']]
        ZREMRANGEBYSCORE z 0 0 => 2
        ZREMRANGEBYRANK z -1 -1 => 1
        ZRANGE z 0 -1 => ['a' 'b' 'e']
        "#,
    );
}

#[test]
fn ranges_go_by_member() {
    check(
        r#"
        ZADD z 0 a 0 aa 0 b 0 c => 4
        ZRANGEBYLEX z (a [b => ['aa' 'b']
        ZREVRANGEBYLEX z + (aa => ['c' 'b']
        ZRANGE z - (b BYLEX LIMIT 1 1 => ['aa']
        ZLEXCOUNT z + - => 0
        ZLEXCOUNT z a b => -ERR min or max not valid string range item
        ZRANGE z - + BYLEX WITHSCORES => -ERR syntax error, WITHSCORES not supported in combination with BYLEX
        ZREMRANGEBYLEX z [aa (c => 2
        ZADD z 1 d 2 e => 2
        ZRANGEBYLEX z (a [d => ['c' 'd']
        "#,
    );
}

#[test]
fn members_pop() {
    check(
        r#"
        ZADD z 1 a 2 b 3 c 4 d 5 e 6 f 7 g => 7
        ZPOPMIN z => ['a' '1']
        ZPOPMAX z 2 => ['g' '7' 'f' '6']
        ZPOPMIN z -1 => -ERR value is out of range, must be positive
        ZPOPMIN z 1 2 => -ERR syntax error
        ZMPOP 2 nothing z MIN => ['z' [['b' '2']]]
        BZPOPMAX nothing z 0 => ['z' 'e' '5']
        BZMPOP 0 1 z MAX COUNT 9 => ['z' [['d' '4'] ['c' '3']]]
        ZPOPMIN z => []
        ZMPOP 1 z MIN => nil
        ZMPOP 1 z LEFT => -ERR syntax error
        "#,
    );
}

#[test]
fn sorted_sets_combine_with_each_other_and_with_sets() {
    check(
        r#"
        ZADD a 1 x 2 y inf z => 3
        ZADD b 5 y -inf z => 2
        SADD s x y => 2
        ZUNION 3 a b s WITHSCORES => ['z' '0' 'x' '2' 'y' '8']
        ZUNION 2 a b WEIGHTS 0 2 AGGREGATE MAX WITHSCORES => ['x' '0' 'z' '0' 'y' '10']
        ZINTER 2 a b AGGREGATE MIN WITHSCORES => ['z' '-inf' 'y' '2']
        ZINTER 2 a s => ['x' 'y']
        ZDIFF 2 a s WITHSCORES => ['z' 'inf']
        ZINTERCARD 2 a b LIMIT 1 => 1
        ZUNIONSTORE s 2 s b => 3
        ZRANGE s 0 -1 WITHSCORES => ['z' '-inf' 'x' '1' 'y' '6']
        ZDIFFSTORE s 2 b a => 0
        EXISTS s => 0
        ZUNION 0 a => -ERR at least 1 input key is needed for 'zunion' command
        ZUNION 3 a => -ERR syntax error
        ZUNION 1 a WEIGHTS x => -ERR weight value is not a float
        ZDIFF 1 a WEIGHTS 1 => -ERR syntax error
        ZINTERSTORE d 1 a WITHSCORES => -ERR syntax error
        "#,
    );
}

#[test]
fn resp3_has_doubles_and_pairs() {
    check(
        r#"
        HELLO 3 => {...
        ZADD z 1 a 2 b 3 c => 3
        ZSCORE z a => Double(1.0)
        ZRANGE z 0 0 WITHSCORES => [['a' Double(1.0)]]
        ZSCAN z 0 MATCH a => ['0' ['a' '1']]
        ZPOPMIN z => ['a' Double(1.0)]
        ZPOPMIN z 1 => [['b' Double(2.0)]]
        ZRANDMEMBER z 1 WITHSCORES => [['c' Double(3.0)]]
        BZPOPMIN z 0 => ['z' 'c' Double(3.0)]
        "#,
    );
}

#[test]
fn changes_are_notified() {
    let mut node = Node::new();
    for (request, events) in [
        ("ZADD z 1 a 2 b 3 c 4 d 5 e", "zadd z"),
        ("ZADD z 1 a", ""),
        ("ZINCRBY z 1 a", "zincr z"),
        ("ZREM z a", "zrem z"),
        ("ZRANGESTORE y z 0 0", "zrangestore y"),
        ("ZUNIONSTORE y 1 z", "zunionstore y"),
        ("ZINTERSTORE y 2 z nothing", "del y"),
        ("ZREMRANGEBYRANK z 0 0", "zremrangebyrank z"),
        ("ZREMRANGEBYSCORE z 3 3", "zremrangebyscore z"),
        ("ZPOPMAX z", "zpopmax z"),
        ("ZREMRANGEBYLEX z - +", "zremrangebylex z, del z"),
    ] {
        assert_eq!(node.notifications(request), events, "{request}");
    }
}
