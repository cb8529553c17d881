use crate::support::{Node, check};

#[test]
fn fields_come_back_in_the_order_of_their_arrival() {
    check(
        r#"
        HSET h z 1 a 2 m 3 => 3
        HSET h a 4 b 5 => 1
        HDEL h z nothing => 1
        HMSET h z 6 => OK
        HSETNX h z 7 => 0
        HSETNX h y 8 => 1
        HGETALL h => ['a' '4' 'm' '3' 'b' '5' 'z' '6' 'y' '8']
        HKEYS h => ['a' 'm' 'b' 'z' 'y']
        HVALS h => ['4' '3' '5' '6' '8']
        HSCAN h 0 COUNT 1 => ['0' ['a' '4' 'm' '3' 'b' '5' 'z' '6' 'y' '8']]
        HSCAN h 0 MATCH [ab] => ['0' ['a' '4' 'b' '5']]
        HRANDFIELD h 9 WITHVALUES => ['a' '4' 'm' '3' 'b' '5' 'z' '6' 'y' '8']
        HMGET h a nothing z => ['4' nil '6']
        HGET h a => '4'
        HLEN h => 5
        HEXISTS h a => 1
        HSTRLEN h a => 1
        TYPE h => hash
        "#,
    );
}

#[test]
fn a_hash_keeps_its_expiry_and_goes_with_its_last_field() {
    check(
        r#"
        HSET h a 1 => 1
        EXPIRE h 100 => 1
        HSET h b 2 => 1
        TTL h => 100
        HDEL h a b => 2
        EXISTS h => 0
        HGETALL h => []
        HGET h a => nil
        HMGET h a => [nil]
        HRANDFIELD h => nil
        HRANDFIELD h -2 => []
        HSCAN h 0 nonsense => ['0' []]
        HSET h a 1 => 1
        TTL h => -1
        HRANDFIELD h -2 => ['a' 'a']
        "#,
    );
}

#[test]
fn fields_count() {
    check(
        r#"
        HINCRBY h n 5 => 5
        HINCRBY h n 9223372036854775807 => -ERR increment or decrement would overflow
        HINCRBYFLOAT h n 0.1 => '5.1'
        HINCRBY h n 1 => -ERR hash value is not an integer
        HINCRBYFLOAT h n inf => -ERR value is NaN or Infinity
        HINCRBYFLOAT h n x => -ERR value is not a valid float
        HSET h t x => 1
        HINCRBYFLOAT h t 1 => -ERR hash value is not a float
        HINCRBY other n x => -ERR value is not an integer or out of range
        EXISTS other => 0
        "#,
    );
}

#[test]
fn bad_requests_are_refused() {
    check(
        r#"
        SET s x => OK
        HSET s a 1 => -WRONGTYPE...
        HGETALL s => -WRONGTYPE...
        HSET h a 1 b => -ERR wrong number of arguments for 'hset' command
        HSET h a 1 => 1
        HSCAN h -1 => -ERR invalid cursor
        HSCAN h 0 COUNT 0 => -ERR syntax error
        HSCAN h 0 TYPE hash => -ERR syntax error
        HRANDFIELD h 1 x => -ERR syntax error
        HRANDFIELD h -9223372036854775807 WITHVALUES => -ERR value is out of range
        "#,
    );
}

#[test]
fn resp3_has_maps_and_pairs() {
    check(
        r#"
        HELLO 3 => {...
        HSET h a 1 => 1
        HGETALL h => {'a': '1'}
        HRANDFIELD h 1 WITHVALUES => [['a' '1']]
        HSCAN h 0 => ['0' ['a' '1']]
        "#,
    );
}

#[test]
fn changes_are_notified() {
    let mut node = Node::new();
    for (request, events) in [
        ("HSET h a 1", "hset h"),
        ("HSETNX h a 1", ""),
        ("HINCRBY h a 1", "hincrby h"),
        ("HINCRBYFLOAT h a 1", "hincrbyfloat h"),
        ("HDEL h b", ""),
        ("HDEL h a", "hdel h, del h"),
    ] {
        assert_eq!(node.notifications(request), events, "{request}");
    }
}
