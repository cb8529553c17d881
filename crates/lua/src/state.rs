//! One sandboxed Lua state, with the chunks that it has compiled.

use std::cell::Cell;
use std::rc::Rc;

use mlua::{Error, Function, HookTriggers, Lua, LuaOptions, Result, StdLib, Table, Value, VmState};
use resp::Writer;

use crate::bridge::Bridge;
use crate::compile::compile;
use crate::convert::ReplyWriter;
use crate::errors::{cause_of, explain, start_of, without_positions};
use crate::meter::{HOOK_INSTRUCTIONS, LOAD_WORK, Meter, RUN_WORK, Stop, without_memory_limit};
use crate::{
    Digest, Host, Interrupted, Invocation, Kind, MAX_MEMORY_BYTES, Registered, Source, Verdict, libraries,
};

const MAX_CHUNKS: usize = 1024;
/// A state that holds more than this is closed after use.
const MAX_IDLE_BYTES: usize = 32 << 20;
/// How many frames above an error are searched for the script's own.
const LOCATED_FRAMES: usize = 8;

/// A script may catch these, to find out how much fits. If it does not, it has passed a limit.
const STACK_ERRORS: [&str; 6] = [
    "stack overflow",
    "C stack overflow",
    "stack overflow (string slice too long)",
    "too many results to unpack",
    "too many arguments to resume",
    "too many results to resume",
];

/// The result of a call that may end in the text of an error reply.
type Checked<T> = std::result::Result<T, String>;

pub(crate) struct State {
    pub meter: Rc<Meter>,
    chunks: foldhash::HashMap<(Kind, Digest), Function>,
    /// What scripts see as `_G`.
    environment: Table,
    /// See the end of `api.lua`.
    enter: Function,
    /// Of the latest error that nothing caught.
    error_line: Rc<Cell<Option<usize>>>,
    lua: Lua,
}

impl State {
    pub fn new() -> Result<Self> {
        let lua = Lua::new_with(StdLib::TABLE | StdLib::STRING | StdLib::MATH, LuaOptions::new())?;
        let (meter, error_line) = (Rc::<Meter>::default(), Rc::<Cell<_>>::default());
        let (natives, environment) = (libraries::natives(&lua, &meter)?, lua.create_table()?);
        let line = error_line.clone();
        let note_line = lua.create_function(move |lua, ()| {
            line.set(current_line(lua));
            Ok(())
        })?;
        natives.set("note_line", note_line)?;
        let own = |text: &'static str| lua.load(text).set_name("=sandbox");
        let (globals, read_only): (Table, Function) =
            own(include_str!("sandbox.lua")).call((&natives, &environment))?;
        own(include_str!("libraries/standard.lua")).call::<()>((&natives, &globals, &read_only))?;
        own(include_str!("libraries/extras.lua")).call::<()>((&natives, &globals, &read_only))?;
        let enter = own(include_str!("api.lua")).call((&natives, &globals, &read_only))?;
        lua.set_memory_limit(MAX_MEMORY_BYTES)?;
        Ok(Self { meter, chunks: Default::default(), environment, enter, error_line, lua })
    }

    pub fn is_worth_keeping(&self) -> bool {
        self.lua.used_memory() <= resp::size_limit(MAX_IDLE_BYTES)
    }

    pub fn compile(&mut self, kind: Kind, source: Source) -> Checked<Function> {
        if let Some(chunk) = self.chunks.get(&(kind, *source.digest)) {
            return Ok(chunk.clone());
        }
        let (name, what) = match kind {
            Kind::Script => ("@user_script", "script (new function)"),
            Kind::Library => ("@user_function", "function"),
        };
        let text = source.text;
        // The line break stays, so that lines keep their numbers.
        let start =
            if text.starts_with(b"#!") { memchr::memchr(b'\n', text).unwrap_or(text.len()) } else { 0 };
        let chunk = compile(&self.lua, &text[start..], name, self.environment.clone())
            .map_err(|error| format!("ERR Error compiling {what}: {}", cause_of(&error)))?;
        if self.chunks.len() == MAX_CHUNKS {
            self.chunks.clear();
        }
        self.chunks.insert((kind, *source.digest), chunk.clone());
        Ok(chunk)
    }

    pub fn functions_of(&mut self, source: Source) -> Checked<Vec<Registered>> {
        let chunk = self.compile(Kind::Library, source)?;
        let loaded = self.start(LOAD_WORK).and_then(|()| self.enter.call(chunk)).and_then(|outcome| {
            let (true, Value::Table(functions)) = &outcome else {
                return Err(Error::runtime(self.error_text(&outcome.1)?));
            };
            functions.sequence_values().map(|function| registered(&function?)).collect()
        });
        loaded.map_err(|error| match self.meter.stopped() {
            Some(Stop::Time) => "ERR FUNCTION LOAD timeout".into(),
            _ => format!("ERR Error registering functions: {}", cause_of(&error)),
        })
    }

