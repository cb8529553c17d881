//! Finding out in one run which rows a transaction needs, so that one round trip fetches them all.
//!
//! A key of another group that was not fetched gets a guess, and the commands go on. A member row can't be guessed, so
//! its request ends there and the next begins. Unless every guess proves right, nothing of such a run is kept.

use std::collections::BTreeMap;

use bytes::Bytes;
use commands::rows::{self, KeyId};

const MOST_RUNS: usize = 8;
const MOST_MISSES: usize = 1 << 17;
/// A wrong guess may make a script loop, so a request that misses nothing for this many rows is cut short.
const IDLE_ROWS: usize = 10_000;

#[derive(Default)]
pub(super) struct Guesses {
    runs: usize,
    has_given_up: bool,
    /// What keys are guessed to hold. A script that needs a value would stop at the first key that seems absent.
    usual_value: Option<Bytes>,
    run: Run,
}

#[derive(Default)]
pub(super) struct Run {
    /// Each with its guess.
    pub misses: BTreeMap<Bytes, Option<Bytes>>,
    /// Whether a request did not run to its end.
    pub is_cut: bool,
    idle_rows: usize,
}

impl Guesses {
    /// If not, each row is waited for.
    pub fn are_made(&self) -> bool {
        !self.has_given_up
    }

    pub fn has_missed(&self) -> bool {
        !self.run.misses.is_empty()
    }

    /// `None` if the request must end here.
    pub fn guess(&mut self, row_key: &[u8]) -> Option<Option<Bytes>> {
        let (run, guess) = (&mut self.run, self.usual_value.clone().filter(|_| rows::is_short_key(row_key)));
        if run.misses.len() < MOST_MISSES
            && run.misses.insert(Bytes::copy_from_slice(row_key), guess.clone()).is_none()
        {
            run.idle_rows = 0;
        }
        let goes_on = KeyId::of_row(row_key).is_some() && run.misses.len() < MOST_MISSES;
        run.is_cut |= !goes_on;
        goes_on.then_some(guess)
    }

    /// Returns whether the request may go on.
    pub fn spend(&mut self, rows: usize) -> bool {
        self.run.idle_rows += rows;
        let goes_on = !self.has_missed() || self.run.idle_rows < IDLE_ROWS;
        self.run.is_cut |= !goes_on;
        goes_on
    }

    pub fn begin_request(&mut self) {
        self.run.idle_rows = 0;
    }

    pub fn end_run(&mut self) -> Run {
        self.runs += 1;
        std::mem::take(&mut self.run)
    }

    /// Prepares the next run. `row` gives what was fetched for a miss.
    pub fn learn(&mut self, run: &Run, row: impl Fn(&[u8]) -> Option<Option<Bytes>>) {
        let keys: Vec<_> = run.misses.keys().filter(|key| KeyId::of_row(key).is_some()).collect();
        let found: Vec<_> = keys.iter().filter_map(|key| row(key)?.map(|value| (key, value))).collect();
        let is_usual = 2 * found.len() > keys.len();
        self.usual_value = found
            .into_iter()
            .find(|(key, value)| is_usual && rows::is_self_contained(key, value))
            .map(|(_, value)| value);
        // Where each row names the next, running again gains nothing over waiting.
        let is_chain = run.misses.len() == 1 && (keys.is_empty() || self.runs > 2);
        self.has_given_up |= is_chain || self.runs >= MOST_RUNS;
    }

    pub fn give_up(&mut self) {
        self.has_given_up = true;
    }
}
