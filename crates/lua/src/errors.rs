//! The text of Lua's errors.

use mlua::{Error, Result, Value};

use crate::meter::{Meter, Stop};

/// The most of an error's text that is kept.
const MAX_ERROR_BYTES: usize = 64 << 10;
/// As in `build/patches/5-name-the-memory-error.patch`.
const MEMORY_ERROR: &str = "Lua's allocator is at its limit";

/// The text of an error that was caught. Fails if the script must not go on.
pub(crate) fn explain(meter: &Meter, error: &Value) -> Result<String> {
    let text = match error {
        Value::String(text) => start_of(text),
        Value::Error(error) => cause_of(error),
        _ => String::new(),
    };
    if without_positions(&text) == MEMORY_ERROR {
        return Err(meter.stop(Stop::Memory));
    }
    meter.spend_on_value(text.len())?;
    // A line of the sandbox's own code would only mislead.
    Ok(match text.strip_prefix("sandbox:").and_then(|rest| rest.split_once(": ")) {
        Some((_, rest)) => rest.into(),
        None => text,
    })
}

/// Lua puts `chunk:line: ` before a message, and again whenever it leaves a wrapped coroutine.
pub(crate) fn without_positions(mut text: &str) -> &str {
    while let Some((position, rest)) = text.split_once(": ")
        && position.rsplit_once(':').is_some_and(|(_, line)| line.parse::<u32>().is_ok())
    {
        text = rest;
    }
    text
}

pub(crate) fn cause_of(error: &Error) -> String {
    match error {
        Error::CallbackError { cause, .. } => cause_of(cause),
        Error::RuntimeError(text) | Error::MemoryError(text) | Error::SyntaxError { message: text, .. } => {
            text.split("\nstack traceback:").next().unwrap_or(text).into()
        }
        other => other.to_string(),
    }
}

pub(crate) fn start_of(text: &mlua::String) -> String {
    let bytes = text.as_bytes();
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_ERROR_BYTES)]).into()
}
