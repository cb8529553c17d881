//! `ACL SETUSER` and `ACL DELUSER`, read on the client's node and applied wherever the users are kept.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::rule::{Rule, has_space};
use super::{DEFAULT_USER, User, Users};
use crate::failure::excerpt;
use crate::local::few;
use crate::table;

const MAX_NAME_BYTES: usize = 256;
const MAX_USERS: usize = 1024;
/// Both as `ACL LIST` shows them. The first bounds the cost of a check, the second that of a change.
const MAX_USER_BYTES: usize = 16 << 10;
const MAX_TOTAL_BYTES: usize = 512 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UserChange(Action);

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Action {
    Set { name: String, rules: Vec<Rule> },
    Delete(Vec<String>),
}

/// In all of these, `Err` is the text of the reply.
impl UserChange {
    /// Reads `ACL SETUSER`. The rules are tried on `users`, because only here can an error quote its rule.
    pub fn set(args: &[&[u8]], users: &Users) -> Result<Self, String> {
        let name = parse_name(args[2])?;
        let mut user = users.draft(&name, 0);
        let mut try_rule = |word| Rule::parse(word).and_then(|rule| rule.apply(&mut user).map(|()| rule));
        let words = few(&args[3..]).map_err(|refusal| refusal.0)?;
        let rules = words.iter().map(|&word| {
            try_rule(word)
                .map_err(|why| format!("ERR Error in ACL SETUSER modifier '{}': {why}", excerpt(word)))
        });
        Ok(Self(Action::Set { rules: rules.collect::<Result<_, _>>()?, name }))
    }

    /// Reads `ACL DELUSER`.
    pub fn delete(args: &[&[u8]]) -> Result<Self, String> {
        let names = few(&args[2..]).map_err(|refusal| refusal.0)?;
        if names.contains(&DEFAULT_USER.as_bytes()) {
            return Err("ERR The 'default' user cannot be removed".into());
        }
        Ok(Self(Action::Delete(names.iter().filter_map(|name| parse_name(name).ok()).collect())))
    }

    /// Returns the users as of `revision`, and for a deletion how many went.
    pub fn apply(&self, users: &Users, revision: u64) -> Result<(Users, Option<usize>), String> {
        let mut next = Users { revision, by_name: users.by_name.clone() };
        let deleted = match &self.0 {
            Action::Set { name, rules } => {
                let mut user = users.draft(name, revision);
                let applied = rules.iter().try_for_each(|rule| rule.apply(&mut user));
                applied.map_err(|why| format!("ERR Error in ACL SETUSER modifier: {why}"))?;
                Arc::make_mut(&mut next.by_name).insert(name.clone(), Arc::new(user));
                next.check_size()?;
                None
            }
            Action::Delete(names) => {
                Some(names.iter().filter_map(|name| Arc::make_mut(&mut next.by_name).remove(name)).count())
            }
        };
        // Users outlive every restart, so there would be no way back in.
        if !next.iter().any(|user| can_change_users(user)) {
            return Err("ERR this would leave no user who can log in and run ACL SETUSER".into());
        }
        Ok((next, deleted))
    }
}

/// For the log.
impl fmt::Display for UserChange {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.0 {
            Action::Set { name, .. } => write!(formatter, "set {name}"),
            Action::Delete(names) => write!(formatter, "delete {}", names.join(" ")),
        }
    }
}

impl Users {
    fn draft(&self, name: &str, revision: u64) -> User {
        self.by_name
            .get(name)
            .map_or_else(|| User::powerless(name.into(), revision), |user| User::clone(user))
    }

    fn check_size(&self) -> Result<(), String> {
        let sizes: Vec<_> = self.iter().map(|user| user.describe(None).len()).collect();
        if sizes.iter().any(|&bytes| bytes > MAX_USER_BYTES) {
            return Err(format!("ERR a user's rules may take at most {MAX_USER_BYTES} bytes"));
        }
        if sizes.len() > MAX_USERS || sizes.iter().sum::<usize>() > MAX_TOTAL_BYTES {
            return Err(format!(
                "ERR there may be at most {MAX_USERS} users, of {MAX_TOTAL_BYTES} bytes in all"
            ));
        }
        Ok(())
    }
}

fn can_change_users(user: &User) -> bool {
    let setuser = table::find(b"acl").and_then(|acl| acl.subcommand(b"setuser")).expect("it is in the table");
    let has_password = user.passwords(None).is_none_or(|hashes| !hashes.is_empty());
    user.is_enabled && has_password && user.may_run(setuser, Some(b"setuser"))
}

/// Names appear in logs and in `CLIENT LIST`, where they must not forge a field or a line.
fn parse_name(name: &[u8]) -> Result<String, String> {
    if has_space(name) {
        return Err("ERR Usernames can't contain spaces or null characters".into());
    }
    let is_plain = |text: &&str| !text.chars().any(|c| c.is_control() || c.is_whitespace());
    let text = str::from_utf8(name).ok().filter(|text| (1..=MAX_NAME_BYTES).contains(&text.len()));
    let text = text.filter(is_plain).map(str::to_owned);
    text.ok_or_else(|| format!("ERR Usernames must be 1 to {MAX_NAME_BYTES} bytes of printable UTF-8"))
}
