//! What commands do to a pair of keys, when they run one at a time.

use fastrand::Rng;
use resp::Value;

/// 0 or 1: which key of the pair.
pub type Side = usize;

#[derive(Clone, Debug)]
pub enum Command {
    Get(Side),
    Set(Side, u64),
    SetExpiring { side: Side, value: u64, ttl_ms: u64 },
    SetIfAbsent(Side, u64),
    GetSet(Side, u64),
    Append(Side, u64),
    Increment(Side),
    Delete(Side),
    GetBoth,
    SetBoth(u64),
    DeleteBoth,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Stored {
    text: String,
    expires: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct State([Option<Stored>; 2]);

impl Command {
    /// A command that writes `value`, if it writes one.
    pub fn random(rng: &mut Rng, value: u64) -> Self {
        let side = rng.usize(..2);
        match rng.u8(..20) {
            0..=5 => Self::Get(side),
            6..=8 => Self::GetBoth,
            9 => Self::Set(side, value),
            10..=11 => Self::SetExpiring { side, value, ttl_ms: rng.u64(1..200) },
            12 => Self::SetIfAbsent(side, value),
            13 => Self::GetSet(side, value),
            14 => Self::Append(side, value),
            15..=16 => Self::Increment(side),
            17 => Self::Delete(side),
            18 => Self::SetBoth(value),
            _ => Self::DeleteBoth,
        }
    }

    pub fn is_read(&self) -> bool {
        matches!(self, Self::Get(_) | Self::GetBoth)
    }

    /// The command for the keys `<pair>0` and `<pair>1`.
    pub fn text(&self, pair: &str) -> String {
        match self {
            Self::Get(side) => format!("GET {pair}{side}"),
            Self::Set(side, value) => format!("SET {pair}{side} {value}"),
            Self::SetExpiring { side, value, ttl_ms } => format!("SET {pair}{side} {value} PX {ttl_ms}"),
            Self::SetIfAbsent(side, value) => format!("SETNX {pair}{side} {value}"),
            Self::GetSet(side, value) => format!("GETSET {pair}{side} {value}"),
            Self::Append(side, value) => format!("APPEND {pair}{side} {value}"),
            Self::Increment(side) => format!("INCR {pair}{side}"),
            Self::Delete(side) => format!("DEL {pair}{side}"),
            Self::GetBoth => format!("MGET {pair}0 {pair}1"),
            Self::SetBoth(value) => format!("MSET {pair}0 {value} {pair}1 {value}"),
            Self::DeleteBoth => format!("DEL {pair}0 {pair}1"),
        }
    }
}

impl State {
    /// This state, and those that it can turn into unasked.
    ///
    /// Clocks step, so a key with an expiry may go at any time. But it never comes back.
    pub fn with_expiries(&self) -> Vec<State> {
        let mut states = vec![self.clone()];
        for side in (0..2).filter(|&side| self.0[side].as_ref().is_some_and(|stored| stored.expires)) {
            for mut expired in states.clone() {
                expired.0[side] = None;
                states.push(expired);
            }
        }
        states
    }

    pub fn run(&mut self, command: &Command) -> Value {
        let ok = || Value::Simple("OK".into());
        match *command {
            Command::Get(side) => self.get(side),
            Command::Set(side, value) | Command::SetExpiring { side, value, .. } => {
                let expires = matches!(command, Command::SetExpiring { .. });
                self.0[side] = Some(Stored { text: value.to_string(), expires });
                ok()
            }
            Command::SetIfAbsent(side, value) => {
                let absent = self.0[side].is_none();
                self.0[side].get_or_insert(Stored { text: value.to_string(), expires: false });
                Value::Integer(absent.into())
            }
            Command::GetSet(side, value) => {
                let old = self.get(side);
                self.run(&Command::Set(side, value));
                old
            }
            Command::Append(side, value) => {
                let text = self.text_or(side, "");
                *text += &value.to_string();
                Value::Integer(text.len() as i64)
            }
            Command::Increment(side) => {
                let text = self.text_or(side, "0");
                let Ok(number) = text.parse::<i64>() else {
                    return Value::Error("ERR value is not an integer or out of range".into());
                };
                *text = (number + 1).to_string();
                Value::Integer(number + 1)
            }
            Command::Delete(side) => Value::Integer(self.0[side].take().is_some().into()),
            Command::GetBoth => Value::Array(vec![self.get(0), self.get(1)]),
            Command::SetBoth(value) => {
                self.run(&Command::Set(0, value));
                self.run(&Command::Set(1, value))
            }
            Command::DeleteBoth => Value::Integer(self.0.iter_mut().filter_map(Option::take).count() as i64),
        }
    }

    fn get(&self, side: Side) -> Value {
        self.0[side].as_ref().map_or(Value::Null, |stored| Value::Bulk(stored.text.clone().into()))
    }

    fn text_or(&mut self, side: Side, absent: &str) -> &mut String {
        &mut self.0[side].get_or_insert_with(|| Stored { text: absent.into(), expires: false }).text
    }
}
