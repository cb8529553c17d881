//! The byte form of effects, in log entries and in streams of rows.

use storage::{EFFECT_HEADER_BYTES, Effect, MAX_ROW_KEY_BYTES};

use crate::fault::{Fault, Inconsistency};

const PUT: u8 = 0;
const DELETE: u8 = 1;
const DELETE_RANGE: u8 = 2;

/// Appends a tag, the lengths of two fields as u16 and u32, and the fields.
pub fn encode_effect(effect: &Effect, out: &mut Vec<u8>) {
    let (tag, first, second) = match effect {
        Effect::Put { key, value } => (PUT, *key, *value),
        Effect::Delete { key } => (DELETE, *key, [].as_slice()),
        Effect::DeleteRange(range) => (DELETE_RANGE, range.start, range.end),
    };
    assert!((1..=MAX_ROW_KEY_BYTES).contains(&first.len()), "a row key of {} bytes", first.len());
    out.push(tag);
    out.extend_from_slice(&(first.len() as u16).to_le_bytes());
    out.extend_from_slice(&(second.len() as u32).to_le_bytes());
    out.extend_from_slice(first);
    out.extend_from_slice(second);
}

/// Reads encoded effects back.
pub struct Effects<'a>(pub &'a [u8]);

impl<'a> Effects<'a> {
    fn decode(&mut self) -> Option<Effect<'a>> {
        let (&[tag, a, b, c, d, e, f], rest) = self.0.split_first_chunk::<EFFECT_HEADER_BYTES>()?;
        let (first, rest) = rest.split_at_checked(u16::from_le_bytes([a, b]).into())?;
        let (second, rest) = rest.split_at_checked(u32::from_le_bytes([c, d, e, f]) as usize)?;
        self.0 = rest;
        match tag {
            _ if !(1..=MAX_ROW_KEY_BYTES).contains(&first.len()) => None,
            PUT => Some(Effect::Put { key: first, value: second }),
            DELETE => Some(Effect::Delete { key: first }),
            DELETE_RANGE => Some(Effect::DeleteRange(first..second)),
            _ => None,
        }
    }
}

impl<'a> Iterator for Effects<'a> {
    type Item = Result<Effect<'a>, Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.0.is_empty() {
            return None;
        }
        Some(self.decode().ok_or_else(|| {
            self.0 = &[];
            Inconsistency::Effect.into()
        }))
    }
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
}
