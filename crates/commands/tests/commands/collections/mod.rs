//! Large collections: the tree under them, seen through commands.

mod algebra;
mod costs;
mod damage;
mod model;

use resp::Value;

use crate::support::Node;

/// Runs `head` followed by `tail`, whose words may hold any bytes.
fn call(node: &mut Node, head: &str, tail: &[impl AsRef<[u8]>]) -> Value {
    let args: Vec<_> = head.split(' ').map(str::as_bytes).chain(tail.iter().map(AsRef::as_ref)).collect();
    node.call(&args)
}

fn strings(reply: &Value) -> Vec<Vec<u8>> {
    reply.as_elements().unwrap().iter().map(|element| element.as_bytes().unwrap().to_vec()).collect()
}

/// Gives the keys `h`, `s`, `l` and `z` the members `m0`, `m1` and so on.
fn filled(members: usize) -> Node {
    let mut node = Node::new();
    let names: Vec<_> = (0..members).map(|index| format!("m{index}")).collect();
    let numbered: Vec<_> = (0..members).flat_map(|index| [index.to_string(), format!("m{index}")]).collect();
    for (head, tail) in
        [("HSET h", &numbered), ("ZADD z", &numbered), ("SADD s", &names), ("RPUSH l", &names)]
    {
        assert_eq!(call(&mut node, head, tail), Value::Integer(members as i64));
    }
    node
}
