//! A client that moves from node to node, and sorts replies by what they promise.

use std::cell::Cell;
use std::rc::Rc;

use fastrand::Rng;
use futures::channel::oneshot;
use futures::future::join_all;
use resp::Value;

use crate::{Connection, Environment, PATIENCE_MS, Weather};

pub(super) struct Shared {
    pub world: Rc<dyn Environment>,
    pub weather: Weather,
    pub replies: Cell<u64>,
    stopping: Cell<bool>,
}

impl Shared {
    pub fn new(world: &(impl Environment + Clone + 'static), weather: Weather) -> Rc<Self> {
        Rc::new(Self {
            world: Rc::new(world.clone()),
            weather,
            replies: Cell::new(0),
            stopping: Cell::new(false),
        })
    }

    /// Lets each client end its request. Returns what their tasks return.
    pub async fn stop<T>(&self, tasks: Vec<oneshot::Receiver<T>>) -> Vec<T> {
        self.stopping.set(true);
        let ended = self.world.within(PATIENCE_MS, join_all(tasks)).await;
        ended
            .expect("no progress: a client is never answered")
            .into_iter()
            .map(|end| end.expect("a client ends"))
            .collect()
    }
}

#[derive(Debug)]
pub(super) enum Fate {
    /// With its place in the order of all events.
    Answered(u64, Value),
    NeverRan,
    /// It ran at most once, or may yet.
    Unknown,
}

pub(super) struct Client {
    pub rng: Rng,
    pub database: usize,
    shared: Rc<Shared>,
    /// With the database that it has selected.
    connection: Option<(Box<dyn Connection>, usize)>,
}

impl Client {
    pub fn new(shared: Rc<Shared>) -> Self {
        Self { rng: shared.world.rng(), database: 0, shared, connection: None }
    }

    /// A place in the order of all events.
    pub fn stamp(&self) -> u64 {
        self.shared.world.stamp()
    }

    /// Pauses for up to `longest_ms`, and returns whether to go on.
    pub async fn rest(&self, longest_ms: u64) -> bool {
        self.shared.world.rest(longest_ms).await;
        !self.shared.stopping.get()
    }

    pub async fn pipeline(&mut self, commands: &[String]) -> Vec<Fate> {
        let kept =
            self.connection.take().filter(|(_, database)| *database == self.database && self.rng.u8(..8) > 0);
        self.connection = match kept {
            None => self.connect().await.map(|connection| (connection, self.database)),
            kept => kept,
        };
        self.go_on(commands).await
    }

    /// Uses the connection of the last pipeline, if that is still open.
    pub async fn go_on(&mut self, commands: &[String]) -> Vec<Fate> {
        let Some((mut connection, _)) = self.connection.take() else {
            return commands.iter().map(|_| Fate::NeverRan).collect();
        };
        connection.send(commands);
        let mut fates = Vec::new();
        // Some clients wait for ever. The others hang up, and so keep the nodes that do answer busy.
        let patience_ms = if self.rng.u8(..4) == 0 { u64::from(u32::MAX) } else { self.rng.u64(100..1_000) };
        let world = self.shared.world.clone();
        let receive_all = async {
            while fates.len() < commands.len() {
                fates.push(self.judge(connection.receive().await?, &commands[fates.len()]));
            }
            Some(())
        };
        world.within(patience_ms, receive_all).await;
        fates.resize_with(commands.len(), || Fate::Unknown);
        if !fates.iter().any(|fate| matches!(fate, Fate::Unknown)) {
            self.connection = Some((connection, self.database));
        }
        fates
    }

    pub async fn call(&mut self, command: &str) -> Fate {
        self.pipeline(&[command.into()]).await.remove(0)
    }

    pub fn hang_up(&mut self) {
        self.connection = None;
    }

    /// Repeats a command until it is answered.
    pub async fn insist(&mut self, command: &str) -> Value {
        let world = self.shared.world.clone();
        world
            .eventually(async || match self.call(command).await {
                Fate::Answered(_, value) => Ok(value),
                fate => Err(format!("{command:.100}: {fate:?}")),
            })
            .await
    }

    async fn connect(&mut self) -> Option<Box<dyn Connection>> {
        let mut connection = self.shared.world.connect().await?;
        if self.database != 0 {
            connection.send(&[format!("SELECT {}", self.database)]);
            connection.receive().await?;
        }
        Some(connection)
    }

    fn judge(&self, reply: Value, command: &str) -> Fate {
        let fate = match &reply {
            Value::Error(text) if text.starts_with("UNKNOWN") => Fate::Unknown,
            Value::Error(text) if text.starts_with("CLUSTERDOWN") || text.starts_with("ERR the disk") => {
                Fate::NeverRan
            }
            _ => {
                self.shared.replies.update(|replies| replies + 1);
                return Fate::Answered(self.stamp(), reply);
            }
        };
        let now_ms = self.shared.world.now_ms();
        assert!(
            self.shared.weather == Weather::Stormy,
            "at {now_ms} ms, despite a majority: {command:.100}: {reply:?}"
        );
        fate
    }
}

pub(super) fn multi(commands: impl IntoIterator<Item = String>) -> Vec<String> {
    ["MULTI".into()].into_iter().chain(commands).chain(["EXEC".into()]).collect()
}
