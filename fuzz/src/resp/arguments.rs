//! Requests are run, which reaches the parsers of options, numbers, ids, globs, HyperLogLogs and ACL rules,
//! and those of Lua's libraries.

use commands::acl::{UserChange, Users};
use commands::{NodeCommand, Scope};
use resp::Value;

use super::requests::frame;
use crate::keyspace::Keyspace;

const MAX_REQUESTS: usize = 16;

pub fn run(input: &[u8]) -> Option<()> {
    let (mut keyspace, mut is_refused) = (Keyspace::new(), false);
    for request in frame(&[input], true).0.iter().take(MAX_REQUESTS) {
        let args = resp::arguments(request).unwrap();
        is_refused |= match commands::resolve(&args).map(|command| command.scope()) {
            Ok(Scope::Node(NodeCommand::SetUser)) => set_user(&args).is_none(),
            _ => {
                keyspace.may_be_malformed |= args[0].eq_ignore_ascii_case(b"rl.load");
                matches!(keyspace.call(&args)?, Value::Error(_))
            }
        };
    }
    keyspace.view.assert_counts_are_exact();
    if !keyspace.may_be_malformed {
        keyspace.some_keys()?.iter().try_for_each(|key| keyspace.check_dump(key))?;
    }
    (!is_refused).then_some(())
}

/// Users travel in the topology, so every node must be able to read them back.
fn set_user(args: &[&[u8]]) -> Option<()> {
    let (users, _) = UserChange::set(args, Users::initial()).ok()?.apply(Users::initial(), 1).ok()?;
    assert_eq!(postcard::from_bytes(&postcard::to_stdvec(&users).unwrap()), Ok(users));
    Some(())
}

pub fn seeds() -> Vec<Vec<u8>> {
    include_str!("arguments.txt").split("\n\n").map(|script| format!("{script}\n").into()).collect()
}
