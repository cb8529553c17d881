//! A node whose rows are a `BTreeMap`, and the transcript runner.

use bytes::{Bytes, BytesMut};
use resp::{Framer, Value, Writer};
use ring::{Arcs, Point};
use ringleader_commands::acl::{UserChange, Users};
use ringleader_commands::{
    self as commands, Buffers, Classes, Connection, Context, Counts, DATABASES, Event, Executed,
    Interruption, MemoryView, NodeCommand, ReadSurroundings, Scope, Server, SlotMap, SlotNode, SlotRange,
    Slowlog, Surroundings, TopicKind,
};

pub const START_MS: u64 = 1_700_000_000_000;

pub struct FakeServer {
    pub password: Option<&'static str>,
    pub users: Users,
    pub slowlog: Slowlog,
    pub others: Vec<Connection>,
    pub slot_map: SlotMap,
    pub database_counts: Option<[Counts; DATABASES]>,
    rng: fastrand::Rng,
}

impl FakeServer {
    pub fn change_users(&mut self, command: NodeCommand, args: &[&[u8]]) -> Result<Option<usize>, String> {
        let change = match command {
            NodeCommand::SetUser => UserChange::set(args, &self.users)?,
            NodeCommand::DeleteUsers => UserChange::delete(args)?,
            NodeCommand::Configure => return Classes::from_request(args).map(|_| None),
            other => panic!("{other:?} needs a real node"),
        };
        let deleted;
        (self.users, deleted) = change.apply(&self.users, self.users.revision() + 1)?;
        Ok(deleted)
    }
}

impl ReadSurroundings for FakeServer {
    fn clock_us(&mut self) -> u64 {
        self.now_us()
    }

    fn listeners(&self, _: TopicKind, _: &[u8]) -> usize {
        0
    }

    fn receivers(&self, _: TopicKind, _: &[u8]) -> usize {
        0
    }
}

impl Surroundings for FakeServer {
    fn emit(&mut self, _: Event) {}
}

impl Server for FakeServer {
    fn now_us(&self) -> u64 {
        START_MS * 1000 + 7
    }

    fn random(&mut self) -> u64 {
        self.rng.u64(..)
    }

    fn other_connections(&self) -> Vec<&Connection> {
        self.others.iter().collect()
    }

    fn buffers(&self, _: u64) -> Buffers {
        Buffers::default()
    }

    fn interrupt(&mut self, id: u64, _: Interruption) {
        self.others.retain(|other| other.id != id);
    }

    fn knows_connection(&self, public_id: u64) -> bool {
        self.others.iter().any(|other| other.public_id() == public_id)
    }

    fn listen(&mut self, _: u64, _: TopicKind, _: Bytes, _: bool) {}

    fn topics(&self, _: TopicKind) -> Vec<Bytes> {
        Vec::new()
    }

    fn info(&self) -> Vec<(&'static str, &'static str, String)> {
        vec![("replication", "role", "voter".into()), ("raft", "term", "5".into())]
    }

    fn settings(&self) -> Vec<(&'static str, String)> {
        vec![("maxclients", "100".into())]
    }

    fn synced_replicas(&self) -> usize {
        1
    }

    fn database_counts(&self) -> Option<[Counts; DATABASES]> {
        self.database_counts
    }

    fn password(&self) -> Option<&str> {
        self.password
    }

    fn users(&self) -> &Users {
        &self.users
    }

    fn slowlog(&self) -> &Slowlog {
        &self.slowlog
    }

    fn slot_map(&self) -> SlotMap {
        self.slot_map.clone()
    }
}

pub struct Node {
    pub view: MemoryView,
    /// How the last data command ended.
    pub executed: Executed,

    pub connection: Connection,
    pub server: FakeServer,
}

impl Node {
    pub fn new() -> Self {
        let connection =
            |id| Connection::new(id, format!("127.0.0.1:{id}"), "127.0.0.1:6379".into(), START_MS);
        let node = |id: &str, port, up| SlotNode {
            id: id.into(),
            host: "h".into(),
            port,
            peer_port: port + 10,
            up,
            heard_ms: 7,
            epoch: port.into(),
        };
        let range =
            |slots, master, replicas: &[usize]| SlotRange { slots, master, replicas: replicas.into() };
        let slot_map = SlotMap {
            nodes: vec![node("a", 1, true), node("b", 2, true), node("c", 3, false), node("d", 4, true)],
            ranges: vec![range(0..=0, 0, &[]), range(1..=99, 1, &[0, 3]), range(100..=16383, 0, &[])],
            failed_slots: 0,
        };
        let others = vec![connection(2), connection(3)];
        let server = FakeServer {
            password: None,
            users: Users::initial().clone(),
            slowlog: Slowlog::default(),
            others,
            slot_map,
            database_counts: None,
            rng: fastrand::Rng::with_seed(2),
        };
        Self { view: MemoryView::new(START_MS), executed: Executed::Done, connection: connection(1), server }
    }

