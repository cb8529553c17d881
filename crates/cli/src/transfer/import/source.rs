//! The Redis or Valkey that `import` reads.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, bail, ensure};
use process::secrets::SOURCE_PASSWORD;
use redis::{Cmd, Connection, FromRedisValue, IntoConnectionInfo, Value};
use resp::{Protocol, Writer};

use super::info::Info;
use crate::render::escaped;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const PAGE_KEYS: usize = 2000;
/// The source holds all replies of a pipeline in memory, so one asks for little more than this.
pub const PIPELINE_BYTES: usize = 4 << 20;
const FIRST_PAGE_ELEMENTS: usize = 32;
const MOST_PAGE_ELEMENTS: usize = 4096;

pub const NOT_REDIS: &str = "the source does not answer as Redis does";

pub type Name = Vec<u8>;

/// In Unix milliseconds.
pub type Expiry = Option<u64>;

/// How many elements of a key to ask for. Only the pages before tell how long they are.
pub struct PageSize(usize);

impl Default for PageSize {
    fn default() -> Self {
        Self(FIRST_PAGE_ELEMENTS)
    }
}

impl PageSize {
    pub fn count(&self) -> usize {
        self.0
    }

    pub fn adapt(&mut self, page_bytes: usize) {
        let fitting = self.0.saturating_mul(PIPELINE_BYTES) / page_bytes.max(1);
        self.0 = fitting.clamp(1, MOST_PAGE_ELEMENTS.min(4 * self.0));
    }
}

pub struct Source {
    connection: Connection,
    /// Host and port. Unlike the URL, it holds no secret.
    pub address: String,
    /// As of the connection's start.
    info: Info,
}

/// The source's refusal of a request that this user may not make.
pub struct Denial {
    pub text: String,
    /// Otherwise it is about the command.
    pub is_about_key: bool,
}

impl Denial {
    fn in_reply(reply: Value) -> Option<Self> {
        let Value::ServerError(error) = reply else { return None };
        let text = error.to_string();
        (error.code() == "NOPERM").then(|| Self { is_about_key: !text.contains("to run the"), text })
    }
}

pub struct Stored {
    pub value: Vec<u8>,
    pub expires_at_ms: Expiry,
}

impl Source {
    /// A password in the URL wins.
    pub fn connect(url: &str, password: Option<String>) -> Result<Self> {
        let mut target = url.into_connection_info().ok().context(
            "the source must look like redis://HOST:PORT, or rediss://HOST:PORT for TLS. \
             Percent-encode a password in it",
        )?;
        let (address, settings) = (target.addr().to_string(), target.redis_settings().clone());
        ensure!(settings.db() == 0, "import copies every database: leave the number out of the URL");
        if let Some(password) = password.filter(|_| settings.password().is_none()) {
            target = target.set_redis_settings(settings.set_password(password));
        }
        let connect = || {
            let mut connection = redis::Client::open(target)?.get_connection_with_timeout(CONNECT_TIMEOUT)?;
            connection.set_read_timeout(Some(ANSWER_TIMEOUT))?;
            connection.set_write_timeout(Some(ANSWER_TIMEOUT))?;
            let info = Info(redis::cmd("INFO").query(&mut connection)?);
            if info.is_ringleader() {
                // The node's default may be to read its own copy, however stale.
                redis::cmd("READWRITE").exec(&mut connection)?;
            }
            Ok((connection, info))
        };
        let (connection, info) =
            connect().map_err(failed).with_context(|| format!("cannot read {address}"))?;
        Ok(Self { connection, address, info })
    }

    pub fn info(&mut self) -> Result<Info> {
        redis::cmd("INFO").query(&mut self.connection).map(Info).map_err(failed)
    }

    /// `None` if this user may not ask.
    pub fn cluster_nodes(&mut self) -> Result<Option<String>> {
        match redis::cmd("CLUSTER").arg("NODES").query(&mut self.connection) {
            Err(error) if error.code() == Some("NOPERM") => Ok(None),
            outcome => outcome.map(Some).map_err(failed),
        }
    }

    /// Tries a request, whose words are separated by spaces.
    pub fn denial(&mut self, request: &str) -> Result<Option<Denial>> {
        self.request(Cmd::new().arg(request.split(' ').collect::<Vec<_>>()))?;
        Ok(Denial::in_reply(self.connection.recv_response().map_err(failed)?))
    }

    /// Fails if this user may not read one of the keys. An empty range asks that of any type, and fetches nothing.
    pub fn check_readable(&mut self, names: &[Name]) -> Result<()> {
        names.iter().try_for_each(|name| self.request(redis::cmd("LRANGE").arg(name).arg(1).arg(0)))?;
        for _ in names {
            let denial = Denial::in_reply(self.connection.recv_response().map_err(failed)?);
            if let Some(Denial { text, is_about_key: true }) = denial {
                bail!("{}", escaped(&text));
            }
        }
        Ok(())
    }

