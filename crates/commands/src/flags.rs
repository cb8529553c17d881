//! What the command table says of a command's nature. No bit is stored or sent, so they may be renumbered.

bitflags::bitflags! {
    /// A command's flags and ACL categories.
    #[derive(Clone, Copy, Debug)]
    pub(crate) struct Flags: u64 {
        const WRITE = 1 << 0;
        const READ = 1 << 1;
        /// May make the data larger.
        const GROWS = 1 << 2;
        const FAST = 1 << 3;
        const ADMIN = 1 << 4;
        const NO_SCRIPT = 1 << 5;
        const NO_AUTH = 1 << 6;
        /// Visits every key.
        const SLOW_WALK = 1 << 7;
        /// Needs the groups only for its keyspace section.
        const SECTIONS = 1 << 8;
        const DANGEROUS = 1 << 9;
        const KEYSPACE = 1 << 10;
        const STRING = 1 << 11;
        const CONNECTION = 1 << 12;
        /// Not in the ACL category of fast commands, but as predictable.
        const BOUNDED = 1 << 13;
        const TRANSACTION = 1 << 14;
        /// Its arguments may hold a password.
        const SECRET = 1 << 15;

        // Without one of these, a command reads or writes all its keys, as `READ` or `WRITE` says.
        /// Sees only whether its keys exist, their type or their size.
        const METADATA = 1 << 16;
        /// Reads its first key besides writing it.
        const FETCHES = 1 << 17;
        /// Only reads its first key.
        const COPIES = 1 << 18;
        /// Reads its key if it has the option `GET` or `IFEQ`.
        const MAY_FETCH = 1 << 19;
        /// Its arguments are packed rows, so it names no keys.
        const PACKED = 1 << 20;
        /// Reaches values without naming their keys, so its user needs full access to all keys.
        const ANY_KEY = 1 << 21;
        /// Only reads the keys after its first.
        const GATHERS = 1 << 22;
        /// Reads all its keys besides writing them.
        const FETCHES_ALL = 1 << 23;

        /// In the ACL category of fast commands, but its work grows with the data.
        const UNBOUNDED = 1 << 24;
        /// Like `UNBOUNDED`, but only when it is given its optional count.
        const MAY_COUNT = 1 << 25;
        /// Changes what the connection listens to.
        const LISTENS = 1 << 26;
        /// Its first argument is a channel.
        const PUBLISHES = 1 << 27;
        const NAMES_CHANNELS = 1 << 28;
        const NAMES_PATTERNS = 1 << 29;
        /// Runs on every node, and the replies are merged.
        const EVERY_NODE = 1 << 30;
        /// Its options are those of `SORT`, whose patterns make it like `ANY_KEY`.
        const MAY_LOOK_UP = 1 << 31;

        /// Not in the ACL category of writes, but it may write.
        const MAY_WRITE = 1 << 32;
        /// Deletes whole keys, and writes nothing else.
        const FREES = 1 << 33;

        // The ACL categories of types and features.
        const SET = 1 << 34;
        const SORTED_SET = 1 << 35;
        const LIST = 1 << 36;
        const HASH = 1 << 37;
        const BITMAP = 1 << 38;
        const HYPERLOGLOG = 1 << 39;
        const GEO = 1 << 40;
        const STREAM = 1 << 41;
        const PUBSUB = 1 << 42;
        const BLOCKING = 1 << 43;
        const SCRIPTING = 1 << 44;

        /// Treats each of its keys by itself, and replies with their values, a sum, or `OK`.
        const PER_KEY = 1 << 45;
    }
}
