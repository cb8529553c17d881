//! `RL.LOAD` can store any bytes in a collection's rows.

use resp::Value;

use super::{call, filled};

const REQUESTS: &str = "HGETALL h, HSET h 5 x new y, HDEL h 7 8 9, HSCAN h 5, HRANDFIELD h 3, SMEMBERS s, SPOP s 150, \
    SADD s a b, SUNIONSTORE d s s, LRANGE l 0 -1, LPUSH l x, RPUSH l x, LSET l 7 x, LREM l 0 m9, LTRIM l 90 -90, \
    LPOP l, ZRANGE z 0 -1 WITHSCORES, ZRANGEBYLEX z [a [n, ZADD z 7 m1, ZREVRANK z m5, ZSCAN z 0, ZPOPMAX z 150, \
    ZINTER 2 z s, DEL h s l z";

#[test]
fn malformed_rows_earn_error_replies() {
    let (mut node, long) = (filled(300), "x".repeat(600));
    for head in ["SADD s", "RPUSH l", "ZADD z 5", "HSET h long"] {
        call(&mut node, head, &[&long]);
    }
    let (sound, mut refusals) = (node.view.rows.clone(), 0);
    for seed in 0..400 {
        let mut rng = fastrand::Rng::with_seed(seed);
        node.view.rows = sound.clone();
        for _ in 0..6 {
            let (key, value) = rng.choice(&sound).unwrap();
            // The first byte of a key's row is checked when it is loaded.
            let (mut value, at) = (value.to_vec(), rng.usize(1..value.len()).min(rng.usize(1..100)));
            match rng.u8(..4) {
                0 => value.truncate(at),
                1 => drop(value.splice(at..at, [0xff; 9])),
                2 => drop(value.splice(at.., rng.choice(sound.values()).unwrap().to_vec())),
                _ => value[at] = rng.u8(..),
            }
            node.view.rows.insert(key.clone(), value.into());
        }
        for request in REQUESTS.split(", ") {
            // Damage can leave a well-formed list that is too short for LSET.
            if let Value::Error(text) = node.run(request)
                && text != "ERR index out of range"
            {
                assert!(text.contains("malformed"), "seed {seed}, {request}: {text}");
                refusals += 1;
            }
        }
    }
    assert!(refusals > 400);
}
