//! Counters in different groups, which show whether increments run at most once and pipelines in order.

use std::cell::RefCell;
use std::rc::Rc;

use resp::Value;

use super::client::{Client, Fate};

const COUNTERS: usize = 3;

#[derive(Default)]
pub(super) struct Counters {
    tallies: RefCell<[Tally; COUNTERS]>,
    /// The two steps of each pipeline that was answered in full.
    pipelines: RefCell<Vec<[Step; 2]>>,
}

#[derive(Default)]
struct Tally {
    acknowledged: Vec<i64>,
    unknown: usize,
}

#[derive(Clone, Copy, Debug)]
struct Step {
    counter: usize,
    /// Orders the steps on one counter: twice its value after an increment, and one more for a read.
    rank: i64,
}

pub(super) fn number(value: &Value) -> i64 {
    match value {
        Value::Null => 0,
        Value::Integer(number) => *number,
        other => {
            other.as_bytes().and_then(resp::parse_integer).unwrap_or_else(|| panic!("a counter is {other:?}"))
        }
    }
}

impl Counters {
    pub async fn keep_counting(self: Rc<Self>, mut client: Client) {
        while client.rest(30).await {
            let first = client.rng.usize(..COUNTERS);
            let second = (first + client.rng.usize(1..COUNTERS)) % COUNTERS;
            let plan = [first, second].map(|counter| (counter, client.rng.bool()));
            let texts = plan
                .map(|(counter, reads)| format!("{} counter{counter}", if reads { "GET" } else { "INCR" }));
            let fates = client.pipeline(&texts).await;
            let steps = plan
                .into_iter()
                .zip(fates)
                .filter_map(|((counter, reads), fate)| self.record(counter, reads, fate));
            self.pipelines.borrow_mut().extend(<[Step; 2]>::try_from(steps.collect::<Vec<_>>()));
        }
    }

    /// Returns how many of the counters exist.
    pub async fn check(&self, client: &mut Client) -> usize {
        self.check_pipeline_order();
        let mut existing = 0;
        for (counter, Tally { mut acknowledged, unknown }) in self.tallies.take().into_iter().enumerate() {
            let last = number(&client.insist(&format!("GET counter{counter}")).await);
            acknowledged.sort_unstable();
            let distinct = acknowledged.is_sorted_by(|one, next| one < next);
            assert!(distinct && acknowledged.last() <= Some(&last), "counter{counter} lost an increment");
            let most = acknowledged.len() + unknown;
            assert!(last as usize <= most, "counter{counter} is {last} after at most {most} increments");
            existing += usize::from(last > 0);
        }
        existing
    }

    fn record(&self, counter: usize, reads: bool, fate: Fate) -> Option<Step> {
        let tally = &mut self.tallies.borrow_mut()[counter];
        let Fate::Answered(_, value) = fate else {
            tally.unknown += usize::from(!reads && matches!(fate, Fate::Unknown));
            return None;
        };
        tally.acknowledged.extend((!reads).then(|| number(&value)));
        Some(Step { counter, rank: 2 * number(&value) + i64::from(reads) })
    }

    /// Of two pipelines that visit two counters in opposite orders, each can't have ended before the other began.
    fn check_pipeline_order(&self) {
        let pipelines = self.pipelines.borrow();
        let precedes = |one: &Step, other: &Step| one.counter == other.counter && one.rank < other.rank;
        for one in pipelines.iter() {
            let crossed =
                pipelines.iter().find(|other| precedes(&one[1], &other[0]) && precedes(&other[1], &one[0]));
            assert!(crossed.is_none(), "a pipeline ran out of order: {one:?} and {crossed:?}");
        }
    }
}
