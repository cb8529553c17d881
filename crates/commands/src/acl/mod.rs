//! Users, and what Redis's ACL rules let each of them do.
//!
//! [`Users`] is a value that the cluster replicates. It changes only by a [`UserChange`], which holds
//! hashes and never a password. [`User::check`] judges a request by the command table, so a new command
//! is covered by its row. Whatever finds keys or channels only while it runs calls [`User::check_key`]
//! and [`User::check_channel`].

pub(crate) mod category;
mod change;
mod password;
mod rule;
mod user;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

pub use self::change::UserChange;
pub(crate) use self::password::{PasswordHash, hex};
pub use self::user::{Denial, KeyAccess, User};

/// Always exists. Its password is the one that each node is configured with, and is not kept here.
pub const DEFAULT_USER: &str = "default";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Users {
    revision: u64,
    by_name: Arc<BTreeMap<String, Arc<User>>>,
}

impl Users {
    /// The default user alone, free to do anything.
    pub fn initial() -> &'static Self {
        static INITIAL: LazyLock<Users> = LazyLock::new(|| Users {
            revision: 0,
            by_name: Arc::new([(DEFAULT_USER.to_owned(), Arc::new(User::default()))].into()),
        });
        &INITIAL
    }

    /// Differs after every change.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn get(&self, name: &[u8]) -> Option<&Arc<User>> {
        self.by_name.get(str::from_utf8(name).ok()?)
    }

    pub fn with_id(&self, id: u64) -> Option<&Arc<User>> {
        std::iter::once(self.default_user()).chain(self.iter()).find(|user| user.id() == id)
    }

    pub fn default_user(&self) -> &Arc<User> {
        &self.by_name[DEFAULT_USER]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<User>> {
        self.by_name.values()
    }

    /// Who a client is without credentials. `configured` is the node's password.
    pub fn guest(&self, configured: Option<&str>) -> Option<&Arc<User>> {
        Some(self.default_user()).filter(|user| user.is_enabled && configured.is_none())
    }

    pub fn authenticate(&self, name: &[u8], password: &[u8], configured: Option<&str>) -> Option<&Arc<User>> {
        let offered = PasswordHash::of(password);
        let user = self.get(name).filter(|user| user.is_enabled)?;
        user.passwords(configured).is_none_or(|known| known.contains(&offered)).then_some(user)
    }

    /// What has become of a user. `None` if it was deleted, even if another now has its name.
    pub(crate) fn successor(&self, user: &User) -> Option<&Arc<User>> {
        self.by_name.get(&user.name).filter(|now| now.created_revision == user.created_revision)
    }
}
