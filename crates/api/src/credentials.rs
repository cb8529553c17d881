//! A user's name and password.

use commands::acl::DEFAULT_USER;

/// What a request offered. It has no `Debug`, so that it can't end up in a log.
#[derive(Clone)]
pub struct Credentials {
    pub user: String,
    pub password: Vec<u8>,
}

impl Credentials {
    /// An empty name stands for the default user.
    pub fn new(user: &str, password: &[u8]) -> Self {
        Self { user: if user.is_empty() { DEFAULT_USER } else { user }.to_owned(), password: password.into() }
    }
}