    pub fn select(&mut self, db: u64) -> Result<()> {
        redis::cmd("SELECT").arg(db).query(&mut self.connection).map_err(failed)
    }

    /// A page of names, and the next cursor, which is 0 at the end.
    pub fn scan(&mut self, cursor: u64) -> Result<(u64, Vec<Name>)> {
        redis::cmd("SCAN").arg(cursor).arg("COUNT").arg(PAGE_KEYS).query(&mut self.connection).map_err(failed)
    }

    /// `None` for a key that is not a string.
    pub fn lengths(&mut self, names: &[Name]) -> Result<Vec<Option<usize>>> {
        self.send(&["STRLEN"], names)?;
        names.iter().map(|_| self.receive_parsed()).collect()
    }

    pub fn types(&mut self, names: &[Name]) -> Result<Vec<String>> {
        self.send(&["TYPE"], names)?;
        names.iter().map(|_| parse(self.connection.recv_response().map_err(failed)?)).collect()
    }

    /// `None` for a key that is gone, or is no longer a string.
    pub fn strings(&mut self, names: &[Name]) -> Result<Vec<Option<Stored>>> {
        let (ask_expiry, origin_ms) = self.expiry_command()?;
        self.send(&["GET", ask_expiry], names)?;
        let receive = |_| {
            let value: Option<Vec<u8>> = self.receive_parsed()?.flatten();
            let expiry = self.receive_expiry(origin_ms)?;
            Ok(value.zip(expiry).map(|(value, expires_at_ms)| Stored { value, expires_at_ms }))
        };
        names.iter().map(receive).collect()
    }

    /// `None` for a key that is gone.
    pub fn expiries(&mut self, names: &[Name]) -> Result<Vec<Option<Expiry>>> {
        let (ask_expiry, origin_ms) = self.expiry_command()?;
        self.send(&[ask_expiry], names)?;
        names.iter().map(|_| self.receive_expiry(origin_ms)).collect()
    }

    /// `None` if the key or its group is gone, or the key has another type by now.
    pub fn ask(&mut self, request: &Cmd) -> Result<Option<Value>> {
        self.request(request)?;
        self.receive()
    }

    /// The first half of [`Self::ask`], for a pipeline.
    pub fn request(&mut self, request: &Cmd) -> Result<()> {
        self.connection.send_packed_command(&request.get_packed_command()).map_err(failed)
    }

    /// The second half.
    pub fn receive(&mut self) -> Result<Option<Value>> {
        match self.connection.recv_response().map_err(failed)? {
            Value::ServerError(error)
                if matches!(error.code(), "WRONGTYPE" | "NOGROUP")
                    || error.details() == Some("no such key") =>
            {
                Ok(None)
            }
            reply => parse(reply).map(Some),
        }
    }

    /// The command that gives a key's expiry, and the time from which it counts.
    fn expiry_command(&self) -> Result<(&'static str, u64)> {
        let major =
            self.info.field("redis_version").and_then(|version| version.split('.').next()?.parse().ok());
        // PEXPIRETIME, which no clock here can skew, came with Redis 7.
        Ok(match major {
            Some(7_u32..) => ("PEXPIRETIME", 0),
            _ => ("PTTL", SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as u64),
        })
    }

    fn receive_expiry(&mut self, origin_ms: u64) -> Result<Option<Expiry>> {
        let expiry_ms: i64 = parse(self.connection.recv_response().map_err(failed)?)?;
        Ok((expiry_ms != -2).then(|| u64::try_from(expiry_ms).ok().map(|ms| origin_ms + ms)))
    }

    /// Sends each of `commands` for each name, as one pipeline.
    fn send(&mut self, commands: &[&str], names: &[Name]) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        let mut requests = Vec::new();
        let mut out = Writer::new(&mut requests, Protocol::Resp2);
        for name in names {
            for command in commands {
                out.array(2);
                out.bulk(command);
                out.bulk(name);
            }
        }
        self.connection.send_packed_command(&requests).map_err(failed)
    }

    fn receive_parsed<T: FromRedisValue>(&mut self) -> Result<Option<T>> {
        self.receive()?.map(parse).transpose()
    }
}

pub fn parse<T: FromRedisValue>(reply: Value) -> Result<T> {
    if let Value::ServerError(error) = reply {
        bail!("the source refused a read: {}", escaped(&error.to_string()));
    }
    T::from_redis_value(reply).ok().context(NOT_REDIS)
}

fn failed(error: redis::RedisError) -> anyhow::Error {
    let advice = match error.code() {
        Some("NOAUTH") => format!(". Set {}", SOURCE_PASSWORD.sources()),
        _ => String::new(),
    };
    anyhow!("the source failed: {}{advice}", escaped(&error.to_string()))
}
