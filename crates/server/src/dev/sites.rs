//! The far sites of a `dev` cluster.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::parse_label;

/// A handshake takes several round trips, and must end within 5 s.
const MAX_ROUND_TRIP: Duration = Duration::from_millis(500);

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FarSite {
    pub name: String,
    pub round_trip_ms: u64,
    pub observers: u8,
}

impl FarSite {
    pub fn site(&self) -> wan::Site {
        wan::Site::new(&self.name, Duration::from_millis(self.round_trip_ms))
    }
}

impl FromStr for FarSite {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, round_trip, observers) = match text.split(':').collect::<Vec<_>>()[..] {
            [name, round_trip] => (name, round_trip, "1"),
            [name, round_trip, observers] => (name, round_trip, observers),
            _ => return Err("expected a site such as qingdao:70ms or us:200ms:2".into()),
        };
        let round_trip = humantime::parse_duration(round_trip).ok().filter(|time| *time <= MAX_ROUND_TRIP);
        let round_trip = round_trip.ok_or(format!("expected a round trip from 0ms to {MAX_ROUND_TRIP:?}"))?;
        let observers =
            observers.parse().ok().filter(|&count| count > 0).ok_or("expected a number of observers")?;
        Ok(Self { name: parse_label(name)?, round_trip_ms: round_trip.as_millis() as u64, observers })
    }
}

impl fmt::Display for FarSite {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}ms:{}", self.name, self.round_trip_ms, self.observers)
    }
}
