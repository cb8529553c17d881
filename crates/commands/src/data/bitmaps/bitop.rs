//! `BITOP`, a slice at a time.

use resp::Writer;

use crate::Classes;
use crate::data::strings::check_length;
use crate::database::Database;
use crate::failure::{Checked, Outcome, Refusal, SYNTAX, check_held_keys, ensure};
use crate::parse::{Args, Keyword};
use crate::string::{SLICE_BYTES, StoredString, StringEditor};

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    And,
    Or,
    Xor,
    Not,
}

pub(crate) fn bitop(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let operation = Operation::parse(args[1])?;
    let not_one_key = Refusal::new("ERR BITOP NOT must be called with a single source key.");
    ensure(operation != Operation::Not || args.len() == 4, not_one_key)?;
    check_held_keys(args[3..].len())?;
    let keys = args[3..].iter().map(|name| db.find(name)).collect::<Result<Vec<_>, _>>()?;
    let sources = keys.iter().map(|key| key.string_or_empty()).collect::<Checked<Vec<_>>>()?;
    let length = sources.iter().map(|source| source.len()).max().unwrap_or(0);
    // The target may be a source too, so all is read before anything is written.
    let slices = combine(db, operation, sources, length)?;
    let mut target = db.find(args[2])?;
    out.integer(length as i64);
    if length == 0 {
        db.delete(target);
        return Ok(());
    }
    db.vacate(&mut target);
    let mut editor = StringEditor::open(db, target, length)?;
    slices.into_iter().try_for_each(|(start, slice)| editor.write(db, start, &slice))?;
    editor.save(db);
    db.notify(Classes::STRING, "set", args[2]);
    Ok(())
}

/// The slices of the result that are not all zeros, with their offsets.
fn combine(
    db: &mut Database,
    operation: Operation,
    mut sources: Vec<StoredString>,
    length: usize,
) -> Outcome<Vec<(usize, Vec<u8>)>> {
    let shortest = sources.iter().map(|source| source.len()).min().unwrap_or(0);
    let end = if operation == Operation::And { shortest } else { length };
    let (mut slices, mut operand) = (Vec::new(), vec![0; end.min(SLICE_BYTES)]);
    for start in (0..end).step_by(SLICE_BYTES) {
        let mut slice = vec![operation.initial_byte(); SLICE_BYTES.min(end - start)];
        sources.retain(|source| source.len() > start);
        for source in &sources {
            let operand = &mut operand[..slice.len().min(source.len() - start)];
            source.read_into(db, start, operand)?;
            operation.apply(&mut slice, operand);
        }
        if slice.iter().fold(0, |any, byte| any | byte) != 0 {
            check_length(slices.len() * SLICE_BYTES + slice.len())?;
            slices.push((start, slice));
        }
        db.view.pause()?;
    }
    Ok(slices)
}

impl Operation {
    fn parse(name: &[u8]) -> Checked<Self> {
        match Keyword::new(name).bytes() {
            b"and" => Ok(Self::And),
            b"or" => Ok(Self::Or),
            b"xor" => Ok(Self::Xor),
            b"not" => Ok(Self::Not),
            _ => Err(SYNTAX),
        }
    }

    fn initial_byte(self) -> u8 {
        if matches!(self, Self::And | Self::Not) { 0xff } else { 0 }
    }

    fn apply(self, result: &mut [u8], operand: &[u8]) {
        let pairs = result.iter_mut().zip(operand);
        match self {
            Self::And => pairs.for_each(|(result, byte)| *result &= byte),
            Self::Or => pairs.for_each(|(result, byte)| *result |= byte),
            Self::Xor | Self::Not => pairs.for_each(|(result, byte)| *result ^= byte),
        }
    }
}
