//! Makes requests of the templates, and spoils some.

use std::fmt;
use std::mem::take;

use super::connection::{show_list, show_word};
use super::grammar::{Choice, Grammar, Term};
use super::rules::Rule;

const SPOILED_PERCENT: u8 = 12;
const ODD_CASE_PERCENT: u8 = 10;
const RECENT_TICKS: u64 = 300;

#[derive(Clone, Default)]
pub struct Request {
    pub words: Vec<Vec<u8>>,
    pub rule: Rule,
    /// This many words at the start must not be spoiled.
    intact_words: usize,
}

impl fmt::Display for Request {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&show_list(&self.words, |word| show_word(word)))
    }
}

pub struct Generator<'a> {
    grammar: &'a Grammar,
    pub rng: fastrand::Rng,
    phase: String,
    focus: String,
    tick: u64,
    pub payload: Vec<u8>,
    pub this: Vec<u8>,
    finished: Vec<Request>,
    request: Request,
}

impl<'a> Generator<'a> {
    pub fn new(grammar: &'a Grammar, seed: u64) -> Self {
        Self {
            grammar,
            rng: fastrand::Rng::with_seed(seed),
            phase: String::new(),
            focus: "command".into(),
            tick: 0,
            payload: Vec::new(),
            this: Vec::new(),
            finished: Vec::new(),
            request: Request::default(),
        }
    }

    pub fn start_phase(&mut self) {
        let [phase, focus] = ["phase", "family"].map(|name| self.word(name));
        self.phase = String::from_utf8_lossy(&phase).into();
        self.focus = String::from_utf8_lossy(&focus).into();
    }

    pub fn expand(&mut self, name: &str) -> Vec<Request> {
        self.add_named(name);
        self.add(&Term::NextRequest);
        take(&mut self.finished)
    }

    /// One command, or a few that belong together.
    pub fn step(&mut self) -> Vec<Request> {
        let mut requests = self.expand("step");
        for request in &mut requests {
            if self.rng.u8(..100) < SPOILED_PERCENT && request.intact_words < request.words.len() {
                self.spoil(request);
            }
            if self.rng.u8(..100) < ODD_CASE_PERCENT {
                request.words[0].iter_mut().filter(|_| self.rng.bool()).for_each(u8::make_ascii_uppercase);
            }
        }
        requests
    }

    fn spoil(&mut self, Request { words, intact_words, .. }: &mut Request) {
        let at = self.rng.usize((*intact_words).max(1)..=words.len());
        match self.rng.u8(..6) {
            _ if at == words.len() => words.push(self.word("junk")),
            0 => words.truncate(at),
            1 => drop(words.remove(at)),
            2 => words.extend_from_within(at..),
            3 => words[at].make_ascii_uppercase(),
            _ => words[at] = self.word("junk"),
        }
    }

    fn word(&mut self, name: &str) -> Vec<u8> {
        self.expand(name).remove(0).words.concat()
    }

    fn add_named(&mut self, name: &str) {
        let word = match name {
            "tick" => {
                self.tick += self.rng.u64(..3);
                self.tick.to_string().into()
            }
            "recent" => {
                let reach = self.rng.u64(..RECENT_TICKS);
                self.tick.saturating_sub(self.rng.u64(..=reach)).to_string().into()
            }
            "payload" => self.payload.clone(),
            "this" => self.this.clone(),
            "focus" => return self.add_named(&self.focus.clone()),
            _ => {
                let definitions = &self.grammar.0;
                let for_phase = definitions.get(&format!("{name}/{}", self.phase));
                return self.add_one_of(for_phase.unwrap_or_else(|| &definitions[name]));
            }
        };
        self.request.words.push(word);
    }

    fn add_one_of(&mut self, choice: &Choice) {
        let lot = self.rng.usize(..choice.iter().map(|(weight, _)| weight).sum::<usize>());
        let mut lots = choice.iter().flat_map(|(weight, terms)| std::iter::repeat_n(terms, *weight));
        lots.nth(lot).into_iter().flatten().for_each(|term| self.add(term));
    }

    fn add(&mut self, term: &Term) {
        let start = self.request.words.len();
        match term {
            Term::Text(text) => self.request.words.push(text.clone()),
            Term::Number(range) => self.request.words.push(self.rng.i64(range.clone()).to_string().into()),
            Term::Name(name) => self.add_named(name),
            Term::Joined(parts) => {
                parts.iter().for_each(|part| self.add(part));
                let word = self.request.words.split_off(start).concat();
                self.request.words.push(word);
            }
            Term::Optional(_) if self.rng.bool() => {}
            Term::OneOf(choice) | Term::Optional(choice) => self.add_one_of(choice),
            Term::Repeated(term, most) => (0..self.rng.usize(1..=*most)).for_each(|_| self.add(term)),
            Term::Counted(term) => {
                self.add(term);
                let count = self.request.words.len() - start;
                self.request.words.insert(start, count.to_string().into());
            }
            Term::Judged(rule) => self.request.rule = *rule,
            Term::Intact => self.request.intact_words = start,
            Term::NextRequest if start == 0 => {}
            Term::NextRequest => self.finished.push(take(&mut self.request)),
        }
    }
}
