//! The procedure for a majority that is lost for good, and the checks that follow it, as steps for scripts.

use std::collections::BTreeSet;

use protocol::{Request, Status, VolumeChange};
use resp::Value;

use crate::{Crash, MachineId, Sim};

const DATABASES: usize = 16;

impl Sim {
    pub fn crash_all(&self) {
        self.machines().into_iter().for_each(|id| self.world().crash(id, Crash::PowerLoss));
    }

    /// Stops every machine, and recovers the survivors. Returns those, still stopped.
    pub fn recover_survivors(&self, lost: &[MachineId]) -> Vec<MachineId> {
        self.crash_all();
        let survivors: Vec<_> = self.machines().into_iter().filter(|id| !lost.contains(id)).collect();
        survivors.iter().for_each(|&id| self.world().recover(id, lost));
        survivors
    }

    /// Goes on without `lost`, and waits until every group serves.
    pub async fn recover_from(&self, lost: &[MachineId]) -> Status {
        self.recover_survivors(lost).into_iter().for_each(|id| self.world().start(id));
        self.until_serving().await
    }

    /// Unlike [`Self::until_settled`], it does not wait for lost nodes to be replaced.
    pub async fn until_serving(&self) -> Status {
        self.eventually(async || {
            let status = self.status(self.any_running()).await?;
            let is_moving = status.work.iter().any(|work| work.percent.is_some());
            if status.is_serving() && !is_moving { Ok(status) } else { Err(format!("{status:?}")) }
        })
        .await
    }

    /// Starts empty nodes under the lost names.
    pub async fn replace_lost(&self, lost: &[MachineId]) -> Status {
        for &id in lost {
            self.world().wipe(id);
            self.world().start(id);
        }
        self.until_settled().await
    }

    /// Repeats a command through any running machine until it gets no error.
    pub async fn insist(&self, database: usize, command: &str) -> Value {
        self.eventually(async || {
            let mut client = self.connect(self.any_running());
            client.send(&[&format!("SELECT {database}"), command]);
            match (client.receive().await, client.receive().await) {
                (Some(Value::Simple(_)), Some(reply)) if !matches!(reply, Value::Error(_)) => Ok(reply),
                replies => Err(format!("{command:.100}: {replies:?}")),
            }
        })
        .await
    }

    /// The keys of a database, once `KEYS`, `SCAN` and `DBSIZE` agree. Keys that expire can delay that.
    pub async fn keys(&self, database: usize) -> BTreeSet<String> {
        self.eventually(async || {
            let listed = names(&self.insist(database, "KEYS *").await);
            let page = self.insist(database, "SCAN 0 COUNT 10000").await;
            let scanned = names(&page.as_elements().expect("a cursor and keys")[1]);
            let size = self.insist(database, "DBSIZE").await;
            match scanned == listed && size == Value::Integer(listed.len() as i64) {
                true => Ok(listed),
                false => Err(format!("database {database} has {size:?} keys: {listed:?}, {scanned:?}")),
            }
        })
        .await
    }

    /// Reads and deletes each key by its name, since a flush would also reach copies that should not be there.
    pub async fn delete_everything(&self) {
        for database in 0..DATABASES {
            let keys = Vec::from_iter(self.keys(database).await).join(" ");
            if !keys.is_empty() {
                self.insist(database, &format!("EVAL {DUMP_ALL} 0 {keys}")).await;
                self.insist(database, &format!("DEL {keys}")).await;
            }
        }
        self.insist(0, "SCRIPT FLUSH").await;
        self.eventually(async || {
            let delete = Request::ChangeVolumes(VolumeChange::Delete { name: "disk".into(), nqn: None });
            match self.request(self.any_running(), delete).await {
                Err(refusal) if refusal.to_string().contains("there is no volume") => Ok(()),
                answer => Err(format!("deleting the volume: {answer:?}")),
            }
        })
        .await;
    }

    /// Checks that no replica has a row that could ever return as a key, a block or a script. Restarts every machine.
    pub async fn check_nothing_is_stored(&self) {
        self.check_at_rest().await;
        for database in 0..DATABASES {
            assert_eq!(self.keys(database).await, BTreeSet::new(), "deleted keys are back");
        }
        self.crash_all();
        for id in self.machines() {
            let left = self.world().last_rows(id).into_iter().flatten().find(|(key, _)| key[0] != 0);
            assert_eq!(left.map(|(key, _)| key), None, "n{id} still has a row");
            self.world().start(id);
        }
        self.until_settled().await;
    }

    fn any_running(&self) -> MachineId {
        let running: Vec<_> = self.machines().into_iter().filter(|&id| self.world().is_running(id)).collect();
        self.rng().choice(running).expect("some machine runs")
    }
}

/// Connections split commands at spaces, and Lua also takes tabs.
const DUMP_ALL: &str = "for\t_,key\tin\tipairs(ARGV)do\tredis.call('DUMP',key)end";

fn names(keys: &Value) -> BTreeSet<String> {
    let name = |key: &Value| String::from_utf8_lossy(key.as_bytes().expect("a name")).into_owned();
    keys.as_elements().expect("a list of keys").iter().map(name).collect()
}
