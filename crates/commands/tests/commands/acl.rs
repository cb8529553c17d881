use ringleader_commands::NodeCommand;
use ringleader_commands::acl::{Denial, UserChange, Users};

use crate::support::{Node, check};

/// The SHA-256 of "secret".
const HASH: &str = "2bb80d537b1da3e38bd30361aa855686bde0eacd7162fef6a25fe97bf527a25b";

/// Each request is tried for a user with `rules`.
#[track_caller]
fn check_rules(rules: &str, allowed: &[&str], denied: &[&str]) {
    let mut node = Node::new();
    node.check(&format!("ACL SETUSER u {rules} => OK"));
    for request in allowed {
        node.check(&format!("ACL DRYRUN u {request} => OK"));
    }
    for request in denied {
        node.check(&format!("ACL DRYRUN u {request} => 'User u has no permissions to ..."));
    }
}

#[test]
fn users_are_described_by_rules_that_make_them_again() {
    let rules = format!("on #{HASH} ~a:* %R~b:* %W~c resetchannels &news.* -@all +@read -keys +client|id");
    check(&format!(
        "ACL SETUSER u => OK
        ACL LIST => ['user default on nopass ~* &* +@all' 'user u off resetchannels -@all']
        ACL SETUSER u ON >secret %r~a:* %R~b:* %W~c %w~a:* &news.* +KEYS +@Read -keys +client|ID => OK
        ACL GETUSER u => ['flags' ['on'] 'passwords' ['{HASH}'] 'commands' '-@all +@read -keys +client|id' \
            'keys' '~a:* %R~b:* %W~c' 'channels' '&news.*' 'selectors' []]
        ACL SETUSER v {rules} => OK
        ACL LIST => ['user default on nopass ~* &* +@all' 'user u {rules}' 'user v {rules}']
        ACL SETUSER v reset => OK
        ACL GETUSER v => ['flags' ['off'] 'passwords' [] 'commands' '-@all' 'keys' '' 'channels' '' 'selectors' []]
        ACL DELUSER u u nobody => 1
        ACL GETUSER u => nil
        ACL USERS => ['default' 'v']"
    ));
}

#[test]
fn one_bad_rule_changes_nothing() {
    let mut node = Node::new();
    for (rules, why) in [
        ("bogus", "Syntax error"),
        ("%~k", "Syntax error"),
        ("%X~k", "Syntax error"),
        ("+get|", "Syntax error"),
        ("+nope", "Unknown command or category name in ACL"),
        ("+@nope", "Unknown command or category name in ACL"),
        ("+client|nope", "Unknown command or category name in ACL"),
        ("-select|0", "Unknown command or category name in ACL"),
        ("+client|id|1", "Allowing first-arg of a subcommand is not supported"),
        ("<other", "The password you are trying to remove from the user does not exist"),
        ("#abc", "The password hash must be exactly 64 characters..."),
        (&format!("#{}", HASH.to_uppercase()), "The password hash must be exactly 64 characters..."),
        ("allkeys ~k", "Adding a pattern after the * pattern (or the 'allkeys' flag)..."),
        ("&* &c", "Adding a pattern after the * pattern (or the 'allchannels' flag)..."),
        ("(+get)", "Selectors are not supported"),
    ] {
        let last = rules.rsplit(' ').next().unwrap();
        node.check(&format!(
            "ACL SETUSER u on {rules} => -ERR Error in ACL SETUSER modifier '{last}': {why}"
        ));
    }
    node.check(
        r#"ACL SETUSER "a b" => -ERR Usernames can't contain spaces or null characters
        ACL SETUSER "a\x1b" => -ERR Usernames must be...
        ACL SETUSER u "~a b" => -ERR Error in ACL SETUSER modifier '~a b': Syntax error
        ACL USERS => ['default']"#,
    );
}

#[test]
fn the_last_rule_that_covers_a_command_decides() {
    check_rules("~* +@all -@write +set", &["GET k", "SET k v", "PING"], &["DEL k", "FLUSHALL"]);
    check_rules("~* +set -@write +@read -@slow", &["GET k"], &["SET k v", "KEYS *", "PING"]);
    check_rules("+client -client|kill", &["CLIENT ID", "CLIENT LIST"], &["client KILL ID 1"]);
    check_rules("+client|id -client", &["AUTH x", "HELLO", "QUIT", "RESET"], &["CLIENT ID"]);
    check_rules("+@all -@dangerous", &["ACL WHOAMI", "MULTI"], &["ACL LIST", "INFO", "SLOWLOG GET"]);
    check_rules("+select|1 +@transaction +@hash", &["SELECT 1", "EXEC"], &["SELECT 0", "PING"]);
}

#[test]
fn keys_need_the_access_that_the_command_makes_of_them() {
    check_rules(
        "+@all %R~r* %W~w* ~b* %R~split* %W~s*",
        &[
            "MGET r b",
            "TTL r",
            "SET w get",
            "MSET w r b r",
            "DEL w b",
            "EXPIRE w 1",
            "APPEND w v",
            "INCR b",
            "COPY r w",
            "RENAME b w",
            "EXISTS r w",
            "STRLEN w",
            "WATCH r w",
            "GET split",
            "SET split v",
            "KEYS *",
        ],
        &[
            "GET other",
            "GET w",
            "MGET r w",
            "TTL w",
            "SET r v",
            "SET w v GET",
            "SET w v IFEQ old",
            "DEL w r",
            "INCR w",
            "GETDEL w",
            "GETEX r",
            "COPY w b",
            "COPY b r",
            "RENAME w b",
            "MOVE w 1",
            "LCS r w",
            "EXISTS other",
            "WATCH other",
            "INCR split",
        ],
    );
}

