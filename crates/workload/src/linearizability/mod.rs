//! Whether some order of a history's commands explains all its replies.
//!
//! This is the search of Wing and Gong, with a memory of the positions already tried. The order must
//! respect real time and the order within each pipeline. A write without a reply may be left out.

mod model;

use std::collections::HashSet;

use resp::Value;

pub use self::model::Command;
use self::model::State;

/// One bit per call.
type Calls = u128;

pub const MAX_CALLS: usize = Calls::BITS as usize;

/// Times are places in the one order of all events. Calls of one pipeline share `sent`.
#[derive(Clone, Debug)]
pub struct Call {
    pub command: Command,
    pub sent: u64,
    /// When the reply came. Without one the command ran at most once, at any time after it was sent.
    pub reply: Option<(u64, Value)>,
}

/// Calls of one pipeline must be in `history` in the order sent.
pub fn is_linearizable(history: &[Call]) -> bool {
    assert!(history.len() <= MAX_CALLS);
    let calls_where = |holds: &dyn Fn(usize, &Call) -> bool| -> Calls {
        history.iter().enumerate().filter(|(at, call)| holds(*at, call)).map(|(at, _)| 1 << at).sum()
    };
    let answered = calls_where(&|_, call| call.reply.is_some());
    let predecessors = |(index, call): (usize, &Call)| {
        calls_where(&|at, other| {
            (other.sent == call.sent && at < index)
                || other.reply.as_ref().is_some_and(|(came, _)| *came < call.sent)
        })
    };
    let predecessors: Vec<Calls> = history.iter().enumerate().map(predecessors).collect();
    // The stack takes the last first, and the call that was answered first is the likeliest to be next.
    let mut order: Vec<usize> = (0..history.len()).collect();
    order
        .sort_by_key(|&at| std::cmp::Reverse(history[at].reply.as_ref().map_or(u64::MAX, |(came, _)| *came)));

    let (mut stack, mut seen) = (vec![(0, State::default())], HashSet::new());
    while let Some((placed, state)) = stack.pop() {
        let waiting = answered & !placed;
        if waiting == 0 {
            return true;
        }
        for &at in order.iter().filter(|&&at| placed & 1 << at == 0 && predecessors[at] & waiting == 0) {
            // Unanswered calls earlier in its pipeline have missed their turn.
            let placed = placed | 1 << at | predecessors[at];
            for mut next in state.with_expiries() {
                let expected = next.run(&history[at].command);
                let fits = history[at].reply.as_ref().is_none_or(|(_, reply)| *reply == expected);
                if fits && seen.insert((placed, next.clone())) {
                    stack.push((placed, next));
                }
            }
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::Command::{Get, Increment, Set, SetExpiring};
    use super::*;

    fn call(command: Command, sent: u64, came: u64, reply: Value) -> Call {
        Call { command, sent, reply: Some((came, reply)) }
    }

    fn set(value: u64, sent: u64, came: u64) -> Call {
        call(Set(0, value), sent, came, Value::Simple("OK".into()))
    }

    fn get(value: Option<u64>, sent: u64, came: u64) -> Call {
        call(Get(0), sent, came, value.map_or(Value::Null, |value| Value::Bulk(value.to_string().into())))
    }

    #[test]
    fn a_read_may_miss_a_write_only_while_they_overlap() {
        assert!(is_linearizable(&[set(7, 1, 4), get(None, 2, 3)]));
        assert!(!is_linearizable(&[set(7, 1, 2), get(None, 3, 4)]));
        assert!(!is_linearizable(&[set(7, 1, 9), get(Some(7), 2, 3), get(None, 4, 5)]));
    }

    #[test]
    fn an_unanswered_write_runs_late_or_never_but_not_twice() {
        let lost = || Call { command: Increment(0), sent: 1, reply: None };
        assert!(is_linearizable(&[lost(), get(None, 2, 3)]));
        assert!(is_linearizable(&[lost(), get(None, 2, 3), get(Some(1), 4, 5)]));
        assert!(!is_linearizable(&[lost(), get(Some(2), 2, 3)]));
    }

    #[test]
    fn a_pipeline_keeps_its_order() {
        assert!(is_linearizable(&[set(1, 1, 3), set(2, 2, 4), get(Some(1), 5, 6)]));
        assert!(!is_linearizable(&[set(1, 1, 3), set(2, 1, 4), get(Some(1), 5, 6)]));
    }

    #[test]
    fn an_expired_key_stays_away() {
        let expiring = || Call { command: SetExpiring { side: 0, value: 7, ttl_ms: 1 }, ..set(7, 1, 2) };
        assert!(is_linearizable(&[expiring(), get(Some(7), 3, 4), get(None, 5, 6)]));
        assert!(!is_linearizable(&[expiring(), get(None, 3, 4), get(Some(7), 5, 6)]));
    }
}
