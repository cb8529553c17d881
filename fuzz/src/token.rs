//! Tokens of `RL.AFTER`, and the secrets of volumes.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use protocol::Frontier;
use resp::Value;
use sim::{Connection, Shape, Sim, Tuning, simulate};
use volume::Secret;
use xxhash_rust::xxh3::xxh3_64;

use crate::input::{join, parts};
use crate::target::{Harness, Target};

pub const TARGET: Target = Target {
    name: "token",
    harnesses: &[
        Harness { run: parse_text, seeds: text_seeds, extra_heap_bytes: 0 },
        Harness { run: parse_body, seeds: body_seeds, extra_heap_bytes: 0 },
        Harness { run: present, seeds: frontier_seeds, extra_heap_bytes: 16 << 20 },
    ],
};

const CLUSTER: u64 = 42;
/// Each may make the node wait for some simulated seconds.
const MAX_TOKENS: usize = 3;

/// The format, and the low bits of the cluster's id.
type Header = (u8, u32);

fn seal(body: &[u8]) -> String {
    BASE64_URL_SAFE_NO_PAD.encode([body, &(xxh3_64(body) as u32).to_le_bytes()].concat())
}

fn parse_text(text: &[u8]) -> Option<()> {
    if let Some(secret) = str::from_utf8(text).ok().and_then(Secret::parse) {
        assert_eq!(secret.reveal().as_bytes(), text);
        return Some(());
    }
    let frontier = Frontier::from_token(text, CLUSTER).ok()?;
    assert!(Frontier::from_token(text, CLUSTER + 1).is_err());
    assert_eq!(Frontier::from_token(frontier.token(CLUSTER).as_bytes(), CLUSTER).as_ref(), Ok(&frontier));
    frontier.indexes().iter().for_each(|&(group, index)| assert_eq!(frontier.index(group), index));
    Some(())
}

fn parse_body(body: &[u8]) -> Option<()> {
    parse_text(seal(body).as_bytes())
}

/// The parts are frontiers, which one connection presents to a simulated node as tokens of its cluster.
fn present(input: &[u8]) -> Option<()> {
    let frontiers: Vec<_> = parts(input).take(MAX_TOKENS).map(Vec::from).collect();
    simulate(1, Tuning::default(), async move |sim: Sim| {
        sim.found(Shape { voters: 1, routers: 0, observers: 0, groups: 2, replicas: 1 }).await;
        let (mut client, mut is_refused) = (sim.connect(0), false);
        client.call("SET key value").await;
        client.call("READONLY").await;
        let own = BASE64_URL_SAFE_NO_PAD.decode(token_of(&mut client).await).unwrap();
        let header = postcard::to_stdvec(&postcard::from_bytes::<Header>(&own).unwrap()).unwrap();
        for frontier in frontiers {
            is_refused |= !follow(&mut client, &seal(&[&header[..], &frontier].concat())).await;
        }
        assert_eq!(client.call("GET key").await, Value::Bulk("value".into()));
        let token = token_of(&mut client).await;
        assert!(follow(&mut sim.connect(0), &token).await, "the node refuses its own token");
        (!is_refused).then_some(())
    })
}

async fn token_of(client: &mut Connection) -> String {
    String::from_utf8(client.call("RL.TOKEN").await.as_bytes().unwrap().into()).unwrap()
}

/// Whether the node took the token, even if it can't reach it.
async fn follow(client: &mut Connection, token: &str) -> bool {
    !matches!(client.call(&format!("RL.AFTER {token}")).await, Value::Error(text) if text.starts_with("ERR"))
}

fn frontier(indexes: &[(u32, u64)]) -> Frontier {
    let mut frontier = Frontier::default();
    indexes.iter().for_each(|&(group, index)| frontier.advance(group, protocol::LogIndex(index)));
    frontier
}

fn text_seeds() -> Vec<Vec<u8>> {
    vec![frontier(&[(1, 12), (3, 900)]).token(CLUSTER).into(), Secret([7; 32]).reveal().into()]
}

fn body_seeds() -> Vec<Vec<u8>> {
    let header: Header = (1, CLUSTER as u32);
    vec![postcard::to_stdvec(&(header, frontier(&[(1, 12), (300, u64::MAX)]))).unwrap()]
}

fn frontier_seeds() -> Vec<Vec<u8>> {
    let [reached, ahead] =
        [1, 1 << 40].map(|index| postcard::to_stdvec(&frontier(&[(1, index), (2, index)])).unwrap());
    vec![reached.clone(), join(&[ahead, reached])]
}
