//! Lua's patterns. Its own matcher can backtrack for ever, unseen by any hook.

use mlua::{IntoLua, MultiValue, Result, String as Text, Value};
use smallvec::SmallVec;

use super::{Context, fail};

// How to search. `standard.lua` has the same numbers.
const PLAIN: u8 = 1;
/// `^` is an ordinary letter, as in `gmatch`.
const NO_ANCHOR: u8 = 2;
/// Plain unless the pattern has a special letter, as in `find`.
const EITHER: u8 = 3;

const MAX_CAPTURES: usize = 32;
const MAX_DEPTH: usize = 200;
const STEP_WORK: usize = 2;

#[derive(Clone, Copy)]
enum Capture {
    Open(usize),
    Closed(usize, usize),
    Position(usize),
}

struct Matcher<'a> {
    context: Context<'a>,
    text: &'a [u8],
    captures: SmallVec<[Capture; 4]>,
}

/// As `string.find`: the first and last position and the captures, or nil.
pub(super) fn search(
    context: Context,
    (text, pattern, from, mode): (Text, Text, f64, u8),
) -> Result<MultiValue> {
    let (text, pattern) = (text.as_bytes(), pattern.as_bytes());
    let from = if from < 0.0 { text.len() as f64 + from } else { from - 1.0 };
    let mut matcher = Matcher { context, text: &text, captures: SmallVec::new() };
    let Some((start, end)) = matcher.find(&pattern, text.len().min(from as usize), mode)? else {
        return Ok([Value::Nil].into_iter().collect());
    };
    let lua = context.lua;
    let captures = matcher.captures.iter().map(|&capture| match capture {
        Capture::Open(_) => fail("unfinished capture"),
        Capture::Position(at) => (at + 1).into_lua(lua),
        Capture::Closed(start, end) => {
            context.meter.spend_on_value(end - start)?;
            lua.create_string(&text[start..end]).map(Value::String)
        }
    });
    [(start + 1).into_lua(lua), end.into_lua(lua)].into_iter().chain(captures).collect()
}

