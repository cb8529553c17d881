//! Reads what a host says of its RDMA ports. `None` always means that it could not be read.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Of the entries in a port's table of addresses, this many are looked at.
const GIDS_READ: usize = 16;

pub struct Host<'a> {
    pub sysfs: &'a Path,
    /// Runs iproute2's `dcb` with these arguments, and returns what it prints.
    pub dcb: &'a dyn Fn(&[&str]) -> Option<String>,
}

#[derive(Default)]
pub struct Port {
    pub device: String,
    pub number: u8,
    /// Such as `ACTIVE`.
    pub state: Option<String>,
    pub rate: Option<String>,
    pub link_type: Option<LinkType>,
    pub interface: Option<String>,
    pub gid_types: BTreeSet<String>,
    pub mtu_bytes: Option<u32>,
    pub pfc_priorities: Option<Vec<u8>>,
    /// Pairs of a DSCP and its priority.
    pub dscp_rules: Option<Vec<(u8, u8)>>,
    /// The priorities on which the adapter both sends and obeys congestion notices.
    pub ecn_priorities: Option<Vec<u8>>,
    /// Sent and received, over all priorities.
    pub pause_frames: Option<(u64, u64)>,
    /// InfiniBand's standard ones, and the driver's own.
    pub counters: BTreeMap<String, u64>,
}

pub enum LinkType {
    InfiniBand,
    /// RoCE.
    Ethernet,
    Iwarp,
    Other(String),
}

impl LinkType {
    fn parse(link_layer: String) -> Self {
        match &link_layer[..] {
            "InfiniBand" => Self::InfiniBand,
            "Ethernet" => Self::Ethernet,
            _ => Self::Other(link_layer),
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::InfiniBand => "InfiniBand",
            Self::Ethernet => "Ethernet",
            Self::Iwarp => "iWARP",
            Self::Other(name) => name,
        }
    }
}

pub fn run_dcb(arguments: &[&str]) -> Option<String> {
    // It lives in sbin, which is not in every user's path.
    let path = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or("/usr/bin".into()));
    let output = Command::new("dcb").env("PATH", path).args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

impl Host<'_> {
    pub fn ports(&self) -> Vec<Port> {
        let devices = entries(&self.sysfs.join("class/infiniband"));
        let ports = devices.iter().flat_map(|(device, dir)| {
            let numbered = entries(&dir.join("ports")).into_iter();
            numbered.filter_map(move |(number, _)| Some(self.port(device, dir, number.parse().ok()?)))
        });
        ports.collect()
    }

    fn port(&self, device: &str, device_dir: &Path, number: u8) -> Port {
        let dir = device_dir.join(format!("ports/{number}"));
        let gid = |kind: &str, index: usize| read(&dir.join(format!("gid_attrs/{kind}/{index}")));
        let is_iwarp = read(&device_dir.join("node_type")).is_some_and(|kind| kind.ends_with("RNIC"));
        let counters = ["counters", "hw_counters"].into_iter().flat_map(|kind| entries(&dir.join(kind)));
        let mut port = Port {
            device: device.to_owned(),
            number,
            state: read(&dir.join("state")).and_then(|state| Some(state.split_once(": ")?.1.to_owned())),
            rate: read(&dir.join("rate")),
            link_type: if is_iwarp {
                Some(LinkType::Iwarp)
            } else {
                read(&dir.join("link_layer")).map(LinkType::parse)
            },
            // The first address is that of the physical interface, and not of a VLAN on it.
            interface: gid("ndevs", 0),
            gid_types: (0..GIDS_READ).filter_map(|index| gid("types", index)).collect(),
            mtu_bytes: verbs::active_mtu_bytes(device, number).ok(),
            counters: counters.filter_map(|(name, file)| Some((name, read(&file)?.parse().ok()?))).collect(),
            ..Port::default()
        };
        if let Some(interface) = port.interface.clone() {
            self.read_ethernet(&interface, &mut port);
        }
        port
    }

    fn read_ethernet(&self, interface: &str, port: &mut Port) {
        let pfc = (self.dcb)(&["-s", "pfc", "show", "dev", interface]).unwrap_or_default();
        let is_on = |(priority, state): (u8, String)| (state == "on").then_some(priority);
        port.pfc_priorities =
            pairs(&pfc, "prio-pfc").map(|pairs| pairs.into_iter().filter_map(is_on).collect());
        let total = |name| Some(pairs::<u64>(&pfc, name)?.iter().map(|(_, count)| count).sum());
        port.pause_frames = total("requests").zip(total("indications"));
        let rules = (self.dcb)(&["-N", "app", "show", "dev", interface, "dscp-prio"]);
        port.dscp_rules = rules.map(|rules| pairs(&rules, "dscp-prio").unwrap_or_default());

        // Only NVIDIA's own driver package has these files.
        let ecn = self.sysfs.join("class/net").join(interface).join("ecn");
        let is_enabled =
            |role, priority| read(&ecn.join(format!("{role}/enable/{priority}"))).map(|on| on == "1");
        let states =
            (0..8).map(|n| Some((is_enabled("roce_np", n)? && is_enabled("roce_rp", n)?).then_some(n)));
        port.ecn_priorities = states.collect::<Option<Vec<_>>>().map(|on| on.into_iter().flatten().collect());
    }
}

/// Parses the line of `dcb` that looks like `name 0:a 1:b`.
fn pairs<T: std::str::FromStr>(text: &str, name: &str) -> Option<Vec<(u8, T)>> {
    let line = text.lines().find_map(|line| line.strip_prefix(name))?;
    let parse = |(key, value): (&str, &str)| Some((key.parse().ok()?, value.parse().ok()?));
    line.split_whitespace().map(|pair| parse(pair.split_once(':')?)).collect()
}

fn read(file: &Path) -> Option<String> {
    Some(fs::read_to_string(file).ok()?.trim().to_owned())
}

fn entries(dir: &Path) -> BTreeMap<String, PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path())).collect()
}
