//! One session's states, with the test in the place of the router and the leaders.

use commands::{Block, Executed};
use control::Peers;
use protocol::{
    Addresses, Declined, ExecReplies, Frontier, Halt, Heartbeat, Lane, LocalAnswer, LocalRead, Member,
    NoAnswer, NodeMessage, Obstacle, Operation, Outcome, ProtocolVersion, Replies, Role, RouterRequest, Rpc,
    SettingsChanged, Submission, Topology, VersionRange, op,
};
use pubsub::SharedSubscriptions;
use resp::Writer;
use ring::GroupId;

use super::*;
use crate::config::Config;
use crate::redirect::RETRY_MS;

const CLIENT: ClientId = 1;
const TIMEOUT_MS: u64 = 5_000;
const CLUSTER_DOWN: &str = "-CLUSTERDOWN no quorum; the command was not applied\r\n";

/// Answers every read with `local`.
#[derive(Default)]
struct Replicas {
    is_behind: bool,
}

impl LocalReplicas for Replicas {
    fn read(&mut self, _: LocalRead, out: &mut Writer) -> LocalAnswer {
        out.simple("local");
        let result = if self.is_behind { Err(Obstacle::Behind) } else { Ok(Executed::Done) };
        LocalAnswer { result, work_bytes: 0 }
    }

    fn prefetch(&mut self, _: u8, _: &mut dyn Iterator<Item = &Bytes>) {}

    fn release(&mut self) {}

    fn has_fetched(&self, _: u64) -> bool {
        true
    }

    fn has_reached(&mut self, _: &Frontier) -> bool {
        !self.is_behind
    }

    fn staleness_ms(&self, _: GroupId) -> Option<u64> {
        None
    }

    fn worst_staleness_ms(&self) -> Option<u64> {
        None
    }

    fn voter_count(&self, _: GroupId) -> Option<usize> {
        None
    }
}

/// A node with one client, in a cluster with one data group.
struct Node {
    sessions: Sessions,
    config: Config,
    topology: Topology,
    peers: Peers,
    subscriptions: SharedSubscriptions,
    replicas: Replicas,
    outbox: Outbox,
    now_ms: u64,
}

fn member(number: u64) -> Member {
    let address = || format!("node{number}:1");
    Member {
        id: NodeId::from_random(number << 32 | number),
        name: format!("node{number}"),
        site: String::new(),
        role: Role::Voter,
        addresses: Addresses { client: address(), http: address(), peer: address(), nvme: None },
    }
}

fn replies(count: usize, bytes: &'static str, halt: Option<Halt>) -> Replies {
    Replies { count, bytes: bytes.into(), halt, messages: Vec::new() }
}

impl Node {
    fn new() -> Self {
        let me = member(1);
        let mut sessions = Sessions::new(
            WorkerId::ONLY,
            Arc::new(SharedFrontend::new(64 << 20, 1)),
            fastrand::Rng::with_seed(1),
        );
        sessions.open(Connection::new(CLIENT, String::new(), String::new(), 0));
        Self {
            sessions,
            topology: control::founding_topology(1, ProtocolVersion::BASE, vec![me.clone()], 1, 1),
            peers: Peers::new(me.clone(), VersionRange::THIS_BUILD),
            subscriptions: SharedSubscriptions::new(me.id, 1, 1 << 20),
            replicas: Replicas::default(),
            outbox: Outbox::new(me.id),
            now_ms: 0,
            config: Config {
                member: me,
                password: None,
                shown_settings: Vec::new(),
                slowlog_threshold_us: u64::MAX,
                max_clients: 1,
                process_info: Vec::new,
            },
        }
    }

