//! Why a request is turned away before it runs.

use std::fmt;

use crate::{MAX_HELD_KEYS, MAX_KEY_BYTES};

/// It displays as the error reply, with its code.
#[derive(Debug, PartialEq, Eq)]
pub enum RequestError {
    /// There is no such command or subcommand. The text says which.
    Unknown(Box<str>),
    /// The command with this name takes another number of arguments.
    WrongArity(&'static str),
    KeyTooLong,
    TooManyKeys,
    Unauthenticated,
    /// The text says which right the user lacks.
    Denied(Box<str>),
    /// A subscriber that speaks RESP2 may not run the command with this name.
    Subscribed(&'static str),
}

impl RequestError {
    /// The reply as another error quotes it: with its code, unless that is only `ERR`.
    pub fn reason(&self) -> String {
        match self {
            Self::Unknown(text) => text.to_string(),
            Self::WrongArity(name) => format!("wrong number of arguments for '{name}' command"),
            Self::KeyTooLong => format!("key exceeds maximum allowed size ({MAX_KEY_BYTES} bytes)"),
            Self::TooManyKeys => format!("this command takes at most {MAX_HELD_KEYS} keys"),
            Self::Unauthenticated => "NOAUTH Authentication required.".into(),
            Self::Denied(text) => format!("NOPERM {text}"),
            Self::Subscribed(name) => format!(
                "Can't execute '{name}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are \
                 allowed in this context"
            ),
        }
    }
}

impl fmt::Display for RequestError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let code = if matches!(self, Self::Unauthenticated | Self::Denied(_)) { "" } else { "ERR " };
        write!(formatter, "{code}{}", self.reason())
    }
}

impl std::error::Error for RequestError {}
