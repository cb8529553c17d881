//! Unions, intersections and differences of sets of very different sizes, against a model.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::{call, strings};
use crate::support::{Node, check};

type Scores = BTreeMap<Vec<u8>, u32>;

/// Some members are too long for their pages.
fn random_set(rng: &mut Rng) -> Scores {
    let size = [0, 5, 200, 4000][rng.usize(..4)];
    let member =
        |number: u32| format!("{}{number}", "m".repeat(if number.is_multiple_of(50) { 600 } else { 1 }));
    (0..size).map(|_| (member(rng.u32(..6000)).into(), rng.u32(..100))).collect()
}

#[test]
fn results_match_a_model_and_can_be_changed() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..30 {
        let (mut node, sets) = (Node::new(), [(); 3].map(|()| random_set(&mut rng)));
        for (name, set) in ["a", "b", "c"].into_iter().zip(&sets).filter(|(_, set)| !set.is_empty()) {
            call(&mut node, &format!("SADD s{name}"), &set.keys().collect::<Vec<_>>());
            let pairs = set.iter().flat_map(|(member, score)| [score.to_string().into(), member.clone()]);
            call(&mut node, &format!("ZADD z{name}"), &pairs.collect::<Vec<_>>());
        }
        let holders = |member: &Vec<u8>| sets.each_ref().map(|set| set.contains_key(member));
        let sum = |member: &Vec<u8>| sets.iter().filter_map(|set| set.get(member)).sum();
        for (operation, only) in
            [("UNION", None), ("INTER", Some([true; 3])), ("DIFF", Some([true, false, false]))]
        {
            let members =
                sets.iter().flat_map(Scores::keys).filter(|it| only.is_none_or(|only| holders(it) == only));
            let expected: Scores = members.map(|member| (member.clone(), sum(member))).collect();
            let length = expected.len();
            node.check(&format!(
                "S{operation}STORE s sa sb sc => {length} \n Z{operation}STORE z 3 za zb zc => {length}"
            ));
            let mut stored = strings(&node.run("SMEMBERS s"));
            stored.sort();
            assert!(stored.iter().eq(expected.keys()), "S{operation}");
            let mut ranked: Vec<_> = expected.iter().map(|(member, score)| (score, member)).collect();
            ranked.sort();
            let ranked =
                ranked.into_iter().flat_map(|(score, member)| [member.clone(), score.to_string().into()]);
            assert!(ranked.eq(strings(&node.run("ZRANGE z 0 -1 WITHSCORES"))), "Z{operation}");
            for command in ["SREM s", "ZREM z"].into_iter().filter(|_| length > 0) {
                assert_eq!(call(&mut node, command, &stored).as_integer(), Some(length as i64));
            }
        }
        node.run("DEL sa sb sc za zb zc");
        assert!(node.view.rows.is_empty());
    }
}

#[test]
fn small_results_keep_the_order_of_arrival() {
    check(
        "
        SADD a x y z w => 4
        SADD b v z u => 3
        SUNION a b => ['x' 'y' 'z' 'w' 'v' 'u']
        SDIFFSTORE d a b => 3
        SADD d t => 1
        SMEMBERS d => ['x' 'y' 'w' 't']
        ",
    );
}

#[test]
fn a_union_that_would_hold_too_much_is_refused() {
    let mut node = Node::new();
    call(&mut node, "SADD k", &[vec![0; 8 << 20]]);
    node.check(&format!("SUNION{} => -ERR holding one member of each set...", " k".repeat(5000)));
}
