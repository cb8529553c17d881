//! What the source says of itself in `INFO`.

use anyhow::{Result, bail, ensure};

#[derive(Default)]
pub struct Info(pub String);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Database {
    pub number: u64,
    pub keys: u64,
    /// Those without an expiry time.
    pub persistent_keys: u64,
}

impl Info {
    pub fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }

    fn says(&self, name: &str, value: &str) -> bool {
        self.field(name) == Some(value)
    }

    pub fn is_ringleader(&self) -> bool {
        self.says("server_name", "ringleader")
    }

    pub fn is_replica(&self) -> bool {
        self.says("role", "slave") || self.says("role", "replica")
    }

    pub fn is_cluster_node(&self) -> bool {
        self.says("cluster_enabled", "1")
    }

    /// Whether some hashes have fields that expire by themselves. Redis and Valkey name their count differently.
    pub fn has_expiring_fields(&self) -> bool {
        let counts = self.0.lines().filter(|line| line.starts_with("db")).flat_map(|line| line.split(','));
        let mut counts = counts.filter_map(|count| count.split_once('='));
        counts.any(|(name, count)| matches!(name, "subexpiry" | "keys_with_volatile_items") && count != "0")
    }

    /// Those that hold keys.
    pub fn databases(&self) -> Vec<Database> {
        let parse = |line: &str| {
            let (number, counts) = line.strip_prefix("db")?.split_once(':')?;
            let count = |name| counts.split(',').find_map(|count| count.strip_prefix(name)?.parse().ok());
            let keys: u64 = count("keys=")?;
            let persistent_keys = keys.saturating_sub(count("expires=").unwrap_or(keys));
            Some(Database { number: number.parse().ok()?, keys, persistent_keys })
        };
        self.0.lines().filter_map(parse).collect()
    }

    /// Fails if the source's keys are known to be partial or stale.
    pub fn check_current(&self) -> Result<()> {
        if self.says("redis_mode", "sentinel") || self.says("server_mode", "sentinel") {
            bail!("it is a Sentinel, which holds no keys: import from the primary that it names");
        }
        ensure!(!self.says("loading", "1") && !self.says("async_loading", "1"), "it is loading its data");
        if self.is_replica() {
            const ADVICE: &str = "import from the primary, or wait for the link";
            ensure!(
                !self.says("master_sync_in_progress", "1"),
                "it is a replica that is still syncing: {ADVICE}"
            );
            ensure!(
                self.says("master_link_status", "up"),
                "it is a replica whose link to its primary is down: {ADVICE}"
            );
        }
        let failover = self.field("master_failover_state");
        ensure!(failover.is_none_or(|state| state == "no-failover"), "it is failing over");
        ensure!(self.0.lines().any(|line| line == "# Keyspace"), "it is not ready to list its keys");
        Ok(())
    }

    /// Fails unless this is the same process with the same history of writes as `earlier`.
    pub fn check_continues(&self, earlier: &Self) -> Result<()> {
        let has_changed = |name| self.field(name) != earlier.field(name);
        ensure!(!has_changed("run_id"), "it has restarted, or another server has its address");
        // A primary changes its own id when a first replica comes, but has a former id only after a promotion.
        let has_former_id =
            self.field("master_replid2").is_some_and(|id| id.bytes().any(|digit| digit != b'0'));
        let has_failed_over = ["role", "master_host", "master_port"].into_iter().any(has_changed)
            || (has_former_id && has_changed("master_replid2"))
            || (self.is_replica() && has_changed("master_replid"));
        ensure!(!has_failed_over, "it has failed over, or has synced anew");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_first_replica_is_no_failover_but_a_new_history_is() {
        let info = |role: &str, ids: [u8; 2]| {
            Info(format!("role:{role}\r\nmaster_replid:{}\r\nmaster_replid2:{}\r\n", ids[0], ids[1]))
        };
        assert!(info("master", [3, 0]).check_continues(&info("master", [1, 2])).is_ok());
        assert!(info("master", [3, 1]).check_continues(&info("master", [1, 0])).is_err());
        assert!(info("slave", [3, 0]).check_continues(&info("slave", [1, 0])).is_err());
        assert!(info("slave", [1, 0]).check_continues(&info("master", [1, 0])).is_err());
    }
}