    pub fn run(
        &mut self,
        kind: Kind,
        invocation: &Invocation,
        host: &mut dyn Host,
        out: &mut Writer,
    ) -> std::result::Result<Verdict, Interrupted> {
        let start = out.position();
        let chunk = match self.compile(kind, invocation.source) {
            Ok(chunk) => chunk,
            Err(text) => {
                out.error(&text);
                return Ok(Verdict::Keep);
            }
        };
        let bridge = Bridge::new(host, &self.meter);
        let result = self.start(RUN_WORK).and_then(|()| self.call(chunk, invocation, &bridge, out));
        self.meter.bridge.take();
        // Only the allocator fails outside the script's own protected call.
        let stop = match (self.meter.stopped(), result) {
            (None, Ok(verdict)) => return Ok(verdict),
            (stop, _) => stop.unwrap_or(Stop::Memory),
        };
        out.rewind(start);
        out.error(&stop.text().ok_or(Interrupted)?);
        Ok(Verdict::Undo)
    }

    /// Setting the hook anew also restarts its count.
    fn start(&self, work: usize) -> Result<()> {
        self.meter.start(work);
        self.lua.set_memory_limit(resp::size_limit(MAX_MEMORY_BYTES))?;
        self.error_line.set(None);
        let (meter, triggers) =
            (self.meter.clone(), HookTriggers::new().every_nth_instruction(HOOK_INSTRUCTIONS));
        self.lua.set_global_hook(triggers, move |_, _| {
            meter.spend(HOOK_INSTRUCTIONS as usize).map(|()| VmState::Continue)
        })
    }

    fn call(
        &self,
        chunk: Function,
        invocation: &Invocation,
        bridge: &Bridge,
        out: &mut Writer,
    ) -> Result<Verdict> {
        let lua = &self.lua;
        lua.scope(|scope| {
            let arguments = without_memory_limit(lua, || {
                let serve = scope.create_function(|lua, (request, number, values)| {
                    bridge.serve(lua, request, number, values)
                })?;
                self.meter.bridge.replace(Some(serve.clone()));
                let function = invocation.function.map(|name| lua.create_string(name)).transpose()?;
                let (keys, arguments) = (self.strings(invocation.keys)?, self.strings(invocation.arguments)?);
                Ok((chunk, serve, invocation.seed, keys, arguments, function))
            })?;
            let (has_returned, value): (bool, Value) = self.enter.call(arguments)?;
            if !has_returned {
                let text = self.error_text(&value)?;
                out.error(&format!("{text}{}", self.whereabouts(invocation)));
                let is_limit = !value.is_table()
                    && text
                        .strip_prefix("ERR ")
                        .is_some_and(|text| STACK_ERRORS.contains(&without_positions(text)));
                return Ok(if is_limit { Verdict::Undo } else { Verdict::Keep });
            }
            let (script_protocol, start) = (bridge.protocol.get(), out.position());
            let mut writer = ReplyWriter { meter: &self.meter, script_protocol, start, out };
            without_memory_limit(lua, || writer.value(&value, 0)).map(|()| Verdict::Keep)
        })
    }

    fn strings(&self, words: &[&[u8]]) -> Result<Table> {
        let table = self.lua.create_table_with_capacity(words.len(), 0)?;
        for (index, word) in words.iter().enumerate() {
            self.meter.spend_on_value(word.len())?;
            self.meter.check_size(self.lua.used_memory() + word.len())?;
            table.raw_set(index + 1, self.lua.create_string(word)?)?;
        }
        Ok(table)
    }

    /// What a script has raised, with a code in front.
    fn error_text(&self, error: &Value) -> Result<String> {
        Ok(match error {
            Value::Table(table) => match table.raw_get("err")? {
                Value::String(text) => start_of(&text).trim_start_matches('-').into(),
                _ => "ERR unknown error".into(),
            },
            Value::String(_) | Value::Error(_) => format!("ERR {}", explain(&self.meter, error)?),
            other => format!("ERR {}", other.to_string()?),
        })
    }

    fn whereabouts(&self, invocation: &Invocation) -> String {
        let (name, chunk) = match invocation.function {
            Some(function) => (function, "user_function"),
            None => (&invocation.source.digest[..], "user_script"),
        };
        // A tail call such as `return redis.call(..)` leaves no frame to find.
        let line = self.error_line.get().or_else(|| (!invocation.source.text.contains(&b'\n')).then_some(1));
        let line = line.map(|line| format!(":{line}")).unwrap_or_default();
        format!(" script: {}, on @{chunk}{line}.", String::from_utf8_lossy(name))
    }
}

fn current_line(lua: &Lua) -> Option<usize> {
    (1..LOCATED_FRAMES).find_map(|level| {
        lua.inspect_stack(level, |frame| {
            frame.source().source.filter(|name| name.starts_with("@user_")).and(frame.current_line())
        })?
    })
}

fn registered(function: &Table) -> Result<Registered> {
    Ok(Registered {
        name: function.raw_get("name")?,
        description: function.raw_get("description")?,
        flags: function.raw_get("flags")?,
    })
}
