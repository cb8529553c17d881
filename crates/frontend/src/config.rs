//! A frontend's settings.

use protocol::{InfoFields, Member};

pub struct Config {
    pub member: Member,
    pub password: Option<String>,
    /// What `CONFIG GET` shows.
    pub shown_settings: Vec<(&'static str, String)>,
    /// Requests that take at least this long go into the slow log.
    pub slowlog_threshold_us: u64,
    pub max_clients: usize,
    /// What only the driver can tell `INFO`.
    pub process_info: fn() -> InfoFields,
}