    /// Runs a turn, and returns what the client gets.
    fn turn(&mut self) -> String {
        let context = FrontendContext {
            config: &self.config,
            topology: Some(&self.topology),
            peers: &self.peers,
            committed: &protocol::Frontier::default(),
            subscriptions: &self.subscriptions,
            patience_ms: TIMEOUT_MS,
            now_ms: self.now_ms,
            steady_ms: self.now_ms,
            wall_us: self.now_ms * 1000,
            is_time_unsure: false,
            stopping: false,
            is_crowded: false,
        };
        self.sessions.begin_turn(self.now_ms);
        self.sessions.run(&context, &mut self.replicas, &mut self.outbox);
        let shown = self.outbox.to_clients.drain(..).map(|(_, action)| match action {
            ClientAction::Reply(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            ClientAction::Resume => String::new(),
            ClientAction::Close | ClientAction::Abort => "<closed>".into(),
        });
        shown.collect()
    }

    fn send(&mut self, requests: &[&str]) -> String {
        for request in requests {
            self.sessions.receive(CLIENT, format!("{request}\r\n").as_bytes());
        }
        self.turn()
    }

    fn wait(&mut self, ms: u64) -> String {
        self.now_ms += ms;
        self.sessions.wake_lagging();
        self.turn()
    }

    fn is_router_idle(&self) -> bool {
        self.outbox.to_router.is_empty()
    }

    fn submitted(&self) -> &Submission {
        let [RouterRequest::Submit(submission)] = &self.outbox.to_router[..] else {
            panic!("the router has {} requests", self.outbox.to_router.len())
        };
        submission
    }

    fn complete(&mut self, result: Result<Outcome, NoAnswer>) -> String {
        let group = self.submitted().group;
        self.outbox.to_router.clear();
        self.sessions.complete(CLIENT, Completion { group, seen: None, result });
        self.turn()
    }

    fn reply(&mut self, count: usize, bytes: &'static str, halt: Option<Halt>) -> String {
        let outcome = match &self.submitted().operation {
            Operation::Commands(request) => request.respond(replies(count, bytes, halt)),
            Operation::Watch(request) => request.respond(replies(count, bytes, halt)),
            other => panic!("submitted {other:?}"),
        };
        self.complete(Ok(outcome))
    }

    fn halt(&mut self, halt: Halt) -> String {
        self.reply(0, "", Some(halt))
    }

    fn find_nothing(&mut self, timeout_ms: Option<u64>) -> String {
        self.halt(Halt::Blocked(Block { timeout_ms, retry: None }))
    }

    fn count_keys(&mut self) -> String {
        self.complete(Ok(op::CountKeys.respond(Box::default())))
    }

    fn reply_to_exec(&mut self, bytes: &'static str, is_committed: bool) -> String {
        let Operation::Exec(exec) = &self.submitted().operation else { panic!("submitted no EXEC") };
        let outcome = exec.respond(ExecReplies { replies: replies(1, bytes, None), is_committed });
        self.complete(Ok(outcome))
    }

    fn connection(&mut self) -> &mut Connection {
        &mut self.sessions.by_id.get_mut(&CLIENT).unwrap().client.connection
    }
}

#[test]
fn a_pipeline_is_forwarded_as_one_operation_and_later_requests_wait_for_it() {
    let mut node = Node::new();
    assert_eq!(node.send(&["SET a 1", "GET a", "SELECT 1"]), "");
    assert_eq!(node.send(&["PING"]), "");
    assert_eq!(node.submitted().operation.client_requests().unwrap().reply_count(), 2);
    assert_eq!(node.reply(2, "+set\r\n+got\r\n", None), "+set\r\n+got\r\n+OK\r\n+PONG\r\n");
    assert!(node.is_router_idle());
}

#[test]
fn a_halt_concerns_only_the_first_request_that_did_not_run() {
    let mut node = Node::new();
    node.send(&["SET a 1", "SET b 1", "SET c 1"]);
    assert_eq!(node.reply(1, "+a\r\n", Some(Halt::NeedsTransaction { is_long: true })), "+a\r\n");
    assert_eq!(
        (node.submitted().lane, node.submitted().operation.client_requests().unwrap().reply_count()),
        (Lane::Exclusive, 1)
    );
    assert_eq!(node.reply(1, "+b\r\n", None), "+b\r\n");
    assert_eq!(node.submitted().lane, Lane::SingleGroup);
}

#[test]
fn redirects_are_followed_until_the_timeout() {
    let mut node = Node::new();
    node.send(&["SET a 1"]);
    node.halt(Halt::Elsewhere(Some(7)));
    assert_eq!(node.submitted().group, 7);
    node.complete(Ok(Declined::Rejected.into()));
    assert!(node.is_router_idle());
    node.wait(RETRY_MS);
    assert_eq!(node.submitted().group, 1);
    node.wait(TIMEOUT_MS);
    assert_eq!(node.halt(Halt::Elsewhere(Some(7))), CLUSTER_DOWN);
}

#[test]
fn an_unknown_or_mismatched_outcome_closes_the_connection_without_a_retry() {
    for result in [Err(NoAnswer::Unknown), Ok(op::CountKeys.respond(Box::default()))] {
        let mut node = Node::new();
        node.send(&["INCR a", "SELECT 1"]);
        let got = node.complete(result);
        assert!(got.starts_with("-UNKNOWN") && got.ends_with("applied\r\n<closed>"), "{got}");
        assert!(node.is_router_idle());
    }
}

#[test]
fn only_requests_queued_behind_one_without_a_leader_fail_at_once() {
    let mut node = Node::new();
    node.send(&["GET a"]);
    node.send(&["GET b"]);
    assert_eq!(node.complete(Err(NoAnswer::ClusterDown)), CLUSTER_DOWN.repeat(2));
    assert_eq!(node.send(&["GET c"]), "");
    assert_eq!(node.reply(1, "+c\r\n", None), "+c\r\n");
}

#[test]
fn a_blocked_command_keeps_its_deadline_and_times_out_only_between_tries() {
    let mut node = Node::new();
    node.send(&["BLPOP a 0.5"]);
    node.find_nothing(Some(500));
    assert_eq!(node.wait(500), "");
    assert!(node.is_router_idle() && node.connection().is_waiting);
    node.sessions.wake_waiter(CLIENT);
    node.turn();
    assert_eq!(node.wait(100), "");
    assert_eq!(node.find_nothing(Some(500)), "*-1\r\n");
    assert!(!node.connection().is_waiting);
}

#[test]
fn a_wake_up_that_overtakes_the_response_is_not_lost() {
    let mut node = Node::new();
    node.send(&["BLPOP a 0"]);
    node.sessions.wake_waiter(CLIENT);
    node.turn();
    node.find_nothing(None);
    assert_eq!(node.reply(1, "+popped\r\n", None), "+popped\r\n");
}

#[test]
fn the_pop_of_a_client_that_hangs_up_is_withdrawn_once_and_not_tried_again() {
    let mut node = Node::new();
    node.send(&["BLPOP a 0"]);
    for _ in 0..2 {
        node.sessions.hang_up(CLIENT);
        node.turn();
    }
    assert!(matches!(node.outbox.to_router.pop(), Some(RouterRequest::Withdraw(_))));
    assert_eq!(node.halt(Halt::Elsewhere(Some(7))), "<closed>");
    assert!(node.is_router_idle());
}

#[test]
fn a_local_read_waits_for_its_replica_a_while_and_then_asks_the_leader() {
    let mut node = Node::new();
    node.connection().local_reads = true;
    assert_eq!(node.send(&["GET a"]), "+local\r\n");
    node.replicas.is_behind = true;
    assert_eq!(node.send(&["GET a"]), "");
    assert!(node.is_router_idle());
    node.wait(100);
    assert_eq!(node.reply(1, "+leader\r\n", None), "+leader\r\n");
}

#[test]
fn syncs_in_a_row_share_one_read_and_ask_again_after_a_group_is_added() {
    let mut node = Node::new();
    node.replicas.is_behind = true;
    node.send(&["RL.SYNC", "RL.SYNC"]);
    assert_eq!(node.count_keys(), "");
    assert!(node.is_router_idle());
    node.topology.next_group += 1;
    node.replicas.is_behind = false;
    assert_eq!(node.wait(1), "");
    // The answers from before the new group must not stand in for a read that was rejected.
    node.complete(Ok(Declined::Rejected.into()));
    assert_eq!(node.wait(RETRY_MS), "");
    assert_eq!(node.count_keys(), "+OK\r\n+OK\r\n");
}

#[test]
fn a_change_of_users_is_answered_once_the_live_nodes_have_it() {
    let mut node = Node::new();
    node.send(&["ACL SETUSER someone"]);
    let Operation::ChangeSettings(change) = &node.submitted().operation else {
        panic!("submitted no change")
    };
    let outcome = change.respond(SettingsChanged { version: 2, deleted: None });
    assert_eq!(node.complete(Ok(outcome)), "");
    node.peers.receive_heartbeat(
        member(1).id,
        Heartbeat { topology: Some((1, 2)), ..Heartbeat::default() },
        0,
    );
    assert_eq!(node.wait(10), "+OK\r\n");
}

#[test]
fn a_broadcast_waits_for_the_reply_with_its_own_number() {
    let (mut node, other) = (Node::new(), member(2));
    node.peers.link_up(other.clone(), VersionRange::THIS_BUILD, 0);
    assert_eq!(node.send(&["CLIENT KILL USER default"]), "");
    let [(_, NodeMessage::Broadcast(_, number, _))] = node.outbox.to_peers[..] else {
        panic!("no broadcast")
    };
    node.sessions.take_broadcast_reply(other.id, CLIENT, number ^ 1, ":9\r\n".into());
    assert_eq!(node.turn(), "");
    node.sessions.take_broadcast_reply(other.id, CLIENT, number, ":3\r\n".into());
    assert_eq!(node.turn(), ":3\r\n");
}

#[test]
fn a_select_within_multi_holds_only_if_the_transaction_commits() {
    for (reply, is_committed, db) in [("*-1\r\n", false, 0), ("*2\r\n+OK\r\n+OK\r\n", true, 3)] {
        let mut node = Node::new();
        assert_eq!(node.send(&["MULTI", "SELECT 3", "SET a 1", "EXEC"]), "+OK\r\n+QUEUED\r\n+QUEUED\r\n");
        assert_eq!(node.reply_to_exec(reply, is_committed), reply);
        assert_eq!(node.connection().db, db);
    }
}

#[test]
fn a_malformed_exec_and_a_reset_both_end_the_transaction() {
    let aborted = "-EXECABORT Transaction discarded because of: wrong number of arguments for 'exec' command";
    for (request, reply) in [("EXEC now", aborted), ("RESET", "+RESET")] {
        let got = Node::new().send(&["MULTI", request, "EXEC"]);
        assert_eq!(got, format!("+OK\r\n{reply}\r\n-ERR EXEC without MULTI\r\n"));
    }
}
