//! `BITFIELD`: integers of any width at any bit offset.

use std::ops::{Range, RangeInclusive};

use resp::Writer;

use super::{BAD_OFFSET, bit_offset};
use crate::database::Database;
use crate::failure::{Checked, Outcome, Refusal, SYNTAX, ensure};
use crate::parse::{self, Args, Keyword};
use crate::string::{StoredString, StringEditor};
use crate::{Classes, MAX_BITMAP_BYTES};

const BAD_TYPE: Refusal = Refusal::new(
    "ERR Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported but i64 is.",
);
const STEPS_PER_PAUSE: usize = 256;

#[derive(Clone, Copy)]
struct Field {
    offset: usize,
    width: usize,
    is_signed: bool,
}

#[derive(Clone, Copy)]
enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Get,
    Set(i64),
    Add(i64),
}

struct Step {
    field: Field,
    action: Action,
    overflow: Overflow,
}

pub(crate) fn bitfield<const MAY_WRITE: bool>(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let steps = parse_steps(db, &args[2..])?;
    let written_end =
        steps.iter().filter(|step| step.action != Action::Get).map(|step| step.field.bytes().end).max();
    let read_only = Refusal::new("ERR BITFIELD_RO only supports the GET subcommand");
    ensure(MAY_WRITE || written_end.is_none(), read_only)?;
    ensure(written_end <= Some(MAX_BITMAP_BYTES), BAD_OFFSET)?;
    let key = db.find(args[1])?;
    let string = key.string_or_empty()?;
    out.array(steps.len());
    let Some(written_end) = written_end else {
        return in_turn(db, &steps, |db, step| {
            out.integer(step.field.value_in(step.field.read_window(db, string)?));
            Ok(())
        });
    };
    let grows = written_end > string.len();
    let (mut editor, mut is_changed) = (StringEditor::open(db, key, written_end)?, false);
    in_turn(db, &steps, |db, step| {
        let window = step.field.read_window(db, editor.string())?;
        let old = step.field.value_in(window);
        let Some(new) = step.new_value(old) else {
            out.null();
            return Ok(());
        };
        if new != old {
            let (bytes, window) = (step.field.bytes(), step.field.with_value(window, new));
            editor.write(db, bytes.start, &window.to_be_bytes()[..bytes.len()])?;
        }
        is_changed |= new != old || (grows && step.action != Action::Get);
        out.integer(if let Action::Set(_) = step.action { old } else { new });
        Ok(())
    })?;
    if is_changed || grows || editor.has_changed_layout() {
        editor.save(db);
    }
    if is_changed {
        db.notify(Classes::STRING, "setbit", args[1]);
    }
    Ok(())
}

fn in_turn(
    db: &mut Database,
    steps: &[Step],
    mut run: impl FnMut(&mut Database, &Step) -> Outcome,
) -> Outcome {
    for (done, step) in (1..).zip(steps) {
        run(db, step)?;
        if done % STEPS_PER_PAUSE == 0 {
            db.view.pause()?;
        }
    }
    Ok(())
}

fn parse_steps(db: &mut Database, mut words: Args) -> Outcome<Vec<Step>> {
    let (mut steps, mut overflow) = (Vec::new(), Overflow::Wrap);
    while let [keyword, rest @ ..] = words {
        let (field, action);
        (field, action, words) = match (Keyword::new(keyword).bytes(), rest) {
            (b"get", [kind, offset, rest @ ..]) => (Field::parse(kind, offset)?, Action::Get, rest),
            (b"set", [kind, offset, value, rest @ ..]) => {
                (Field::parse(kind, offset)?, Action::Set(parse::integer(value)?), rest)
            }
            (b"incrby", [kind, offset, amount, rest @ ..]) => {
                (Field::parse(kind, offset)?, Action::Add(parse::integer(amount)?), rest)
            }
            (b"overflow", [name, rest @ ..]) => {
                (overflow, words) = (Overflow::parse(name)?, rest);
                continue;
            }
            _ => return Err(SYNTAX.into()),
        };
        steps.push(Step { field, action, overflow });
        if steps.len().is_multiple_of(STEPS_PER_PAUSE) {
            db.view.pause()?;
        }
    }
    Ok(steps)
}

impl Overflow {
    fn parse(name: &[u8]) -> Checked<Self> {
        match Keyword::new(name).bytes() {
            b"wrap" => Ok(Self::Wrap),
            b"sat" => Ok(Self::Saturate),
            b"fail" => Ok(Self::Fail),
            _ => Err(Refusal::new("ERR Invalid OVERFLOW type specified")),
        }
    }
}

impl Step {
    /// `None` if it overflows and must fail.
    fn new_value(&self, old: i64) -> Option<i64> {
        let exact = match self.action {
            Action::Get => old.into(),
            Action::Set(value) if self.field.is_signed => value.into(),
            Action::Set(value) => value.cast_unsigned().into(),
            Action::Add(amount) => i128::from(old) + i128::from(amount),
        };
        let limits = self.field.limits();
        match self.overflow {
            Overflow::Wrap => Some(self.field.value_in(self.field.with_value(0, exact as i64))),
            Overflow::Saturate => Some(exact.clamp(*limits.start(), *limits.end()) as i64),
            Overflow::Fail => limits.contains(&exact).then_some(exact as i64),
        }
    }
}

/// A field's window is the bytes that hold it, at the top of a `u128`.
impl Field {
    fn parse(kind: &[u8], offset: &[u8]) -> Checked<Self> {
        let (sign, width) = kind.split_first().ok_or(BAD_TYPE)?;
        let (is_signed, width) = match (sign, resp::parse_integer(width)) {
            (b'i', Some(width @ 1..=64)) => (true, width as usize),
            (b'u', Some(width @ 1..=63)) => (false, width as usize),
            _ => return Err(BAD_TYPE),
        };
        let offset = match offset {
            [b'#', index @ ..] => bit_offset(index, width)?,
            _ => bit_offset(offset, 1)?,
        };
        Ok(Self { offset, width, is_signed })
    }

    fn bytes(self) -> Range<usize> {
        self.offset / 8..(self.offset + self.width).div_ceil(8)
    }

    fn limits(self) -> RangeInclusive<i128> {
        let values = 1 << self.width;
        if self.is_signed { -values / 2..=values / 2 - 1 } else { 0..=values - 1 }
    }

    fn read_window(self, db: &mut Database, string: StoredString) -> Outcome<u128> {
        let mut window = [0; 16];
        string.read_into(db, self.bytes().start, &mut window[..self.bytes().len()])?;
        Ok(u128::from_be_bytes(window))
    }

    fn value_in(self, window: u128) -> i64 {
        let (at_top, below) = (window << (self.offset % 8), 128 - self.width);
        if self.is_signed { (at_top.cast_signed() >> below) as i64 } else { (at_top >> below) as i64 }
    }

    fn with_value(self, window: u128, value: i64) -> u128 {
        let place = |bits: u128| bits << (128 - self.width) >> (self.offset % 8);
        window & !place(u128::MAX) | place(value as u128)
    }
}
