//! Keeps a peer that retries, or a port scanner, from flooding the log.

use std::collections::HashSet;
use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_secs(30);
const MAX_PER_WINDOW: usize = 32;

#[derive(Default)]
pub struct Complaints {
    since: Option<Instant>,
    logged: HashSet<String>,
}

impl Complaints {
    pub fn warn(&mut self, text: String) {
        if self.since.is_none_or(|since| since.elapsed() > WINDOW) {
            *self = Self { since: Some(Instant::now()), logged: HashSet::new() };
        }
        if self.logged.len() < MAX_PER_WINDOW && !self.logged.contains(&text) {
            tracing::warn!("{text}");
            self.logged.insert(text);
        }
    }
}
