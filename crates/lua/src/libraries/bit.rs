//! `bit`: operations on 32-bit integers, as in LuaBitOp.

use std::rc::Rc;

use mlua::{Lua, Result, Table};

use super::Natives;
use crate::meter::Meter;

pub(super) fn library(lua: &Lua, meter: &Rc<Meter>) -> Result<Table> {
    let bit = Natives { lua, meter, table: lua.create_table()? };
    let unary = |name, apply: fn(i32) -> i32| bit.add(name, move |_, a: f64| Ok(apply(bits(a))));
    unary("tobit", |a| a)?;
    unary("bnot", |a| !a)?;
    unary("bswap", i32::swap_bytes)?;
    let binary = |name, apply: fn(i32, i32) -> i32| {
        bit.add(name, move |_, (a, b): (f64, f64)| Ok(apply(bits(a), bits(b))))
    };
    binary("band", |a, b| a & b)?;
    binary("bor", |a, b| a | b)?;
    binary("bxor", |a, b| a ^ b)?;
    binary("lshift", |a, by| a.wrapping_shl(by as u32))?;
    binary("rshift", |a, by| (a as u32).wrapping_shr(by as u32) as i32)?;
    binary("arshift", |a, by| a.wrapping_shr(by as u32))?;
    binary("rol", |a, by| a.rotate_left(by as u32))?;
    binary("ror", |a, by| a.rotate_right(by as u32))?;
    bit.add("tohex", |_, (a, digits): (f64, Option<f64>)| Ok(to_hex(bits(a), digits.map_or(8, bits))))?;
    Ok(bit.table)
}

fn bits(number: f64) -> i32 {
    number.round_ties_even() as i64 as i32
}

/// A negative count of digits asks for capitals.
fn to_hex(number: i32, digits: i32) -> String {
    let all = if digits < 0 { format!("{number:08X}") } else { format!("{number:08x}") };
    all[8 - digits.unsigned_abs().min(8) as usize..].into()
}
