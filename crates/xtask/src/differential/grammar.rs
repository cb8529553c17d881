//! Parses the templates. The head of `requests.txt` describes their notation.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;

use super::rules::Rule;

const USUAL_REPEATS: usize = 4;
/// The generator knows their values.
const VARIABLES: [&str; 5] = ["tick", "recent", "payload", "this", "focus"];

/// Alternatives with their weights.
pub type Choice = Vec<(usize, Vec<Term>)>;

pub enum Term {
    Text(Vec<u8>),
    Number(RangeInclusive<i64>),
    Name(String),
    /// Terms that make one word together.
    Joined(Vec<Term>),
    OneOf(Choice),
    Optional(Choice),
    Repeated(Box<Term>, usize),
    Counted(Box<Term>),
    Judged(Rule),
    Intact,
    NextRequest,
}

pub struct Grammar(pub BTreeMap<String, Choice>);

impl Grammar {
    pub fn parse(text: &str) -> Result<Self> {
        let (mut definitions, mut name) = (BTreeMap::<String, Choice>::new(), "");
        let mut used = Vec::new();
        let text = text.replace("\\\n", " ");
        for line in text.lines() {
            let mut rest = line;
            if line.starts_with(char::is_alphabetic) {
                (name, rest) = line.split_once(':').with_context(|| format!("no colon in: {line}"))?;
            }
            if !rest.trim().is_empty() && !rest.trim().starts_with("//") {
                let choice = Parser { rest, used: &mut used }.choice("").with_context(|| line.to_owned())?;
                definitions.entry(name.to_owned()).or_default().extend(choice);
            }
        }
        used.retain(|name| !definitions.contains_key(name) && !VARIABLES.contains(&&**name));
        ensure!(used.is_empty(), "these are not defined: {used:?}");
        Ok(Self(definitions))
    }
}

struct Parser<'a> {
    rest: &'a str,
    used: &'a mut Vec<String>,
}

impl<'a> Parser<'a> {
    fn choice(&mut self, closing: &str) -> Result<Choice> {
        let mut choice = vec![(1, Vec::new())];
        loop {
            self.rest = self.rest.trim_start();
            if self.rest.is_empty() || self.rest.starts_with([']', '}']) {
                ensure!(self.eat(closing) && (self.rest.is_empty() || !closing.is_empty()), "odd brackets");
                return Ok(choice);
            }
            let (weight, terms) = choice.last_mut().expect("it starts with one");
            if self.eat("|") {
                choice.push((1, Vec::new()));
            } else if self.eat("@") {
                *weight = self.take_while(|letter| letter.is_ascii_digit()).parse()?;
            } else {
                terms.push(self.repeated()?);
            }
        }
    }

    fn repeated(&mut self) -> Result<Term> {
        if self.eat("#") {
            return Ok(Term::Counted(self.repeated()?.into()));
        }
        let term = self.term()?;
        if !self.eat("…") {
            return Ok(term);
        }
        let most = self.take_while(|letter| letter.is_ascii_digit()).parse().unwrap_or(USUAL_REPEATS);
        Ok(Term::Repeated(term.into(), most))
    }

    fn term(&mut self) -> Result<Term> {
        Ok(if self.eat("{") {
            Term::OneOf(self.choice("}")?)
        } else if self.eat("[") {
            Term::Optional(self.choice("]")?)
        } else if self.eat("!") {
            Term::Intact
        } else if self.eat(";") {
            Term::NextRequest
        } else if self.eat("~") {
            let name = self.take_while(|letter| letter.is_alphabetic() || letter == '-');
            Term::Judged(Rule::from_str(name, false).map_err(anyhow::Error::msg)?)
        } else {
            self.word()?
        })
    }

    fn word(&mut self) -> Result<Term> {
        let mut parts = Vec::new();
        loop {
            parts.push(if self.eat("\"") {
                Term::Text(unescape(self.take_through('"')?)?)
            } else if self.eat("<") {
                self.placeholder()?
            } else {
                match self.take_while(|letter| !" \"<[]{}|…".contains(letter)) {
                    "" => break,
                    text => Term::Text(text.into()),
                }
            });
        }
        match parts.len() {
            0 => bail!("a word is missing before: {}", self.rest),
            1 => Ok(parts.remove(0)),
            _ => Ok(Term::Joined(parts)),
        }
    }

    fn placeholder(&mut self) -> Result<Term> {
        let inside = self.take_through('>')?;
        Ok(if let Some((least, most)) = inside.split_once("..") {
            Term::Number(least.parse()?..=most.parse()?)
        } else if let Some((text, times)) = inside.split_once('*') {
            Term::Text(text.repeat(times.parse()?).into())
        } else {
            self.used.push(inside.into());
            Term::Name(inside.into())
        })
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) =
            self.rest.split_at(self.rest.find(|next| !wanted(next)).unwrap_or(self.rest.len()));
        taken
    }

    fn take_through(&mut self, end: char) -> Result<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_once(end).with_context(|| format!("{end} is missing"))?;
        Ok(taken)
    }
}

fn unescape(text: &str) -> Result<Vec<u8>> {
    let mut pieces = text.split("\\x");
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2).context("\\x needs two digits")?;
        bytes.push(u8::from_str_radix(digits, 16)?);
        bytes.extend(rest.bytes());
    }
    Ok(bytes)
}
