//! Reads arguments.

use crate::DATABASES;
use crate::failure::{Checked, NOT_AN_INTEGER, Refusal, SYNTAX};

/// The command's name, then its arguments. Handlers may index as far as their arity guarantees.
pub(crate) type Args<'a> = &'a [&'a [u8]];

pub(crate) fn integer(argument: &[u8]) -> Checked<i64> {
    resp::parse_integer(argument).ok_or(NOT_AN_INTEGER)
}

pub(crate) fn timeout_ms(argument: &[u8]) -> Checked<u64> {
    let ms =
        resp::parse_integer(argument).ok_or(Refusal::new("ERR timeout is not an integer or out of range"))?;
    u64::try_from(ms).map_err(|_| Refusal::new("ERR timeout is negative"))
}

pub(crate) fn database_index(argument: &[u8]) -> Checked<u8> {
    let index = i32::try_from(integer(argument)?).map_err(|_| {
        Refusal::new("ERR value is out of range, value must between -2147483648 and 2147483647")
    })?;
    let index = u8::try_from(index).ok().filter(|&index| usize::from(index) < DATABASES);
    index.ok_or(Refusal::new("ERR DB index is out of range"))
}

const MAX_KEYWORD_BYTES: usize = 24;

/// An argument in lower case, to `match` on. Empty if it is longer than any keyword.
pub(crate) struct Keyword {
    letters: [u8; MAX_KEYWORD_BYTES],
    length: usize,
}

impl Keyword {
    pub fn new(argument: &[u8]) -> Self {
        let length = if argument.len() <= MAX_KEYWORD_BYTES { argument.len() } else { 0 };
        let mut letters = [0; MAX_KEYWORD_BYTES];
        letters.iter_mut().zip(argument).for_each(|(letter, byte)| *letter = byte.to_ascii_lowercase());
        Self { letters, length }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.letters[..self.length]
    }
}

/// The optional arguments of a command, read from the left.
pub(crate) struct Options<'a>(pub Args<'a>);

impl<'a> Options<'a> {
    pub fn keyword(&mut self) -> Option<Keyword> {
        self.0.split_off_first().map(|argument| Keyword::new(argument))
    }

    /// The value that must follow a keyword.
    pub fn value(&mut self) -> Checked<&'a [u8]> {
        self.0.split_off_first().copied().ok_or(SYNTAX)
    }
}
