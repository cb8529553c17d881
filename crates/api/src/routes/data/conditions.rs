//! Writes that happen only if a key is as the caller saw it.
//!
//! The checks and the writes are one run of [`commands::conditional_write`]. With `WATCH` they would never
//! get through on a key that others keep writing to.

use commands::conditional_write;
use resp::{Value, encode_request};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::limits::SHOWN_VALUE_BYTES;
use crate::database::{Database, no_such_key, unexpected_reply};
use crate::problem::{Problem, ProblemKind};

/// A command's name, and its arguments after the key.
#[derive(PartialEq)]
pub struct Lookup(pub &'static str, pub Vec<Vec<u8>>);

/// What must be true of a lookup's reply.
pub enum Expected {
    /// Neither null nor 0.
    Present,
    Absent,
    Bytes {
        start: Vec<u8>,
        length: usize,
    },
}

impl Expected {
    pub fn exactly(bytes: &[u8]) -> Self {
        Self::Bytes { start: bytes.into(), length: bytes.len() }
    }
}

pub struct Conditions<'a> {
    key: &'a [u8],
    /// As the script takes them.
    checks: Vec<Vec<u8>>,
    /// One for each check.
    refusals: Vec<Problem>,
    /// The word of the first write that the reply of the last check replaces, counted from 1. 0 is none.
    carried_word: usize,
}

pub fn digest_of(length: i64, start: &[u8]) -> String {
    format!("{:032x}", xxh3_128_with_seed(start, length as u64))
}

impl<'a> Conditions<'a> {
    pub fn on(key: &'a [u8]) -> Self {
        Self { key, checks: Vec::new(), refusals: Vec::new(), carried_word: 0 }
    }

    /// Conditions are checked in the order of these calls.
    pub fn require(&mut self, Lookup(command, rest): Lookup, expected: Expected, otherwise: Problem) {
        let (verb, start, length) = match expected {
            Expected::Present => ("present", Vec::new(), 0),
            Expected::Absent => ("absent", Vec::new(), 0),
            Expected::Bytes { start, length } => ("equal", start, length),
        };
        let [length, word_count] = [length, 2 + rest.len()].map(|number| number.to_string().into());
        self.checks.extend([verb.into(), start, length, word_count, command.into(), self.key.into()]);
        self.checks.extend(rest);
        self.refusals.push(otherwise);
    }

    /// Puts what `lookup` finds in place of the first write's word at `index`. It must be the last condition.
    pub fn carry_over(&mut self, lookup: Lookup, index: usize, otherwise: Problem) {
        self.require(lookup, Expected::Present, otherwise);
        self.carried_word = index + 1;
    }

    pub fn key_exists(&mut self) {
        self.require(Lookup("EXISTS", Vec::new()), Expected::Present, no_such_key());
    }

    pub fn key_is_absent(&mut self) {
        let exists = ProblemKind::Exists.because("this key exists already");
        self.require(Lookup("EXISTS", Vec::new()), Expected::Absent, exists);
    }

    pub fn key_has_type(&mut self, name: &[u8]) {
        self.key_exists();
        let changed = ProblemKind::Changed.because("this key has been replaced by one of another type");
        self.require(Lookup("TYPE", Vec::new()), Expected::exactly(name), changed);
    }

    /// Reads the bytes that have the digest, and makes those the condition.
    pub async fn string_has_digest(&mut self, digest: &[u8], database: &mut Database) -> Result<(), Problem> {
        let changed = || ProblemKind::Changed.because("this key's value has changed since it was read");
        let last = (SHOWN_VALUE_BYTES - 1).to_string();
        let reads =
            [&[b"STRLEN", self.key][..], &[b"GETRANGE", self.key, b"0", last.as_bytes()]].map(encode_request);
        let replies = database.0.pipeline(reads.into()).await?;
        self.key_has_type(b"string");
        let (length, start) =
            (replies[0].as_integer().unwrap_or(0), replies[1].as_bytes().unwrap_or_default());
        // No string has the length -1. Refusing here would hide that the key is gone, or may not be read.
        let length = if digest_of(length, start).as_bytes() == digest { length } else { -1 };
        self.require(
            Lookup("STRLEN", Vec::new()),
            Expected::exactly(length.to_string().as_bytes()),
            changed(),
        );
        self.require(Lookup("GETRANGE", vec!["0".into(), last.into()]), Expected::exactly(start), changed());
        Ok(())
    }

    /// Runs all of `writes` or none, and returns the reply of the last.
    pub async fn write(
        mut self,
        database: &mut Database,
        writes: &[Vec<impl AsRef<[u8]>>],
    ) -> Result<Value, Problem> {
        if let ([], [only]) = (&self.refusals[..], writes) {
            return database.call(&only.iter().map(AsRef::as_ref).collect::<Vec<_>>()).await;
        }
        let numbers = |(index, words): (usize, &Vec<_>)| {
            [if index == 0 { self.carried_word } else { 0 }, words.len()].map(|number| number.to_string())
        };
        let numbers: Vec<_> = writes.iter().enumerate().map(numbers).collect();
        let mut request: Vec<&[u8]> = vec![b"EVALSHA", conditional_write::digest(), b"1", self.key];
        request.extend(self.checks.iter().map(Vec::as_slice));
        for (words, [carried_word, word_count]) in writes.iter().zip(&numbers) {
            request.extend([b"write", &b""[..], carried_word.as_bytes(), word_count.as_bytes()]);
            request.extend(words.iter().map(AsRef::as_ref));
        }
        match database.call(&request).await?.as_elements() {
            Some([Value::Integer(0), reply]) => Ok(reply.clone()),
            Some(&[Value::Integer(failed)]) => Err(self.refusals.swap_remove(failed as usize - 1)),
            _ => Err(unexpected_reply()),
        }
    }
}
