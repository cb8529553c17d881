//! Makes sure, before and during a copy, that the source gives all of its data as it is now.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::info::{Database, Info};
use super::source::{Name, Source};
use crate::render::escaped;

/// An idle primary sends its replicas a ping every 10 s, unless it is told otherwise.
const PING_TIMEOUT: Duration = Duration::from_secs(15);
const PING_POLL: Duration = Duration::from_millis(50);
const ALL_SLOTS: &str = "0-16383";

/// The commands that the copy sends for each type. `*` stands for the key.
const READS: [(&str, &str); 10] = [
    ("string", "GET *"),
    ("hash", "HSCAN * 0"),
    ("list", "LRANGE * 0 0"),
    ("set", "SSCAN * 0"),
    ("zset", "ZSCAN * 0"),
    ("stream", "XRANGE * - +"),
    ("stream", "XINFO STREAM *"),
    ("stream", "XINFO GROUPS *"),
    ("stream", "XINFO CONSUMERS * group"),
    ("stream", "XPENDING * group"),
];

/// The source as it was before the copy.
pub struct Baseline {
    pub info: Info,
    /// Those of a node of a Redis Cluster.
    slots: Option<String>,
    /// The databases whose counts have been the same in every `INFO` so far.
    unchanged: Vec<Database>,
}

impl Baseline {
    pub fn take(source: &mut Source, accepts_one_shard: bool) -> Result<Self> {
        let info = source.info()?;
        info.check_current()?;
        let slots = own_slots(source, &info)?;
        if info.is_cluster_node() {
            ensure!(!info.is_replica(), "it is a replica in a Redis Cluster: import from the primaries");
            ensure!(
                accepts_one_shard || slots.as_deref() == Some(ALL_SLOTS),
                "it is one shard of a Redis Cluster, and holds only a part of the keys: import each primary with \
                 --one-shard"
            );
        }
        let mut baseline = Self { unchanged: info.databases(), info, slots };
        if baseline.info.is_replica() {
            let latest = baseline.await_primary(source)?;
            (baseline.unchanged, baseline.info) = (latest.databases(), latest);
        }
        check_access(source, &baseline.info.databases())?;
        Ok(baseline)
    }

    /// A link counts as up for a minute after the primary has hung, and for ever behind another replica that has
    /// lost its own. Only what the primary itself sends moves the offset.
    fn await_primary(&mut self, source: &mut Source) -> Result<Info> {
        const OFFSET: &str = "slave_repl_offset";
        let deadline = Instant::now() + PING_TIMEOUT;
        while Instant::now() < deadline {
            let info = self.observe(source)?;
            if info.field(OFFSET) != self.info.field(OFFSET) {
                return Ok(info);
            }
            std::thread::sleep(PING_POLL);
        }
        bail!(
            "it is a replica that has heard nothing from its primary for {PING_TIMEOUT:?}: import from the primary"
        )
    }

    /// Call after each page.
    pub fn check(&mut self, source: &mut Source) -> Result<()> {
        self.observe(source).map(drop).with_context(|| format!("cannot go on reading {}", source.address))
    }

    fn observe(&mut self, source: &mut Source) -> Result<Info> {
        let info = source.info()?;
        info.check_current()?;
        info.check_continues(&self.info)?;
        ensure!(own_slots(source, &info)? == self.slots, "its slots have changed");
        let databases = info.databases();
        self.unchanged.retain(|database| databases.contains(database));
        Ok(info)
    }

    /// A proxy or a rule of access may leave keys out of a scan without a word.
    pub fn check_listed(&self, database: Database, listed_keys: u64) -> Result<()> {
        let Database { number, persistent_keys, .. } = database;
        ensure!(
            listed_keys >= persistent_keys || !self.unchanged.contains(&database),
            "the source counts {persistent_keys} keys without an expiry time in database {number}, but listed only \
             {listed_keys}: it hides some from this user"
        );
        Ok(())
    }
}

/// `None` outside a Redis Cluster, and for a user who may not ask.
fn own_slots(source: &mut Source, info: &Info) -> Result<Option<String>> {
    const FIELDS_BEFORE_SLOTS: usize = 8;
    if !info.is_cluster_node() {
        return Ok(None);
    }
    let nodes = source.cluster_nodes()?.unwrap_or_default();
    let is_own = |line: &&str| line.split(' ').nth(2).is_some_and(|flags| flags.contains("myself"));
    let Some(own) = nodes.lines().find(is_own) else { return Ok(None) };
    let slots = own.split(' ').skip(FIELDS_BEFORE_SLOTS).collect::<Vec<_>>().join(" ");
    ensure!(!slots.contains('['), "it is moving slots to or from another shard: wait for that to end");
    Ok(Some(slots))
}

/// A user with rules on keys or commands may still be able to read all that there is, so then each key is tried.
fn check_access(source: &mut Source, databases: &[Database]) -> Result<()> {
    let absent_key = format!("{:016x}", getrandom::u64()?);
    for database in databases {
        let mut check = || {
            source.select(database.number)?;
            let (mut is_restricted, mut denied_types) = (false, BTreeMap::new());
            for (kind, read) in READS {
                let Some(denial) = source.denial(&read.replace('*', &absent_key))? else { continue };
                is_restricted = true;
                if !denial.is_about_key {
                    denied_types.insert(kind, denial.text);
                }
            }
            let mut cursor = 0;
            loop {
                let (next, names) = source.scan(cursor)?;
                check_page(source, &names, &denied_types)?;
                cursor = next;
                if cursor == 0 || !is_restricted {
                    return anyhow::Ok(());
                }
            }
        };
        check().with_context(|| format!("database {} cannot be read whole", database.number))?;
    }
    Ok(())
}

fn check_page(source: &mut Source, names: &[Name], denied_types: &BTreeMap<&str, String>) -> Result<()> {
    if let Some(denial) = source.types(names)?.iter().find_map(|kind| denied_types.get(&kind[..])) {
        bail!("{}", escaped(denial));
    }
    source.check_readable(names)
}
