//! HyperLogLogs. They are strings in Redis's format, so they count alike and can be copied to and from it.

mod estimate;
mod sketch;
mod sparse;

use resp::Writer;

use self::estimate::{REGISTERS, Registers};
use self::sketch::Sketch;
use crate::Classes;
use crate::database::{Database, Key};
use crate::failure::Outcome;
use crate::parse::Args;
use crate::string::{CHUNK_BYTES, SLICE_BYTES, StringEditor};

pub(crate) fn pfadd(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let key = db.find(args[1])?;
    let old = load(db, &key)?;
    let mut sketch = old.clone().unwrap_or_default();
    let observations = args[2..].iter().map(|element| estimate::observe(element));
    let is_changed = raise_all(db, &mut sketch, observations)? || old.is_none();
    if is_changed {
        store(db, key, old, sketch)?;
    }
    out.integer(is_changed.into());
    Ok(())
}

pub(crate) fn pfcount(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let mut registers = [0; REGISTERS];
    for name in &args[1..] {
        let key = db.find(name)?;
        let Some(sketch) = load(db, &key)? else { continue };
        if let Some(count) = sketch.cached_count().filter(|_| args.len() == 2) {
            out.integer(count);
            return Ok(());
        }
        merge(db, &sketch, &mut registers)?;
    }
    out.integer(estimate::count(&registers));
    Ok(())
}

pub(crate) fn pfmerge(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (mut registers, mut any_is_dense) = ([0; REGISTERS], false);
    for name in &args[1..] {
        let key = db.find(name)?;
        let Some(sketch) = load(db, &key)? else { continue };
        any_is_dense |= sketch.is_dense();
        merge(db, &sketch, &mut registers)?;
    }
    let key = db.find(args[1])?;
    let old = load(db, &key)?;
    let mut sketch = old.clone().unwrap_or_default();
    if any_is_dense {
        sketch.set_dense(&registers);
    } else {
        raise_all(db, &mut sketch, registers.iter().copied().enumerate().filter(|&(_, rank)| rank > 0))?;
    }
    store(db, key, old, sketch)?;
    out.ok();
    Ok(())
}

fn load(db: &mut Database, key: &Key) -> Outcome<Option<Sketch>> {
    let Some(string) = key.string()? else { return Ok(None) };
    Ok(Some(Sketch::from_bytes(string.read(db, 0..sketch::MOST_BYTES + 1)?.into_owned())?))
}

fn merge(db: &mut Database, sketch: &Sketch, registers: &mut Registers) -> Outcome {
    sketch.merge_into(registers)?;
    Ok(db.view.pause()?)
}

/// Returns whether any register rose.
fn raise_all(
    db: &mut Database,
    sketch: &mut Sketch,
    ranks: impl Iterator<Item = (usize, u8)>,
) -> Outcome<bool> {
    const DENSE_STEP_BYTES: usize = 32;
    let (mut has_risen, mut work_bytes) = (false, 0);
    for (index, rank) in ranks {
        has_risen |= sketch.raise(index, rank)?;
        work_bytes +=
            if sketch.is_dense() { DENSE_STEP_BYTES } else { DENSE_STEP_BYTES + sketch.bytes().len() };
        if work_bytes >= SLICE_BYTES {
            work_bytes = 0;
            db.view.pause()?;
        }
    }
    Ok(has_risen)
}

/// Of a dense sketch, only the chunks that changed are written.
fn store(db: &mut Database, key: Key, old: Option<Sketch>, mut new: Sketch) -> Outcome {
    let name = key.name;
    new.forget_count();
    if let Some(old) = old.filter(Sketch::is_dense) {
        let mut editor = StringEditor::open(db, key, 0)?;
        let chunks = old.bytes().chunks(CHUNK_BYTES).zip(new.bytes().chunks(CHUNK_BYTES));
        for (index, (_, chunk)) in chunks.enumerate().filter(|(_, (old, new))| old != new) {
            editor.write(db, index * CHUNK_BYTES, chunk)?;
        }
        editor.save(db);
    } else {
        db.update_string(key, new.bytes());
    }
    db.notify(Classes::STRING, "pfadd", name);
    Ok(())
}
