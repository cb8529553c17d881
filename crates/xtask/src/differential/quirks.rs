//! Where Valkey's answer is not the one to have: it has a bug, or has moved on from Redis 7.2.

use anyhow::Result;
use regex_lite::Regex;

use super::connection::Reply;
use super::generator::{Generator, Request};
use super::grammar::Grammar;

/// Ringleader quotes no more of an argument in an error.
const QUOTED_BYTES: usize = 128;
const MATCHED_WORDS: usize = 24;
const MATCHED_BYTES: usize = 24;
const CACHED_COUNT_BYTES: std::ops::Range<usize> = 8..16;
/// A double's shortest text is seldom longer.
const SHORT_DOUBLE_BYTES: usize = 16;

pub struct Quirks {
    avoided: Vec<Regex>,
    /// Replacements that are made in the errors of both servers.
    reworded: Vec<(Regex, String)>,
}

impl Quirks {
    pub fn new(grammar: &Grammar) -> Result<Self> {
        let mut generator = Generator::new(grammar, 0);
        let text = |word: &[u8]| String::from_utf8_lossy(word).into_owned();
        let pattern = |request: &Request| Regex::new(&format!("(?i){}", text(&request.words[0])));
        let avoided = generator.expand("avoided").iter().map(pattern).collect::<Result<_, _>>()?;
        let rewording = |pair: &Request| Ok((pattern(pair)?, text(&pair.words[1])));
        let reworded = generator.expand("reworded").iter().map(rewording).collect::<Result<_>>()?;
        Ok(Self { avoided, reworded })
    }

    pub fn avoids(&self, request: &Request) -> bool {
        let starts =
            request.words.iter().take(MATCHED_WORDS).map(|word| &word[..word.len().min(MATCHED_BYTES)]);
        let line = starts.map(|start| String::from_utf8_lossy(start) + " ").collect::<String>();
        self.avoided.iter().any(|pattern| pattern.is_match(&line))
    }

    /// Removes the differences that are meant.
    pub fn excuse(&self, request: &Request, [ours, theirs]: &mut [Reply; 2]) {
        if ours == theirs {
            return;
        }
        if ours.is_error() && theirs.is_error() {
            self.excuse_error(request, ours);
            self.excuse_error(request, theirs);
        } else if ours.text().starts_with(b"HYLL") {
            // Ringleader's `PFCOUNT` caches nothing.
            let texts = [&mut *ours, &mut *theirs].into_iter().filter_map(|reply| reply.text.as_mut());
            texts.filter_map(|text| text.get_mut(CACHED_COUNT_BYTES)).for_each(|count| count.fill(0));
        }
        if request.words.iter().take(4).any(|word| gives_scores(word)) {
            let is_scan = request.words.iter().take(4).any(|word| word.eq_ignore_ascii_case(b"zscan"));
            excuse_scores(is_scan, ours, theirs);
        }
    }

    fn excuse_error(&self, request: &Request, error: &mut Reply) {
        let mut text = String::from_utf8_lossy(error.text()).into_owned();
        for (pattern, wording) in &self.reworded {
            text = pattern.replace(&text, wording.as_str()).into_owned();
        }
        // Valkey quotes up to the first zero byte, at any length.
        if request.words.iter().any(|word| word.len() > QUOTED_BYTES || word.contains(&0)) {
            text.truncate(text.find('\'').unwrap_or(text.len()));
        }
        error.text = Some(text.into());
    }
}

fn gives_scores(command: &[u8]) -> bool {
    matches!(command, [b'z' | b'Z', ..] | [b'b' | b'B', b'z' | b'Z', ..])
}

/// Valkey's digits are not always the fewest that read back, and it keeps some negative zeros.
/// Its `ZSCAN` has a notation of its own.
fn excuse_scores(is_scan: bool, ours: &mut Reply, theirs: &mut Reply) {
    let number = |reply: &Reply| str::from_utf8(reply.text()).ok()?.parse::<f64>().ok();
    let is_odd = is_scan || theirs.text().len() > SHORT_DOUBLE_BYTES || theirs.text() == b"-0";
    if is_odd && number(ours).is_some() && number(ours) == number(theirs) {
        theirs.text.clone_from(&ours.text);
    }
    ours.items_mut()
        .iter_mut()
        .zip(theirs.items_mut())
        .for_each(|(ours, theirs)| excuse_scores(is_scan, ours, theirs));
}

/// Valkey says that a key has expired where a command gave it a time in the past.
pub fn event_name(event: &[u8]) -> &[u8] {
    if event == b"expired" { b"del" } else { event }
}
