//! The one Lua function through which a running script reaches its host.

use std::cell::{Cell, RefCell};
use std::io::Write;

use mlua::{Error, Lua, MultiValue, Result, Value};
use resp::{Protocol, Writer};
use smallvec::SmallVec;

use crate::Host;
use crate::convert::ReplyReader;
use crate::meter::{Meter, Stop, without_memory_limit};

// What is asked of it. `api.lua` has the same numbers.
pub(crate) const PAUSE: u8 = 0;
const CHECK_ACL: u8 = 2;
const SET_RESP: u8 = 3;

const CALL_WORK: usize = 200;

pub(crate) struct Bridge<'a> {
    host: RefCell<&'a mut dyn Host>,
    meter: &'a Meter,
    /// In which `redis.call` gets its replies.
    pub protocol: Cell<Protocol>,
    buffers: RefCell<Buffers>,
}

#[derive(Default)]
struct Buffers {
    /// A request's words, end to end.
    words: Vec<u8>,
    ends: SmallVec<[usize; 16]>,
    reply: Vec<u8>,
}

impl<'a> Bridge<'a> {
    pub fn new(host: &'a mut dyn Host, meter: &'a Meter) -> Self {
        Self { host: RefCell::new(host), meter, protocol: Cell::default(), buffers: RefCell::default() }
    }

    /// Returns a value, and whether that is an error table.
    pub fn serve(&self, lua: &Lua, request: u8, number: usize, values: MultiValue) -> Result<(Value, bool)> {
        match request {
            PAUSE => (0..number)
                .try_for_each(|_| self.host.borrow_mut().pause())
                .map_err(|_| self.meter.stop(Stop::Interrupted))?,
            SET_RESP => self.protocol.set(if number == 3 { Protocol::Resp3 } else { Protocol::Resp2 }),
            _ => return self.serve_command(lua, request, number, values),
        }
        Ok((Value::Nil, false))
    }

    fn serve_command(
        &self,
        lua: &Lua,
        request: u8,
        count: usize,
        values: MultiValue,
    ) -> Result<(Value, bool)> {
        let buffers = &mut *self.buffers.borrow_mut();
        let are_words = self.gather(count, values, buffers)?;
        let Buffers { words, ends, reply } = buffers;
        let starts = std::iter::once(&0).chain(ends.iter());
        let args: resp::Arguments =
            starts.zip(ends.iter()).map(|(&start, &end)| &words[start..end]).collect();
        reply.clear();
        let out = &mut Writer::new(reply, self.protocol.get());
        if count == 0 {
            out.error("ERR Please specify at least one argument for this redis lib call");
        } else if !are_words {
            out.error("ERR Lua redis lib command arguments must be strings or integers");
        } else if request == CHECK_ACL {
            return Ok((Value::Boolean(self.host.borrow().permits(&args).map_err(Error::runtime)?), false));
        } else {
            let work = self.host.borrow_mut().call(&args, out);
            self.meter.spend(CALL_WORK + work.map_err(|_| self.meter.stop(Stop::Interrupted))?)?;
        }
        let value =
            without_memory_limit(lua, || ReplyReader { lua, meter: self.meter, rest: reply }.value())?;
        Ok((value, reply.starts_with(b"-")))
    }

    /// `values` are the words themselves, or, if they are fewer than `count`, one table of them.
    fn gather(&self, count: usize, values: MultiValue, buffers: &mut Buffers) -> Result<bool> {
        buffers.words.clear();
        buffers.ends.clear();
        for index in 0..count {
            let is_word = match &values[0] {
                Value::Table(packed) if values.len() < count => {
                    self.add(&packed.raw_get(index + 1)?, buffers)
                }
                _ => self.add(&values[index], buffers),
            };
            if !is_word? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn add(&self, value: &Value, Buffers { words, ends, .. }: &mut Buffers) -> Result<bool> {
        let start = words.len();
        match value {
            Value::String(text) => words.extend_from_slice(&text.as_bytes()),
            Value::Integer(number) => words.extend_from_slice(itoa::Buffer::new().format(*number).as_bytes()),
            Value::Number(number) if *number == 0.0 || (1e-7..1e21).contains(&number.abs()) => {
                write!(words, "{number}")?
            }
            Value::Number(number) if number.abs() < 1.0 => write!(words, "{number:e}")?,
            Value::Number(number) => write!(words, "{}", format!("{number:e}").replace('e', "e+"))?,
            _ => return Ok(false),
        }
        ends.push(words.len());
        self.meter.check_size(words.len())?;
        self.meter.spend_on_value(words.len() - start).map(|()| true)
    }
}