impl Matcher<'_> {
    fn find(&mut self, pattern: &[u8], from: usize, mode: u8) -> Result<Option<(usize, usize)>> {
        if mode == PLAIN || mode == EITHER && !self.has_specials(pattern)? {
            let found = memchr::memmem::find(&self.text[from..], pattern);
            self.context.meter.spend_on_value(found.unwrap_or(self.text.len() - from) + pattern.len())?;
            return Ok(found.map(|at| (from + at, from + at + pattern.len())));
        }
        let (pattern, last_start) = match pattern {
            [b'^', rest @ ..] if mode != NO_ANCHOR => (rest, from),
            _ => (pattern, self.text.len()),
        };
        for start in from..=last_start {
            if let Some(end) = self.matches(start, pattern, 0)? {
                return Ok(Some((start, end)));
            }
        }
        Ok(None)
    }

    /// Lua does not count `)` and `]`.
    fn has_specials(&self, pattern: &[u8]) -> Result<bool> {
        self.context.meter.spend_at_once(pattern.len() / 4)?;
        Ok(pattern
            .iter()
            .any(|byte| matches!(byte, b'^' | b'$' | b'*' | b'+' | b'?' | b'.' | b'(' | b'[' | b'%' | b'-')))
    }

    /// Where a match that starts at `at` ends. If there is none, the captures are as before.
    fn matches(&mut self, mut at: usize, mut pattern: &[u8], depth: usize) -> Result<Option<usize>> {
        if depth > MAX_DEPTH {
            return fail("pattern too complex");
        }
        loop {
            self.context.meter.spend(STEP_WORK)?;
            let step = match pattern {
                [] => return Ok(Some(at)),
                [b'$'] => return Ok((at == self.text.len()).then_some(at)),
                [b'(', b')', rest @ ..] => return self.open(Capture::Position(at), at, rest, depth),
                [b'(', rest @ ..] => return self.open(Capture::Open(at), at, rest, depth),
                [b')', rest @ ..] => return self.close(at, rest, depth),
                [b'%', b'b', open, close, rest @ ..] => {
                    self.balanced(at, *open, *close)?.map(|end| (end, rest))
                }
                [b'%', b'b', ..] => return fail("unbalanced pattern"),
                [b'%', b'f', rest @ ..] => self.frontier(at, rest)?.map(|rest| (at, rest)),
                [b'%', digit @ b'0'..=b'9', rest @ ..] => self.repeated(at, *digit)?.map(|end| (end, rest)),
                _ => match self.split_class(pattern)? {
                    (class, [b'*', rest @ ..]) => return self.longest(at, class, 0..usize::MAX, rest, depth),
                    (class, [b'+', rest @ ..]) => return self.longest(at, class, 1..usize::MAX, rest, depth),
                    (class, [b'?', rest @ ..]) => return self.longest(at, class, 0..1, rest, depth),
                    (class, [b'-', rest @ ..]) => return self.shortest(at, class, rest, depth),
                    (class, rest) => self.is_at(at, class)?.then_some((at + 1, rest)),
                },
            };
            let Some(next) = step else { return Ok(None) };
            (at, pattern) = next;
        }
    }

    /// `counts` runs from the fewest to the most repetitions, both included.
    fn longest(
        &mut self,
        at: usize,
        class: &[u8],
        counts: std::ops::Range<usize>,
        rest: &[u8],
        depth: usize,
    ) -> Result<Option<usize>> {
        let mut most = 0;
        while most < counts.end && self.is_at(at + most, class)? {
            most += 1;
        }
        for count in (counts.start..=most).rev() {
            if let Some(end) = self.matches(at + count, rest, depth + 1)? {
                return Ok(Some(end));
            }
        }
        Ok(None)
    }

    fn shortest(&mut self, mut at: usize, class: &[u8], rest: &[u8], depth: usize) -> Result<Option<usize>> {
        loop {
            let end = self.matches(at, rest, depth + 1)?;
            if end.is_some() || !self.is_at(at, class)? {
                return Ok(end);
            }
            at += 1;
        }
    }

    fn open(&mut self, capture: Capture, at: usize, rest: &[u8], depth: usize) -> Result<Option<usize>> {
        if self.captures.len() == MAX_CAPTURES {
            return fail("too many captures");
        }
        self.captures.push(capture);
        let end = self.matches(at, rest, depth + 1)?;
        if end.is_none() {
            self.captures.pop();
        }
        Ok(end)
    }

    fn close(&mut self, at: usize, rest: &[u8], depth: usize) -> Result<Option<usize>> {
        let open = self.captures.iter().enumerate().rfind(|(_, capture)| matches!(capture, Capture::Open(_)));
        let Some((index, &Capture::Open(start))) = open else { return fail("invalid pattern capture") };
        self.captures[index] = Capture::Closed(start, at);
        let end = self.matches(at, rest, depth + 1)?;
        if end.is_none() {
            self.captures[index] = Capture::Open(start);
        }
        Ok(end)
    }

    fn balanced(&self, at: usize, open: u8, close: u8) -> Result<Option<usize>> {
        if self.text.get(at) != Some(&open) {
            return Ok(None);
        }
        let mut unclosed = 1;
        for (index, &byte) in self.text.iter().enumerate().skip(at + 1) {
            self.context.meter.spend(1)?;
            unclosed += if byte == close { -1 } else { i64::from(byte == open) };
            if unclosed == 0 {
                return Ok(Some(index + 1));
            }
        }
        Ok(None)
    }

    fn frontier<'p>(&self, at: usize, pattern: &'p [u8]) -> Result<Option<&'p [u8]>> {
        if !pattern.starts_with(b"[") {
            return fail("missing '[' after '%f' in pattern");
        }
        let (set, rest) = self.split_class(pattern)?;
        let holds = |at: usize| class_holds(set, self.text.get(at).copied().unwrap_or(0));
        Ok((!holds(at.wrapping_sub(1)) && holds(at)).then_some(rest))
    }

    fn repeated(&self, at: usize, digit: u8) -> Result<Option<usize>> {
        match self.captures.get(usize::from(digit.wrapping_sub(b'1'))) {
            Some(&Capture::Closed(start, end)) => {
                self.context.meter.spend_on_value(end - start)?;
                Ok(self.text[at..].starts_with(&self.text[start..end]).then_some(at + end - start))
            }
            Some(Capture::Position(_)) => Ok(None),
            _ => fail("invalid capture index"),
        }
    }

    fn is_at(&self, at: usize, class: &[u8]) -> Result<bool> {
        self.context.meter.spend(1 + class.len() / 4)?;
        Ok(self.text.get(at).is_some_and(|&byte| class_holds(class, byte)))
    }

    /// The first item, which stands for one byte, and what follows it.
    fn split_class<'p>(&self, pattern: &'p [u8]) -> Result<(&'p [u8], &'p [u8])> {
        let length = match pattern {
            [b'%'] => return fail("malformed pattern (ends with '%')"),
            [b'%', ..] => 2,
            [b'[', rest @ ..] => {
                let mut at = 1 + usize::from(rest.starts_with(b"^"));
                loop {
                    let Some(&byte) = pattern.get(at) else { return fail("malformed pattern (missing ']')") };
                    at += 1 + usize::from(byte == b'%');
                    if pattern.get(at) == Some(&b']') {
                        break at + 1;
                    }
                }
            }
            _ => 1,
        };
        self.context.meter.spend(length / 4).map(|()| pattern.split_at(length))
    }
}

fn class_holds(class: &[u8], byte: u8) -> bool {
    match class {
        [b'.'] => true,
        [b'%', letter] => named_class_holds(*letter, byte),
        [b'[', b'^', set @ .., b']'] => !set_holds(set, byte),
        [b'[', set @ .., b']'] => set_holds(set, byte),
        _ => class == [byte],
    }
}

fn set_holds(mut set: &[u8], byte: u8) -> bool {
    loop {
        let holds;
        (holds, set) = match set {
            [] => return false,
            [b'%', letter, rest @ ..] => (named_class_holds(*letter, byte), rest),
            [low, b'-', high, rest @ ..] => ((*low..=*high).contains(&byte), rest),
            [single, rest @ ..] => (*single == byte, rest),
        };
        if holds {
            return true;
        }
    }
}

fn named_class_holds(letter: u8, byte: u8) -> bool {
    let holds = match letter.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => matches!(byte, b' ' | b'\t'..=b'\r'),
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return letter == byte,
    };
    holds != letter.is_ascii_uppercase()
}
