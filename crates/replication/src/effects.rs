//! The byte form of effects, in log entries and in streams of rows.

use storage::{EFFECT_HEADER_BYTES, Effect, MAX_ROW_KEY_BYTES};

use crate::fault::{Fault, Inconsistency};
use crate::patch::Patch;

const PUT: u8 = 0;
const DELETE: u8 = 1;
const DELETE_RANGE: u8 = 2;
const PATCH: u8 = 3;

/// Appends a tag, the lengths of two fields as u16 and u32, and the fields.
pub fn encode_effect(effect: &Effect, out: &mut Vec<u8>) {
    let (tag, first, second) = match effect {
        Effect::Put { key, value } => (PUT, *key, *value),
        Effect::Delete { key } => (DELETE, *key, [].as_slice()),
        Effect::DeleteRange(range) => (DELETE_RANGE, range.start, range.end),
    };
    encode_fields(tag, first, &[second], out);
}

pub(crate) fn encode_patch(patch: &Patch, out: &mut Vec<u8>) {
    encode_fields(PATCH, patch.key, &[&patch.header(), patch.middle], out);
}

#[inline]
fn encode_fields(tag: u8, first: &[u8], second: &[&[u8]], out: &mut Vec<u8>) {
    assert!((1..=MAX_ROW_KEY_BYTES).contains(&first.len()), "a row key of {} bytes", first.len());
    out.push(tag);
    out.extend_from_slice(&(first.len() as u16).to_le_bytes());
    out.extend_from_slice(&second.iter().map(|part| part.len() as u32).sum::<u32>().to_le_bytes());
    out.extend_from_slice(first);
    second.iter().for_each(|part| out.extend_from_slice(part));
}

/// What a log entry is made of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Edit<'a> {
    Effect(Effect<'a>),
    Patch(Patch<'a>),
}

impl<'a> Edit<'a> {
    /// `None` for a range.
    pub fn key(&self) -> Option<&'a [u8]> {
        match *self {
            Self::Effect(Effect::Put { key, .. } | Effect::Delete { key }) => Some(key),
            Self::Effect(Effect::DeleteRange(_)) => None,
            Self::Patch(ref patch) => Some(patch.key),
        }
    }

    #[inline]
    fn take(input: &mut &'a [u8]) -> Option<Self> {
        let (&[tag, a, b, c, d, e, f], rest) = input.split_first_chunk::<EFFECT_HEADER_BYTES>()?;
        let (first, rest) = rest.split_at_checked(u16::from_le_bytes([a, b]).into())?;
        let (second, rest) = rest.split_at_checked(u32::from_le_bytes([c, d, e, f]) as usize)?;
        *input = rest;
        match tag {
            _ if !(1..=MAX_ROW_KEY_BYTES).contains(&first.len()) => None,
            PUT => Some(Self::Effect(Effect::Put { key: first, value: second })),
            DELETE => Some(Self::Effect(Effect::Delete { key: first })),
            DELETE_RANGE => Some(Self::Effect(Effect::DeleteRange(first..second))),
            PATCH => Patch::decode(first, second).map(Self::Patch),
            _ => None,
        }
    }
}

/// Reads a log entry's data back.
pub struct Edits<'a>(pub &'a [u8]);

impl<'a> Iterator for Edits<'a> {
    type Item = Result<Edit<'a>, Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        next_edit(&mut self.0, Some)
    }
}

/// Reads a stream of rows back, which has no patches.
pub struct Effects<'a>(pub &'a [u8]);

impl<'a> Iterator for Effects<'a> {
    type Item = Result<Effect<'a>, Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        next_edit(&mut self.0, |edit| if let Edit::Effect(effect) = edit { Some(effect) } else { None })
    }
}

/// An error ends the input.
#[inline]
fn next_edit<'a, T>(
    input: &mut &'a [u8],
    accept: impl Fn(Edit<'a>) -> Option<T>,
) -> Option<Result<T, Fault>> {
    if input.is_empty() {
        return None;
    }
    Some(Edit::take(input).and_then(accept).ok_or_else(|| {
        *input = &[];
        Inconsistency::Effect.into()
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn effects_round_trip_and_a_cut_one_is_an_error() {
        let effects = [
            Effect::Put { key: b"k", value: b"" },
            Effect::Delete { key: b"gone" },
            Effect::DeleteRange(b"a".as_slice()..b"b".as_slice()),
        ];
        let mut bytes = Vec::new();
        effects.iter().for_each(|effect| encode_effect(effect, &mut bytes));
        assert_eq!(Effects(&bytes).collect::<Result<Vec<_>, _>>().unwrap(), effects);
        assert!(Effects(&bytes[..bytes.len() - 1]).last().unwrap().is_err());
    }

    #[test]
    fn a_patch_round_trips_in_an_entry_and_is_an_error_in_a_stream() {
        let (new, mut bytes) = ([[1; 200], [2; 200]].concat(), Vec::new());
        let patch = Patch::between(b"page", &[1; 400], &new).unwrap();
        encode_patch(&patch, &mut bytes);
        assert_eq!(bytes[..15], *b"\x03\x04\0\xd0\0\0\0page\xc8\0\0\0");
        assert_eq!(Edits(&bytes).collect::<Result<Vec<_>, _>>().unwrap(), [Edit::Patch(patch)]);
        assert!(Effects(&bytes).next().unwrap().is_err());
    }
}
