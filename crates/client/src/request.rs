//! The commands of one round trip.

use redis::{Arg, Cmd, ErrorKind, Pipeline, RedisResult};

/// These change a connection in ways that the next one would not share.
const STATEFUL: [&str; 12] = [
    "auth",
    "hello",
    "select",
    "reset",
    "quit",
    "multi",
    "readwrite",
    "monitor",
    "subscribe",
    "psubscribe",
    "ssubscribe",
    "discard",
];

/// These change no data, though the server does not flag them as reads.
const HARMLESS: [&str; 10] =
    ["ping", "echo", "info", "time", "exec", "watch", "unwatch", "rl.sync", "rl.after", "rl.token"];

pub(crate) struct Request {
    /// Ends with `RL.TOKEN`.
    pub pipeline: Pipeline,
    /// Of the caller's commands and `EXEC`, in lower case.
    names: Vec<String>,
}

impl Request {
    pub fn new<'a>(commands: impl IntoIterator<Item = &'a Cmd>, is_transaction: bool) -> RedisResult<Self> {
        let (mut pipeline, mut names) = (Pipeline::new(), Vec::new());
        if is_transaction {
            pipeline.cmd("MULTI");
        }
        for command in commands {
            let Some(Arg::Simple(name)) = command.args_iter().next() else {
                return Err((ErrorKind::Client, "a command has no name").into());
            };
            let name = String::from_utf8_lossy(name).to_lowercase();
            if STATEFUL.contains(&name.as_str()) {
                let advice = "this would not outlast a change of node; use Options or an atomic pipeline";
                return Err((ErrorKind::Client, advice, name).into());
            }
            names.push(name);
            pipeline.add_command(command.clone());
        }
        if is_transaction {
            names.push("exec".into());
            pipeline.cmd("EXEC");
        }
        pipeline.cmd("RL.TOKEN");
        Ok(Self { pipeline, names })
    }

    pub fn leaves_watches(&self, was_watching: bool) -> bool {
        self.names.iter().fold(was_watching, |is_watching, name| match name.as_str() {
            "watch" => true,
            "exec" | "unwatch" => false,
            _ => is_watching,
        })
    }

    /// The commands that may be writes.
    pub fn doubtful_names(&self) -> Vec<&str> {
        self.names.iter().map(String::as_str).filter(|name| !HARMLESS.contains(name)).collect()
    }
}
