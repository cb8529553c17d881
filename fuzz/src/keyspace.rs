//! Commands over rows in memory, and what must hold for a key however it got there.

use std::sync::LazyLock;

use commands::{MemoryView, Scope};
use resp::{Protocol, Value, Writer};
use storage::StorageError;

const NOW_MS: u64 = 1_700_000_000_000;
/// A command may take as long as it likes if it pauses. This cuts such commands short.
const MAX_PAUSES: usize = 100;
/// For the strings and replies that so many pauses allow.
pub const HEAP_BYTES: usize = 64 << 20;
/// Lua code may ask for as much memory as its own limit allows.
pub const SCRIPT_HEAP_BYTES: usize = 1 << 30;

const MAX_REPLY_DEPTH: usize = 64;
const MALFORMED_ROWS: &str = "ERR the key's rows are malformed";

/// By type, commands that read and then change the key `K`. The first counts its elements, and the second lists them.
const USES: [(&str, &str); 6] = [
    (
        "string",
        "STRLEN K, GET K, GETRANGE K 1 -2, BITCOUNT K, BITPOS K 0, BITPOS K 1, PFCOUNT K, PFADD K a, INCR K, \
         INCRBYFLOAT K 1.5, BITFIELD K INCRBY i9 77 3, APPEND K tail, SETRANGE K 5000 far, SETBIT K 9 1",
    ),
    (
        "list",
        "LLEN K, LRANGE K 0 -1, LINDEX K 2, LPOS K m1, SORT K ALPHA, LPUSH K x, RPUSH K x, LSET K 1 y, \
         LINSERT K AFTER y z, LREM K -2 m1, LMOVE K K LEFT RIGHT, LTRIM K 1 -2, RPOP K 100",
    ),
    (
        "set",
        "SCARD K, SMEMBERS K, SSCAN K 0, SISMEMBER K m1, SRANDMEMBER K -3, SINTER K K, SADD K x m1, SREM K m2, \
         SUNIONSTORE K K K, SPOP K 100",
    ),
    (
        "zset",
        "ZCARD K, ZRANGE K 0 -1, ZSCAN K 0, ZRANK K m1, ZRANGEBYSCORE K (0 inf WITHSCORES, ZLEXCOUNT K [a (n, \
         GEOPOS K m1, GEOSEARCH K FROMMEMBER m1 BYRADIUS 99 km, ZADD K 7 m1 8 x, ZINCRBY K 1 m2, ZREM K m3, \
         ZPOPMAX K 2, ZREMRANGEBYRANK K 1 -2",
    ),
    (
        "hash",
        "HLEN K, HKEYS K, HGETALL K, HSCAN K 0, HGET K m1, HRANDFIELD K 3 WITHVALUES, HINCRBY K m1 1, \
         HSET K x y m2 z, HDEL K m1 m2 m3",
    ),
    (
        "stream",
        "XLEN K, XRANGE K - +, XREVRANGE K + 2 COUNT 2, XINFO STREAM K FULL, XINFO STREAM K, XINFO GROUPS K, \
         XINFO CONSUMERS K g, XPENDING K g, XPENDING K g - + 9, XREADGROUP GROUP g c STREAMS K 0, XADD K * f v, \
         XREADGROUP GROUP g d COUNT 3 STREAMS K >, XCLAIM K g d 0 1-1 2-1, XAUTOCLAIM K g e 0 0, XACK K g 1-1, \
         XDEL K 2-1, XTRIM K MAXLEN ~ 1, XTRIM K MINID 3, XGROUP DELCONSUMER K g c, XGROUP DESTROY K g",
    ),
];
const USES_OF_ANY_TYPE: &str =
    "DUMP K, OBJECT ENCODING K, MEMORY USAGE K, COPY K copy, RENAME copy renamed, PERSIST K, DEL K renamed";

/// Each list of commands makes the key `key`. Together they give every type in one row, and in several.
pub static SAMPLES: LazyLock<Vec<Vec<String>>> = LazyLock::new(|| {
    let mut scripts = [
        "SET key hello PX 100000",
        "SET key -70000",
        "SETRANGE key 20000 far, SETBIT key 3 1",
        "PFADD key a b c",
        "GEOADD key 13.4 52.5 m1 13.0 52.4 m2",
    ]
    .map(String::from)
    .to_vec();
    for (count, long) in [(3, "short".to_owned()), (140, "long".repeat(150))] {
        let each = |element: fn(usize) -> String| (1..=count).map(element).collect::<String>();
        scripts.extend([
            format!("RPUSH key {long}{}", each(|n| format!(" m{n} {n}000 padding"))),
            format!("SADD key {long}{}", each(|n| format!(" m{n} {n}"))),
            format!("ZADD key -inf {long}{}", each(|n| format!(" {}.5 m{n}", n / 2))),
            format!("HSET key {long} {long}{}", each(|n| format!(" m{n} {n}"))),
            format!(
                "{}XADD key 999-1 {long} v, XGROUP CREATE key g 0, XGROUP CREATE key idle $, \
                 XREADGROUP GROUP g c COUNT 2 STREAMS key >, XGROUP CREATECONSUMER key g lazy, XDEL key 1-1",
                each(|n| format!("XADD key {n}-1 f {n}, "))
            ),
        ]);
    }
    scripts.iter().map(|script| script.split(", ").map(String::from).collect()).collect()
});

