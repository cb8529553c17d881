//! Redis commands with blanks.

use std::io::Write;

use super::Request;
use crate::bench::load::{key_name, scatter};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Blank {
    Key,
    /// The key, and the one after it at each further use.
    Next,
    /// The key's number, plus one.
    Number,
    /// Tagged for the latest key.
    Value,
    /// Random.
    Digit,
    /// Random, and below a million.
    Score,
    /// Random, and too large to repeat.
    Unique,
}

const BLANKS: [(&str, Blank); 7] = [
    ("$key", Blank::Key),
    ("$next", Blank::Next),
    ("$number", Blank::Number),
    ("$value", Blank::Value),
    ("$digit", Blank::Digit),
    ("$score", Blank::Score),
    ("$unique", Blank::Unique),
];

#[derive(Debug, PartialEq, Eq)]
pub struct Template {
    commands: Vec<Vec<(Vec<u8>, Option<Blank>)>>,
}

impl Template {
    /// Spaces part the words, and ` ; ` the commands. A word may end in a blank. It writes other bytes
    /// as a URL does, so `%20` is a space.
    pub fn parse(text: &str) -> &'static Self {
        let word = |word: &str| {
            let blank =
                BLANKS.iter().find_map(|&(name, blank)| Some((word.strip_suffix(name)?, Some(blank))));
            let (start, blank) = blank.unwrap_or((word, None));
            (percent_encoding::percent_decode_str(start).collect(), blank)
        };
        let commands = text.split(" ; ").map(|command| command.split_whitespace().map(word).collect());
        Box::leak(Box::new(Self { commands: commands.collect() }))
    }

    pub fn command_count(&self) -> usize {
        self.commands.len()
    }

    pub fn encode(&self, Request { key, value, .. }: Request, word: &mut Vec<u8>, out: &mut Vec<u8>) {
        let mut out = resp::Writer::new(out, resp::Protocol::Resp2);
        let (mut latest, mut next) = (key, key);
        for command in &self.commands {
            out.array(command.len());
            for (start, blank) in command {
                word.clone_from(start);
                let mut decimal = |number: u64| write!(word, "{number}").expect("memory takes any write");
                match blank {
                    None => {}
                    Some(Blank::Number) => decimal(key + 1),
                    Some(Blank::Digit) => decimal(fastrand::u64(..10)),
                    Some(Blank::Score) => decimal(fastrand::u64(..1_000_000)),
                    Some(Blank::Unique) => decimal(fastrand::u64(..1 << 48)),
                    Some(Blank::Key) => word.extend(key_name(key)),
                    Some(Blank::Next) => {
                        (latest, next) = (next, next + 1);
                        word.extend(key_name(latest));
                    }
                    Some(Blank::Value) => {
                        word.extend(scatter(latest).to_le_bytes());
                        // Random again, or the values of one request would compress.
                        word.resize(word.len() + value.len() - 8, 0);
                        fastrand::fill(&mut word[start.len() + 8..]);
                    }
                }
                out.bulk(&word);
            }
        }
    }
}
