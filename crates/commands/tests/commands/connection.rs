use resp::Value;
use ringleader_commands::{Scope, is_http, resolve};

use crate::support::{Node, check};

#[test]
fn what_is_unknown_is_an_error() {
    check(
        r#"NOPE a "b\r\n+OK" => -ERR unknown command 'NOPE', with args beginning with: 'a' 'b  +OK'...
        GET => -ERR wrong number of arguments for 'get' command
        CLIENT => -ERR wrong number of arguments for 'client' command
        CLIENT ID 1 => -ERR wrong number of arguments for 'client|id' command
        CONFIG SET save '' => -ERR Unknown option or number of arguments for CONFIG SET...
        CONFIG HELP => [CONFIG takes one of these subcommands: GET..."#,
    );
}

#[test]
fn hello_and_reset_switch_the_protocol_of_their_own_reply() {
    check(
        "HELLO 4 => -NOPROTO unsupported protocol version
        HELLO 3 SETNAME => -ERR Syntax error in HELLO option 'SETNAME'
        HELLO 3 SETNAME me => {'server': 'redis', 'version': '7.2.4', 'proto': 3, 'id': 1,...
        CLIENT GETNAME => 'me'
        CONFIG GET SAVE maxc* s?ve => {'maxclients': '100', 'save': ''}
        SELECT 1 => OK
        SET k v => OK
        RESET => RESET
        CLIENT GETNAME => nil
        GET k => nil
        CONFIG GET databases => ['databases' '16']",
    );
}

#[test]
fn only_the_right_password_authenticates() {
    check("AUTH any => -ERR AUTH <password> called without any password...");
    let mut node = Node::new();
    node.server.password = Some("right");
    for (transcript, authenticated) in [
        ("HELLO 3 => -NOAUTH...", false),
        ("AUTH wrong => -WRONGPASS...", false),
        ("AUTH other right => -WRONGPASS...", false),
        ("HELLO 3 AUTH default wrong SETNAME me => -WRONGPASS...\nCLIENT GETNAME => -NOAUTH...", false),
        ("AUTH right => OK\nCLIENT GETNAME => nil", true),
        ("RESET => RESET", false),
        ("HELLO 3 AUTH default right => {'server'...", true),
    ] {
        node.check(transcript);
        assert_eq!(node.connection.authenticated, authenticated, "after {transcript}");
    }
}

#[test]
fn small_commands() {
    check(
        "PING => PONG
        PING hi => 'hi'
        ECHO hi => 'hi'
        TIME => ['1700000000' '7']
        WAIT 5 0 => 1
        WAIT 1 -1 => -ERR timeout is negative
        WAITAOF 1 1 0 => [1 1]",
    );
}

#[test]
fn clients_are_listed_and_killed_by_filter() {
    let mut node = Node::new();
    node.check(
        "CLIENT SETNAME 'a b' => -ERR Client names cannot contain spaces...
        CLIENT SETINFO LIB-NAME lib => OK
        CLIENT LIST ID 3 9 => 'id=3 addr=127.0.0.1:3 ...
        CLIENT LIST TYPE pubsub => ''
        CLIENT KILL MAXAGE 5 => 0
        CLIENT KILL COLOUR red => -ERR syntax error
        CLIENT KILL 127.0.0.1:2 => OK
        CLIENT KILL 127.0.0.1:2 => -ERR No such client
        CLIENT KILL USER default => 1",
    );
    assert!(node.server.others.is_empty() && !node.connection.closing);
    node.check("CLIENT KILL ID 1 SKIPME no => 1");
    assert!(node.connection.closing);
}

#[test]
fn the_node_overrides_and_extends_info() {
    check(r"INFO raft REPLICATION => '# Replication\r\nrole:voter\r\n\r\n# Raft\r\nterm:5\r\n'");
}

#[test]
fn cluster_replies_describe_the_slot_map() {
    check(
        r"CLUSTER KEYSLOT foo => 12182
        CLUSTER MYID => 'a'
        CLUSTER SLOTS => [[0 0 ['h' 1 'a' []]] [1 99 ['h' 2 'b' []] ['h' 1 'a' []] ['h' 4 'd' []]] [100 16383 ['h' 1...
        CLUSTER SHARDS => [['slots' [0 0 100 16383] 'nodes' [['id' 'a' 'port' 1 ...
        CLUSTER INFO => 'cluster_state:ok\r\ncluster_slots_assigned:16384\r\n...",
    );
}

#[test]
fn a_node_without_slots_is_the_replica_of_a_master_that_it_follows() {
    let mut node = Node::new();
    let nodes = node.run("CLUSTER NODES");
    assert_eq!(
        str::from_utf8(nodes.as_bytes().unwrap()).unwrap(),
        "a h:1@11 myself,master - 0 7 1 connected 0 100-16383\n\
         b h:2@12 master - 0 7 2 connected 1-99\n\
         c h:3@13 master,fail - 0 7 3 disconnected\n\
         d h:4@14 slave b 0 7 2 connected\n"
    );
    let shards = node.run("CLUSTER SHARDS");
    let roles_in = |shard: &Value| -> Vec<_> {
        let nodes = shard.as_elements().unwrap()[3].as_elements().unwrap().iter();
        nodes
            .map(|node| node.as_elements().unwrap()[9].as_bytes().unwrap().escape_ascii().to_string())
            .collect()
    };
    let roles: Vec<_> = shards.as_elements().unwrap().iter().map(|shard| roles_in(shard).join(" ")).collect();
    assert_eq!(roles, ["master", "master replica", "master"]);
}

#[test]
fn an_ioredis_that_would_stray_to_replicas_is_told_of_none() {
    check(
        "CLIENT SETNAME ioredis-cluster(refresher):shop => OK
        CLUSTER SLOTS => [[0 0 ['h' 1 'a' []]] [1 99 ['h' 2 'b' []]] [100...
        CLIENT SETINFO LIB-VER 5.11.1 => OK
        CLUSTER SLOTS => [[0 0 ['h' 1 'a' []]] [1 99 ['h' 2 'b' []]] [100...
        CLIENT SETINFO LIB-VER 6.2.0 => OK
        CLUSTER SLOTS => [[0 0 ['h' 1 'a' []]] [1 99 ['h' 2 'b' []] ['h' 1...",
    );
}

#[test]
fn command_describes_the_table() {
    check(
        "COMMAND INFO mset => [['mset' -3 [write denyoom] 1 -1 2 [@write @string @slow] [] [['flags' ...
        COMMAND INFO nope => [nil]
        COMMAND DOCS nope client|id => ['client|id' ['summary' ...
        COMMAND LIST FILTERBY PATTERN config* => ['config' 'config|get' 'config|set' 'config|help']
        COMMAND GETKEYS MSET a 1 b 2 => ['a' 'b']
        COMMAND GETKEYS COPY a b DB 1 => ['a' 'b']
        COMMAND GETKEYS PING => -ERR The command has no key arguments",
    );
}

#[test]
fn the_router_learns_where_a_request_runs() {
    for (request, scope, is_write) in [
        ("GET k", Scope::Keys, false),
        ("GETEX k", Scope::Keys, true),
        ("FLUSHDB", Scope::Keyspace, true),
        ("INFO", Scope::Connection, false),
        ("WATCH k", Scope::Node(ringleader_commands::NodeCommand::Watch), false),
    ] {
        let args: Vec<_> = request.split(' ').map(str::as_bytes).collect();
        let command = resolve(&args).unwrap();
        assert_eq!((command.scope(), command.is_write()), (scope, is_write), "{request}");
    }
    assert!(is_http(&[b"POST", b"/"]) && is_http(&[b"host:", b"x"]) && !is_http(&[b"GET", b"/"]));
}

#[test]
fn the_reference_page_is_up_to_date() {
    expect_test::expect_file!["../../../../docs/manual/commands.md"]
        .assert_eq(&ringleader_commands::reference_page());
}