/// Where a method gives `None`, a command was cut short, and the rows mean nothing any more.
pub struct Keyspace {
    pub view: MemoryView,
    pub db: u8,
    /// Only `RL.LOAD` takes rows that no command would have written.
    pub may_be_malformed: bool,
}

impl Keyspace {
    pub fn new() -> Self {
        let mut view = MemoryView::new(NOW_MS);
        view.max_pauses = MAX_PAUSES;
        Self { view, db: 0, may_be_malformed: false }
    }

    pub fn after(commands: &[impl AsRef<str>]) -> Self {
        let mut keyspace = Self::new();
        for command in commands {
            let reply = keyspace.call_on(b"", command.as_ref()).unwrap();
            assert!(!matches!(reply, Value::Error(_)), "{reply:?}");
        }
        keyspace
    }

    /// Holds a script, and a library with the function `f`.
    pub fn with_code() -> Self {
        let mut code = Keyspace::after(&["SCRIPT LOAD return(1)"]);
        let library = b"#!lua name=library\nredis.register_function('f', function() return 1 end)";
        assert_eq!(code.call(&[b"FUNCTION", b"LOAD", library]), Some(Value::Bulk("library".into())));
        code
    }

    /// Commands that need a connection or a node get an error reply.
    pub fn call(&mut self, args: &[&[u8]]) -> Option<Value> {
        let command = match commands::resolve(args) {
            Ok(command) if matches!(command.scope(), Scope::Keys | Scope::Keyspace | Scope::Anywhere) => {
                command
            }
            other => {
                return Some(Value::Error(other.err().map(|error| error.to_string()).unwrap_or_default()));
            }
        };
        let mut bytes = Vec::new();
        self.view.pauses = 0;
        match self.view.execute(command, args, self.db, &mut Writer::new(&mut bytes, Protocol::Resp2)) {
            Ok(_) => {}
            Err(StorageError::Interrupted(_)) => return None,
            Err(failure) => panic!("a command would stop the node: {failure}"),
        }
        let (reply, length) = match resp::parse_reply(&bytes) {
            // A script may nest arrays deeper than this parser follows.
            Err(_) if bytes.iter().filter(|&&byte| byte == b'*').count() >= MAX_REPLY_DEPTH => return None,
            parsed => parsed.expect("a well-formed reply").expect("a whole reply"),
        };
        assert_eq!(length, bytes.len(), "more than one reply");
        let is_malformed = matches!(&reply, Value::Error(text) if text.starts_with(MALFORMED_ROWS));
        assert!(self.may_be_malformed || !is_malformed, "{} met malformed rows", args[0].escape_ascii());
        Some(reply)
    }

    /// `K` in `command` stands for `key`.
    pub fn call_on(&mut self, key: &[u8], command: &str) -> Option<Value> {
        let args = command.split(' ').map(|word| if word == "K" { key } else { word.as_bytes() });
        self.call(&args.collect::<Vec<_>>())
    }

    /// The first few, which keeps a run short.
    pub fn some_keys(&mut self) -> Option<Vec<Vec<u8>>> {
        let keys = self.call(&[b"KEYS", b"*"])?;
        Some(keys.as_elements().unwrap().iter().take(3).map(|key| key.as_bytes().unwrap().to_vec()).collect())
    }

    /// What `DUMP` gives can be restored, and is then dumped alike.
    pub fn check_dump(&mut self, key: &[u8]) -> Option<()> {
        let (payload, mut other) = (self.call_on(key, "DUMP K")?, Self::new());
        let reply = other.call(&[b"RESTORE", key, b"0", payload.as_bytes().expect("a payload")])?;
        assert_eq!(reply, Value::Simple("OK".into()));
        assert_eq!(other.call_on(key, "DUMP K")?, payload);
        Some(())
    }

    /// Reads and changes the key in every way that its type has, and deletes it.
    pub fn use_up(&mut self, key: &[u8]) -> Option<()> {
        let kind = self.call_on(key, "TYPE K")?;
        let uses = USES.iter().filter(|(name, _)| kind.as_bytes() == Some(name.as_bytes()));
        let all = uses.flat_map(|(_, uses)| uses.split(", ")).chain(USES_OF_ANY_TYPE.split(", "));
        let replies: Vec<_> = all.map(|command| self.call_on(key, command)).collect::<Option<_>>()?;
        if let ([count, listed, ..], false) = (&replies[..], self.may_be_malformed) {
            let listed = listed.as_elements().map(<[_]>::len).or(listed.as_bytes().map(<[_]>::len));
            assert_eq!(count.as_integer(), listed.map(|length| length as i64));
        }
        self.view.assert_counts_are_exact();
        Some(())
    }
}
