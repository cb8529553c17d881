//! Random commands against plain collections. Each run grows a collection, then empties it piece by piece.

use std::collections::BTreeMap;

use fastrand::Rng;
use resp::Value;

use super::{call, strings};
use crate::support::Node;

const GROWING_STEPS: usize = 1500;

/// Short, or sharing more than a separator holds, or long enough for a row of its own.
fn word(rng: &mut Rng) -> Vec<u8> {
    let shared_bytes = [0, 0, 55, 56, 100, 400, 503, 700][rng.usize(..8)];
    [vec![b'p'; shared_bytes], rng.u32(..600).to_string().into_bytes()].concat()
}

/// `step` is told whether to grow, and returns the model's length.
fn run<M: Default>(
    step: impl Fn(&mut Node, &mut M, &mut Rng, bool) -> usize,
    compare: impl Fn(&mut Node, &M),
) {
    for seed in 0..6 {
        println!("seed {seed}");
        let (mut node, mut model, mut rng) = (Node::new(), M::default(), Rng::with_seed(seed));
        for steps in 0.. {
            let grows = rng.u8(..10) < if steps < GROWING_STEPS { 9 } else { 2 };
            let len = step(&mut node, &mut model, &mut rng, grows);
            if steps % 100 == 0 {
                compare(&mut node, &model);
            }
            if steps == GROWING_STEPS {
                assert!(node.view.rows.len() > 100);
            } else if steps > GROWING_STEPS && len == 0 {
                break;
            }
        }
        assert_eq!((node.view.rows.len(), node.view.range_deletes), (0, 0), "rows were left behind");
    }
}

fn integer(number: impl TryInto<i64>) -> Value {
    Value::Integer(number.try_into().ok().unwrap())
}

#[test]
fn a_list_is_like_a_vector() {
    let step = |node: &mut Node, list: &mut Vec<Vec<u8>>, rng: &mut Rng, grows: bool| {
        let (new, at, count) = (word(rng), rng.usize(..list.len().max(1)), rng.usize(..8).min(list.len()));
        match (grows, if list.is_empty() { 0 } else { rng.u8(..4) }) {
            (true, 0) => {
                assert_eq!(call(node, "LPUSH l", &[&new]), integer(list.len() + 1));
                list.insert(0, new);
            }
            (true, 1) => {
                assert_eq!(call(node, "RPUSH l", &[&new, &new]), integer(list.len() + 2));
                list.extend([new.clone(), new]);
            }
            (true, 2) => {
                call(node, "LINSERT l BEFORE", &[&list[at], &new]);
                list.insert(list.iter().position(|element| *element == list[at]).unwrap(), new);
            }
            (true, _) => {
                call(node, &format!("LSET l {at}"), &[&new]);
                list[at] = new;
            }
            (false, 0) => {
                node.run(&format!("LTRIM l {count} -1"));
                list.drain(..count);
            }
            (false, 1) => {
                let popped: Vec<_> = list.drain(list.len() - count..).rev().collect();
                assert_eq!(strings(&node.run(&format!("RPOP l {count}"))), popped);
            }
            (false, _) => {
                let doomed = list[at].clone();
                let removed = list.extract_if(.., |element| *element == doomed).count();
                assert_eq!(call(node, "LREM l 0", &[doomed]), integer(removed));
            }
        }
        list.len()
    };
    run(step, |node, list| assert_eq!(strings(&node.run("LRANGE l 0 -1")), *list));
}

#[test]
fn a_hash_is_like_a_map() {
    type Model = BTreeMap<Vec<u8>, Vec<u8>>;
    let step = |node: &mut Node, hash: &mut Model, rng: &mut Rng, grows: bool| {
        let (field, value) = (word(rng), word(rng));
        assert_eq!(call(node, "HGET h", &[&field]).as_bytes(), hash.get(&field).map(Vec::as_slice));
        if grows {
            assert_eq!(call(node, "HSET h", &[&field, &value]), integer(hash.insert(field, value).is_none()));
        } else {
            let doomed = [rng.choice(hash.keys()).unwrap_or(&field).clone(), field];
            let removed = doomed.iter().filter_map(|field| hash.remove(field)).count();
            assert_eq!(call(node, "HDEL h", &doomed), integer(removed));
        }
        hash.len()
    };
    run(step, |node, hash| {
        let all = strings(&node.run("HGETALL h"));
        assert_eq!(all.len(), 2 * hash.len());
        assert_eq!(Model::from_iter(all.chunks(2).map(|pair| (pair[0].clone(), pair[1].clone()))), *hash);
    });
}

#[test]
fn a_sorted_set_is_like_a_sorted_vector() {
    let step = |node: &mut Node, set: &mut Vec<(i8, Vec<u8>)>, rng: &mut Rng, grows: bool| {
        let (score, at) = (rng.i8(-1..2), rng.usize(..set.len().max(1)));
        if grows || set.is_empty() {
            let member = word(rng);
            let is_new = set.extract_if(.., |(_, known)| *known == member).count() == 0;
            assert_eq!(call(node, &format!("ZADD z {score}"), &[&member]), integer(is_new));
            let rank = set.binary_search(&(score, member.clone())).unwrap_err();
            assert_eq!(call(node, "ZRANK z", &[&member]), integer(rank));
            set.insert(rank, (score, member));
        } else if rng.bool() {
            assert_eq!(call(node, "ZREM z", &[set.remove(at).1]), integer(1));
        } else {
            let end = set.len().min(at + rng.usize(1..8));
            let request = format!("ZREMRANGEBYRANK z {at} {}", end - 1);
            assert_eq!(node.run(&request), integer(set.drain(at..end).count()));
        }
        let above = set.iter().filter(|(known, _)| *known > score).count();
        assert_eq!(node.run(&format!("ZCOUNT z ({score} inf")), integer(above));
        set.len()
    };
    run(step, |node, set| {
        let expected =
            set.iter().rev().flat_map(|(score, member)| [member.clone(), score.to_string().into()]);
        assert_eq!(strings(&node.run("ZREVRANGE z 0 -1 WITHSCORES")), expected.collect::<Vec<_>>());
    });
}
