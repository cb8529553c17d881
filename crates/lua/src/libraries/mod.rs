//! The Rust functions that the sandbox's Lua code builds its libraries from. Scripts never see this table.

mod bit;
mod json;
mod msgpack;
mod pattern;
mod structs;

use std::cell::Cell;
use std::rc::Rc;

use mlua::{Error, FromLuaMulti, IntoLuaMulti, Lua, Result, String as Text, Table, Value};

use crate::digest_of;
use crate::errors::explain;
use crate::meter::{Meter, VALUE_WORK};

/// How deeply the decoders and `cjson.encode` follow nested values.
const MAX_DEPTH: usize = 1000;
/// The most of a `redis.log` message that is kept.
const LOGGED_BYTES: usize = 1024;

/// What a library function works with.
#[derive(Clone, Copy)]
struct Context<'a> {
    lua: &'a Lua,
    meter: &'a Meter,
}

struct Natives<'a> {
    lua: &'a Lua,
    meter: &'a Rc<Meter>,
    table: Table,
}

impl Natives<'_> {
    fn add<A: FromLuaMulti, R: IntoLuaMulti>(
        &self,
        name: &str,
        function: impl Fn(Context, A) -> Result<R> + 'static,
    ) -> Result<()> {
        let meter = self.meter.clone();
        let metered = move |lua: &Lua, arguments| {
            meter.spend(VALUE_WORK)?;
            function(Context { lua, meter: &meter }, arguments)
        };
        self.table.set(name, self.lua.create_function(metered)?)
    }
}

pub(crate) fn natives(lua: &Lua, meter: &Rc<Meter>) -> Result<Table> {
    let natives = Natives { lua, meter, table: lua.create_table()? };
    natives.add("spend", |context, work: f64| context.meter.spend_at_once(work as usize))?;
    natives.add("caught", caught)?;
    natives.add("compile", compile)?;
    natives.add("log", log)?;
    natives.add("rep", repeat)?;
    natives.add("sha1hex", sha1hex)?;
    natives.add("search", pattern::search)?;
    natives.add("json_encode", json::encode)?;
    natives.add("json_decode", json::decode)?;
    natives.add("msgpack_encode", msgpack::encode)?;
    natives.add("msgpack_decode", msgpack::decode)?;
    natives.add("struct_pack", structs::pack)?;
    natives.add("struct_unpack", structs::unpack)?;
    natives.add("struct_size", structs::size)?;
    let generator = Cell::new(0);
    natives.add("random", move |_, seed: Option<f64>| Ok(next_random(&generator, seed)))?;
    natives.table.set("null", Value::NULL)?;
    natives.table.set("bit", bit::library(lua, meter)?)?;
    Ok(natives.table)
}

fn fail<T>(text: impl ToString) -> Result<T> {
    Err(Error::RuntimeError(text.to_string()))
}

fn caught(context: Context, error: Value) -> Result<Value> {
    // Raising and catching costs far more than its few instructions.
    context.meter.spend(50 * VALUE_WORK)?;
    let text = explain(context.meter, &error)?;
    let is_own = error.as_string().is_some_and(|text| text.as_bytes().starts_with(b"sandbox:"));
    if is_own || error.is_error() { context.lua.create_string(text).map(Value::String) } else { Ok(error) }
}

fn compile(
    context: Context,
    (text, name, environment): (Text, String, Table),
) -> Result<(Value, Option<String>)> {
    context.meter.spend(100 * VALUE_WORK + 8 * text.as_bytes().len() + name.len())?;
    match crate::compile::compile(context.lua, &text.as_bytes(), &name, environment) {
        Ok(chunk) => Ok((Value::Function(chunk), None)),
        Err(error) => Ok((Value::Nil, Some(explain(context.meter, &Value::Error(error.into()))?))),
    }
}

/// A script may run more than once, and so may log more than once.
fn log(context: Context, (level, message): (u8, Text)) -> Result<()> {
    const WARNING: u8 = 3;
    let message = message.as_bytes();
    let text = String::from_utf8_lossy(&message[..message.len().min(LOGGED_BYTES)]);
    if level < WARNING {
        tracing::debug!(?text, "a script says");
        return context.meter.spend(50 * VALUE_WORK);
    }
    tracing::warn!(?text, "a script says");
    // So that an endless script can't fill the disk.
    context.meter.spend(5_000 * VALUE_WORK)
}

fn repeat(context: Context, (text, count): (Text, f64)) -> Result<Text> {
    let (text, count) = (text.as_bytes(), count as usize);
    let bytes = text.len().saturating_mul(count);
    context.meter.check_size(bytes.saturating_add(context.lua.used_memory()))?;
    context.meter.spend(bytes / 8)?;
    context.lua.create_string(text.repeat(count))
}

fn sha1hex(context: Context, text: Text) -> Result<Text> {
    context.meter.spend_at_once(text.as_bytes().len() / 2 + 4 * VALUE_WORK)?;
    context.lua.create_string(digest_of(&text.as_bytes()))
}

/// `lrand48`, scaled to below 1.
fn next_random(generator: &Cell<u64>, seed: Option<f64>) -> f64 {
    let seeded = seed.map_or(generator.get(), |seed| u64::from(seed as i64 as u32) << 16 | 0x330e);
    generator.set(seeded.wrapping_mul(0x5_deec_e66d).wrapping_add(0xb) & ((1 << 48) - 1));
    let most = i32::MAX as u64;
    ((generator.get() >> 17) % most) as f64 / most as f64
}

impl Context<'_> {
    /// How many pairs a table has and its largest key, if all its keys are positive integers.
    fn array_shape(self, table: &Table) -> Result<(usize, Option<usize>)> {
        let (mut count, mut largest) = (0, Some(0));
        table.for_each(|key: Value, _: Value| {
            count += 1;
            largest = largest.zip(key.as_usize().filter(|&index| index > 0)).map(|(a, b)| a.max(b));
            self.meter.spend(VALUE_WORK)
        })?;
        Ok((count, largest))
    }

    /// Pays for what an encoder has written since `start`.
    fn account(self, encoded: &[u8], start: usize) -> Result<()> {
        self.meter.check_size(encoded.len())?;
        self.meter.spend_on_value(encoded.len() - start)
    }
}
