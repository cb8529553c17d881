//! An async Ringleader client that reads from its own site and never goes back in time.
//!
//! A [`Client`] is a connection of the [`redis`] crate, so all of that crate's commands and pipelines work.
//!
//! ```no_run
//! use ringleader_client::redis::AsyncCommands;
//! use ringleader_client::{Client, Options};
//!
//! # async fn example() -> ringleader_client::redis::RedisResult<()> {
//! let mut client = Client::connect(Options::new(["us1:6379", "hangzhou1:6379"], "us")).await?;
//! let () = client.set("greeting", "hello").await?;
//! let greeting: String = client.get("greeting").await?;
//! # Ok(())
//! # }
//! ```
//!
//! It uses a node of its site, falls back to the voters' site, and returns when its own is back. Every
//! request also fetches a token, which the next node must reach before it is used.
//!
//! If a connection breaks, reads are sent again. A write is not: it fails with the code `UNKNOWN`.

mod directory;
mod link;
mod request;

use std::time::Duration;

pub use redis;
use redis::aio::ConnectionLike;
use redis::{Cmd, Pipeline, RedisError, RedisFuture, RedisResult, Value, make_extension_error};
use tokio::task::JoinSet;

use directory::Directory;
use link::Link;
use request::Request;

/// How many connections a read is tried on.
const READ_ATTEMPTS: usize = 3;

#[derive(Clone)]
pub struct Options {
    /// Client addresses, each as `host:port`. The other nodes are learnt from the first that answers.
    pub seeds: Vec<String>,
    pub site: String,
    pub password: Option<String>,
    pub db: i64,
    /// For reaching a node and greeting it.
    pub connect_timeout: Duration,
    /// A node that is silent for this long counts as dead. Raise it for blocking commands.
    pub response_timeout: Duration,
    /// How often the own site is tried while another one is in use.
    pub return_interval: Duration,
}

impl Options {
    pub fn new(seeds: impl IntoIterator<Item = impl ToString>, site: &str) -> Self {
        Self {
            seeds: seeds.into_iter().map(|seed| seed.to_string()).collect(),
            site: site.to_owned(),
            password: None,
            db: 0,
            connect_timeout: Duration::from_secs(2),
            response_timeout: Duration::from_secs(10),
            return_interval: Duration::from_secs(1),
        }
    }
}

/// One session, with one request at a time. Give each task its own.
pub struct Client {
    directory: Directory,
    link: Option<Link>,
    token: Option<String>,
    /// The search for a node of the own site, which runs while another site is in use.
    way_home: JoinSet<Option<Link>>,
    /// Watches live in one connection, so the node must not change under them.
    is_watching: bool,
}

impl Client {
    pub async fn connect(options: Options) -> RedisResult<Self> {
        let mut directory = Directory::discover(options).await?;
        let link = Some(directory.open_best(None).await?);
        Ok(Self { directory, link, token: None, way_home: JoinSet::new(), is_watching: false })
    }

    /// The address of the node in use.
    pub fn node(&self) -> Option<&str> {
        self.link.as_ref().map(|link| link.address.as_str())
    }

    /// Stands for all that this client has read and written. `None` before the first request.
    pub fn token(&self) -> Option<&str> {
        self.token.as_deref()
    }

    /// Makes later reads at least as new as another client's token.
    pub async fn after(&mut self, token: &str) -> RedisResult<()> {
        redis::cmd("RL.AFTER").arg(token).exec_async(self).await
    }

    async fn run(&mut self, request: RedisResult<Request>) -> RedisResult<Vec<Value>> {
        let request = request?;
        let (was_watching, mut attempts) = (self.is_watching, 0);
        // If this is cancelled or fails, the server may still hold the watches.
        let watches_after = request.leaves_watches(was_watching);
        self.is_watching |= watches_after;
        let outcome = loop {
            let link = match self.usable_link(was_watching).await {
                Ok(link) => link,
                Err(error) => break Err(error),
            };
            let failure = match link.exchange(&request).await {
                Ok((replies, token)) => {
                    self.token = Some(token);
                    break Ok(replies);
                }
                Err(failure) => failure,
            };
            self.drop_link();
            attempts += 1;
            let may_retry = !was_watching && attempts < READ_ATTEMPTS;
            if !(may_retry && self.is_harmless(&request).await) {
                break Err(unknown(&failure));
            }
        };
        self.is_watching = watches_after && outcome.is_ok();
        outcome
    }

    /// Asks the next node, which knows what its commands do.
    async fn is_harmless(&mut self, request: &Request) -> bool {
        let Ok(link) = self.usable_link(false).await else { return false };
        link.only_reads(request).await.unwrap_or(false)
    }

    fn drop_link(&mut self) {
        if let Some(link) = self.link.take() {
            self.directory.demote(&link.address);
        }
    }

    async fn usable_link(&mut self, is_pinned: bool) -> RedisResult<&mut Link> {
        if self.link.as_ref().is_some_and(Link::is_closed) {
            self.drop_link();
        }
        if !is_pinned {
            self.go_home().await;
        }
        let link = match self.link.take() {
            Some(link) => link,
            None if is_pinned => {
                let detail = "the connection broke after WATCH; the command was not sent";
                return Err(make_extension_error("WATCHLOST".into(), Some(detail.into())));
            }
            None => self.directory.open_best(self.token.as_deref()).await?,
        };
        Ok(self.link.insert(link))
    }

    /// Nodes are tried in the background, so that no request waits for one that is still away.
    async fn go_home(&mut self) {
        let Some(away) = self.link.as_ref().filter(|link| !self.directory.is_home(&link.address)) else {
            return self.way_home = JoinSet::new();
        };
        let current_nodes = away.current_nodes();
        if let Some(Ok(Some(mut home))) = self.way_home.try_join_next()
            && home.reach(self.token.as_deref()).await.is_ok()
        {
            self.directory.learn_from(&home);
            self.link = Some(home);
        } else if self.way_home.is_empty() {
            self.way_home.spawn(self.directory.clone().open_home(current_nodes, self.token.clone()));
        }
    }
}

fn unknown(failure: &RedisError) -> RedisError {
    let detail = format!("the connection failed; the command may or may not be applied ({failure})");
    make_extension_error("UNKNOWN".into(), Some(detail))
}

impl ConnectionLike for Client {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        Box::pin(async move { Ok(self.run(Request::new([command], false)).await?.swap_remove(0)) })
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        Box::pin(async move {
            let replies = self.run(Request::new(pipeline.cmd_iter(), pipeline.is_transaction())).await?;
            // In a transaction the skipped replies say why a command was not queued.
            let replies =
                replies.into_iter().enumerate().map(|(index, reply)| match pipeline.is_transaction() {
                    true if index < offset || matches!(reply, Value::ServerError(_)) => reply.extract_error(),
                    _ => Ok(reply),
                });
            Ok(replies.collect::<RedisResult<Vec<_>>>()?.into_iter().skip(offset).take(count).collect())
        })
    }

    fn get_db(&self) -> i64 {
        self.directory.options.db
    }
}