    pub fn encoded_reply(&mut self, args: &[&[u8]]) -> Vec<u8> {
        let (mut reply, db, protocol) = (Vec::new(), self.connection.db, self.connection.protocol);
        let out = &mut Writer::new(&mut reply, protocol);
        let context = &mut Context { connection: &mut self.connection, server: &mut self.server };
        context.connection.follow_users(context.server.users(), context.server.password());
        let admitted = commands::resolve(args)
            .and_then(|command| context.connection.admit(command, args).map(|()| command));
        match admitted.map(|command| (command, command.scope())) {
            Err(error) => out.error(&error.to_string()),
            Ok((command, Scope::Connection | Scope::Anywhere)) => {
                commands::execute_on_connection(command, args, context, out)
            }
            Ok((command, Scope::Keys | Scope::Keyspace)) => {
                self.view.user = self.connection.user.clone();
                self.executed = self.view.execute(command, args, db, out).unwrap();
            }
            Ok((_, Scope::Node(command))) => match self.server.change_users(command, args) {
                Ok(Some(deleted)) => out.integer(deleted as i64),
                Ok(None) => out.ok(),
                Err(text) => out.error(&text),
            },
        }
        reply
    }

    pub fn call(&mut self, args: &[&[u8]]) -> Value {
        let reply = self.encoded_reply(args);
        let (value, length) = resp::parse_reply(&reply).unwrap().expect("a whole reply");
        assert_eq!(length, reply.len(), "more than one reply");
        value
    }

    /// Runs an inline command, and gives its keyspace notifications as `event key`, separated by commas.
    pub fn notifications(&mut self, line: &str) -> String {
        self.view.interest.notified =
            Classes::from_request(&[b"", b"", Classes::SETTING.as_bytes(), b"A"]).unwrap();
        self.view.events.clear();
        self.run(line);
        let show = |event: &Event| match event {
            Event::Key { name, key, .. } => format!("{name} {}", key.escape_ascii()),
            other => format!("{other:?}"),
        };
        self.view.events.iter().map(show).collect::<Vec<_>>().join(", ")
    }

    /// Runs an inline command.
    pub fn run(&mut self, line: &str) -> Value {
        let frame = Framer::default().next(&mut BytesMut::from(&*format!("{line}\n"))).unwrap().unwrap();
        self.call(&resp::arguments(&frame).unwrap())
    }

    /// Each line is `request => reply`, or `sleep MILLISECONDS`. A reply that ends in `...` is a prefix.
    #[track_caller]
    pub fn check(&mut self, transcript: &str) {
        for line in transcript.lines().map(str::trim).filter(|line| !line.is_empty()) {
            if let Some(milliseconds) = line.strip_prefix("sleep ") {
                self.view.now_ms += milliseconds.parse::<u64>().unwrap();
                continue;
            }
            let (request, expected) = line.split_once(" => ").expect("a request and its reply");
            let actual = show(&self.run(request));
            if !expected.strip_suffix("...").is_some_and(|prefix| actual.starts_with(prefix)) {
                assert_eq!(actual, expected, "the reply to {request}");
            }
            self.view.assert_counts_are_exact();
        }
    }
}

#[track_caller]
pub fn check(transcript: &str) {
    Node::new().check(transcript);
}

/// Cuts the ring at random, and deals the pieces to groups in turn.
pub fn deal_ring(groups: usize, cuts: usize, seed: u64) -> Vec<Arcs> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut edges: Vec<u32> = (0..cuts).map(|_| rng.u32(1..1 << 16)).chain([0, 1 << 16]).collect();
    edges.sort_unstable();
    let pieces = edges.windows(2).map(|pair| pair[0] as Point..=(pair[1] - 1) as Point);
    (0..groups).map(|group| pieces.clone().skip(group).step_by(groups).collect()).collect()
}

pub fn show(value: &Value) -> String {
    let list = |values: &[Value]| values.iter().map(show).collect::<Vec<_>>().join(" ");
    match value {
        Value::Simple(text) => text.clone(),
        Value::Error(text) => format!("-{text}"),
        Value::Integer(number) => number.to_string(),
        Value::Bulk(bytes) => format!("'{}'", bytes.escape_ascii()),
        Value::Null => "nil".into(),
        Value::Array(values) => format!("[{}]", list(values)),
        Value::Map(pairs) => {
            let pairs = pairs.iter().map(|(key, value)| format!("{}: {}", show(key), show(value)));
            format!("{{{}}}", pairs.collect::<Vec<_>>().join(", "))
        }
        other => format!("{other:?}"),
    }
}