#[test]
fn commands_that_carry_raw_rows_need_every_key() {
    let requests = ["RL.LOAD rows", "RL.COMPARE rows", "RL.READPIN 1"];
    check_rules("+@all ~*", &requests, &[]);
    check_rules("+@all ~app:* %R~*", &[], &requests);
}

#[test]
fn a_channel_must_match_and_a_pattern_must_be_equal() {
    let mut node = Node::new();
    node.check("ACL SETUSER u &news.* => OK");
    let user = node.server.users.get(b"u").unwrap();
    assert_eq!(user.check_channel(b"news.eu", false), Ok(()));
    assert_eq!(user.check_channel(b"news.*", true), Ok(()));
    assert_eq!(user.check_channel(b"news.e*", true), Err(Denial::Channel(b"news.e*")));
    assert_eq!(user.check_channel(b"sport", false), Err(Denial::Channel(b"sport")));
    assert_eq!(node.server.users.default_user().check_channel(b"any*", true), Ok(()));
}

#[test]
fn a_connection_obeys_its_users_latest_rules() {
    let mut node = Node::new();
    node.check(&format!(
        "ACL SETUSER u >one #{HASH} ~k +@all -del => OK
        AUTH u one => -WRONGPASS...
        ACL SETUSER u on <one => OK
        AUTH u one => -WRONGPASS...
        ACL WHOAMI => 'default'
        AUTH u secret => OK
        ACL WHOAMI => 'u'
        CLIENT LIST USER u => 'id=1 ...
        CLIENT KILL USER u => 0
        SET other v => -NOPERM No permissions to access a key
        DEL k => -NOPERM User u has no permissions to run the 'del' command
        ACL SETUSER u +del off => OK
        DEL k => 0
        RESET => RESET
        ACL SETUSER u on nopass => OK
        HELLO 2 AUTH u anything => ['server'..."
    ));
    assert!(!node.connection.closing);

    // A namesake is another user.
    node.server.change_users(NodeCommand::DeleteUsers, &[b"acl", b"deluser", b"u"]).unwrap();
    node.server.change_users(NodeCommand::SetUser, &[b"acl", b"setuser", b"u", b"on", b"+@all"]).unwrap();
    node.connection.follow_users(&node.server.users, None);
    assert!(node.connection.closing);
}

#[test]
fn the_default_user_keeps_its_password_and_somebody_keeps_control() {
    let mut node = Node::new();
    node.server.password = Some("secret");
    node.check(&format!(
        "AUTH secret => OK
        ACL LIST => ['user default on #{HASH} ~* &* +@all']
        ACL DELUSER default => -ERR The 'default' user cannot be removed
        ACL SETUSER default nopass => -ERR Error in ACL SETUSER modifier 'nopass': The default user's password...
        ACL SETUSER default -flushall => OK
        FLUSHALL => -NOPERM...
        ACL SETUSER root on +@admin => OK
        ACL SETUSER default off => -ERR this would leave no user...
        ACL SETUSER root >other => OK
        ACL SETUSER default off => OK
        ACL DELUSER root => -ERR this would leave no user...
        RESET => RESET
        AUTH secret => -WRONGPASS..."
    ));
    assert!(node.server.users.guest(None).is_none());
    assert!(node.server.users.get(b"root").unwrap().is_admin());
}

#[test]
fn users_are_bounded() {
    let mut node = Node::new();
    let pattern = |tag: usize| format!("~{tag}{}", "k".repeat(15_000));
    node.check(&format!("ACL SETUSER 0 {} => OK", pattern(0)));
    node.check(&format!("ACL SETUSER 0 {} => -ERR a user's rules may take at most...", pattern(1)));
    (1..34).for_each(|user| node.check(&format!("ACL SETUSER {user} {} => OK", pattern(0))));
    node.check(&format!("ACL SETUSER 34 {} => -ERR there may be at most...", pattern(0)));
}

#[test]
fn a_change_shows_neither_a_password_nor_its_hash() {
    let change = UserChange::set(&[b"acl", b"setuser", b"u", b">secret"], Users::initial()).unwrap();
    assert_eq!(change.to_string(), "set u");
    assert!(format!("{change:?}").contains("AddPassword((redacted))"));
}

#[test]
fn small_subcommands() {
    let mut node = Node::new();
    node.check(
        "ACL CAT => ['keyspace' 'read' 'write' 'set' ...
        ACL CAT Transaction => ['multi' 'exec' 'discard' 'watch' 'unwatch']
        ACL CAT nope => -ERR Unknown category 'nope'
        ACL CAT a b => -ERR unknown subcommand or wrong number of arguments for 'CAT'. Try ACL HELP.
        ACL GENPASS 0 => -ERR ACL GENPASS argument must be...
        ACL GENPASS 4097 => -ERR ACL GENPASS argument must be...
        ACL DRYRUN nobody GET k => -ERR User 'nobody' not found
        ACL DRYRUN default NOPE => -ERR Command 'NOPE' not found
        ACL DRYRUN default GET => -ERR wrong number of arguments for 'get' command",
    );
    let [first, second, short] = ["ACL GENPASS", "ACL GENPASS", "ACL GENPASS 9"].map(|line| node.run(line));
    assert_ne!(first, second);
    assert_eq!([first, short].map(|digits| digits.as_bytes().unwrap().len()), [64, 3]);
}
