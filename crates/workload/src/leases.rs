//! Keys that are renewed long before they are due. No wrong clock may end one, or change how long it lasts.

use std::rc::Rc;

use resp::Value;

use super::client::{Client, Shared};
use crate::Weather;

pub(super) const DATABASE: usize = 14;
const KEYS: usize = 12;
/// Longer than a run, and shorter than the error of a wrong clock.
const TTL_SECONDS: i64 = 1_800;
/// Clocks also take small steps, which add up.
const SLACK_SECONDS: i64 = 120;

pub(super) struct Leases {
    shared: Rc<Shared>,
    started_ms: u64,
}

fn renewal(index: usize) -> String {
    format!("SET lease{index} held EX {TTL_SECONDS}")
}

impl Leases {
    pub async fn take(shared: Rc<Shared>) -> Self {
        let (started_ms, mut client) = (shared.world.now_ms(), Client::new(shared.clone()));
        client.database = DATABASE;
        for index in 0..KEYS {
            client.insist(&renewal(index)).await;
        }
        Self { shared, started_ms }
    }

    pub async fn keep_renewing(self: Rc<Self>, mut client: Client) {
        client.database = DATABASE;
        while client.rest(100).await {
            let index = client.rng.usize(..KEYS);
            self.check_one(index, &mut client).await;
            client.call(&renewal(index)).await;
        }
    }

    pub async fn check(&self, mut client: Client) {
        client.database = DATABASE;
        for index in 0..KEYS {
            self.check_one(index, &mut client).await;
        }
    }

    async fn check_one(&self, index: usize, client: &mut Client) {
        let reply = client.insist(&format!("TTL lease{index}")).await;
        let now_ms = self.shared.world.now_ms();
        let least = TTL_SECONDS - SLACK_SECONDS - (now_ms - self.started_ms).cast_signed() / 1000;
        // Two voters that start alone can't tell whose clock is wrong, and let keys go late.
        let most =
            if self.shared.weather == Weather::Gentle { TTL_SECONDS + SLACK_SECONDS } else { i64::MAX };
        let is_right = matches!(reply, Value::Integer(ttl) if (least..=most).contains(&ttl));
        assert!(is_right, "at {now_ms} ms: the TTL of lease{index} is {reply:?}");
    }
}
