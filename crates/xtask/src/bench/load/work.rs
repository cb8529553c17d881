//! What a run asks of a store.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};

use crate::bench::drivers::{Operation, Protocol, Wait};

pub const VALUE_BYTES: usize = 256;

#[derive(Clone, Copy)]
pub struct Work {
    pub protocol: Protocol,
    pub operation: Operation,
    pub shape: Shape,
    /// At least 8.
    pub value_bytes: usize,
}

impl Work {
    /// As Ringleader takes it.
    pub const fn new(operation: Operation, shape: Shape) -> Self {
        Self { protocol: Protocol::Resp(Wait::Never), operation, shape, value_bytes: VALUE_BYTES }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub connections: usize,
    pub depth: usize,
}

impl Shape {
    pub const SINGLE: Self = Self { connections: 1, depth: 1 };
    pub const CONCURRENT: Self = Self { connections: 64, depth: 1 };
    pub const PIPELINED: Self = Self { connections: 64, depth: 16 };
    pub const ALL: [Self; 3] = [Self::SINGLE, Self::CONCURRENT, Self::PIPELINED];
}

impl FromStr for Shape {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (connections, depth) = text.split_once('x').context("expected a shape such as 64x16")?;
        let shape = Self { connections: connections.parse()?, depth: depth.parse()? };
        ensure!(shape.connections > 0 && shape.depth > 0, "both numbers must be at least 1");
        Ok(shape)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} x {}", self.connections, self.depth)
    }
}
