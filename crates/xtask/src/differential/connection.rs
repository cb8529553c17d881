//! A client that keeps all that a reply says. Others merge the kinds of null, and parse doubles.

use std::fmt;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result};

const SHOWN_BYTES: usize = 90;
const SHOWN_ITEMS: usize = 12;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reply {
    /// The first byte on the wire.
    pub kind: u8,
    /// `None` for an aggregate and for RESP2's nulls.
    pub text: Option<Vec<u8>>,
    /// A map's keys and values take turns. `None` for all but aggregates.
    pub items: Option<Vec<Reply>>,
}

impl Reply {
    pub fn text(&self) -> &[u8] {
        self.text.as_deref().unwrap_or_default()
    }

    pub fn items(&self) -> &[Reply] {
        self.items.as_deref().unwrap_or_default()
    }

    pub fn items_mut(&mut self) -> &mut [Reply] {
        self.items.as_deref_mut().unwrap_or_default()
    }

    pub fn is_error(&self) -> bool {
        self.kind == b'-'
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let kind = char::from(self.kind);
        match (&self.text, &self.items) {
            (Some(text), _) if self.is_error() => write!(formatter, "-{}", text.escape_ascii()),
            (Some(text), _) => write!(formatter, "{kind}{}", show_word(text)),
            (_, Some(items)) => write!(formatter, "{kind}[{}]", show_list(items, Self::to_string)),
            _ => write!(formatter, "{kind}-1"),
        }
    }
}

pub fn show_word(word: &[u8]) -> String {
    match word.len() {
        1..=SHOWN_BYTES if word.iter().all(u8::is_ascii_graphic) => word.escape_ascii().to_string(),
        ..=SHOWN_BYTES => format!("\"{}\"", word.escape_ascii()),
        bytes => {
            let (start, end) = (word[..24].escape_ascii(), word[bytes - 8..].escape_ascii());
            format!("\"{start}…{end}\"({bytes} bytes)")
        }
    }
}

pub fn show_list<T>(items: &[T], show: impl Fn(&T) -> String) -> String {
    let rest = (items.len() > 2 * SHOWN_ITEMS).then(|| format!("… ({} in all)", items.len()));
    let shown = if rest.is_some() { &items[..SHOWN_ITEMS] } else { items };
    shown.iter().map(show).chain(rest).collect::<Vec<_>>().join(" ")
}

pub struct Connection(BufReader<TcpStream>);

impl Connection {
    pub fn open(addr: SocketAddr, patience: Duration) -> Result<Self> {
        let stream = TcpStream::connect(addr)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(patience))?;
        stream.set_write_timeout(Some(patience))?;
        Ok(Self(BufReader::new(stream)))
    }

    pub fn send(&mut self, encoded: &[u8]) -> Result<()> {
        Ok(self.0.get_mut().write_all(encoded)?)
    }

    pub fn call(&mut self, inline_command: &str) -> Result<Reply> {
        self.send(format!("{inline_command}\r\n").as_bytes())?;
        self.receive()
    }

    pub fn receive(&mut self) -> Result<Reply> {
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line).context("no reply")?;
        let (&kind, rest) =
            line.strip_suffix(b"\r\n").and_then(<[u8]>::split_first).context("the connection closed")?;
        let length = || -> Result<usize> { Ok(str::from_utf8(rest)?.parse()?) };
        let mut reply = Reply { kind, ..Reply::default() };
        match kind {
            b'$' | b'*' if rest == b"-1" => {}
            b'$' | b'=' | b'!' => {
                let mut text = vec![0; length()?];
                self.0.read_exact(&mut text)?;
                self.0.read_exact(&mut [0; 2])?;
                reply.text = Some(text);
            }
            b'*' | b'~' | b'>' | b'%' => {
                let count = length()? * if kind == b'%' { 2 } else { 1 };
                reply.items = Some((0..count).map(|_| self.receive()).collect::<Result<_>>()?);
            }
            _ => reply.text = Some(rest.to_vec()),
        }
        Ok(reply)
    }
}
