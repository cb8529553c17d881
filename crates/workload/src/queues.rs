//! Jobs on queues in several groups. Each is handed out at most once, and none vanishes.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use resp::Value;

use super::EDGE_TAG;
use super::client::{Client, Fate};

const QUEUES: usize = 3;

#[derive(Default)]
pub(super) struct Queues {
    /// Jobs whose push did or may have run, and those whose push was acknowledged.
    offered: RefCell<BTreeSet<u64>>,
    acknowledged: RefCell<BTreeSet<u64>>,
    taken: RefCell<BTreeSet<u64>>,
    /// Each may have taken a job with it.
    unknown_pops: Cell<usize>,
}

fn queue(index: usize) -> String {
    format!("{}queue{index}", if index == 0 { &EDGE_TAG } else { "" })
}

impl Queues {
    /// Bursts of long jobs make the lists outgrow their keys' rows.
    pub async fn keep_pushing(self: Rc<Self>, mut client: Client) {
        while client.rest(100).await {
            let count = if client.rng.u8(..16) == 0 { 40 } else { 1 };
            let jobs: Vec<_> = (0..count).map(|_| client.stamp()).collect();
            let texts: Vec<_> =
                jobs.iter().map(|job| format!("{job:0width$}", width = client.rng.usize(..400))).collect();
            self.offered.borrow_mut().extend(&jobs);
            let command = format!("RPUSH {} {}", queue(client.rng.usize(..QUEUES)), texts.join(" "));
            match client.call(&command).await {
                Fate::Answered(_, Value::Integer(_)) => self.acknowledged.borrow_mut().extend(jobs),
                Fate::Answered(_, reply) => panic!("RPUSH got {reply:?}"),
                Fate::NeverRan => self.offered.borrow_mut().retain(|job| !jobs.contains(job)),
                Fate::Unknown => {}
            }
        }
    }

    pub async fn keep_popping(self: Rc<Self>, mut client: Client) {
        while client.rest(20).await {
            let (one, other) = (queue(client.rng.usize(..QUEUES)), queue(client.rng.usize(..QUEUES)));
            let command = match client.rng.u8(..4) {
                0 => format!("BLMOVE {one} {other} LEFT RIGHT 0.05"),
                1 => format!("BLPOP {one} 0.05"),
                _ => format!("BRPOP {one} {other} 0.05"),
            };
            match client.call(&command).await {
                Fate::Answered(_, Value::Array(popped)) => self.take(&popped[1]),
                Fate::Answered(_, Value::Null | Value::Bulk(_)) | Fate::NeverRan => {}
                Fate::Answered(_, reply) => panic!("{command} got {reply:?}"),
                Fate::Unknown => {
                    self.unknown_pops.update(|pops| pops + usize::from(!command.starts_with("BLMOVE")))
                }
            }
        }
    }

    /// Returns how many of the queues exist.
    pub async fn check(&self, client: &mut Client) -> usize {
        let mut existing = 0;
        for index in 0..QUEUES {
            let left = client.insist(&format!("LRANGE {} 0 -1", queue(index))).await;
            let left = left.as_elements().expect("a list");
            left.iter().for_each(|job| self.take(job));
            existing += usize::from(!left.is_empty());
        }
        let (acknowledged, taken) = (self.acknowledged.borrow(), self.taken.borrow());
        let lost: Vec<_> = acknowledged.difference(&taken).collect();
        assert!(lost.len() <= self.unknown_pops.get(), "jobs were lost: {lost:?}");
        existing
    }

    fn take(&self, job: &Value) {
        let job =
            job.as_bytes().and_then(|text| str::from_utf8(text).ok()?.parse().ok()).expect("a job's number");
        assert!(self.offered.borrow().contains(&job), "job {job} was never pushed");
        assert!(self.taken.borrow_mut().insert(job), "job {job} was handed out twice");
    }
}
