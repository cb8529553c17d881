//! Creating, finding, growing and deleting volumes.

use nvme::{DISCOVERY_NQN, log_page};

use super::*;

#[test]
fn a_volume_is_listed_without_its_secret_and_discovered_at_every_node() -> Result<()> {
    let mut cluster = three_targets().start()?;
    let said = cluster.cli(&["volume", "create", "pg", "10GB"])?.success()?;
    let volume = cluster.volume("pg")?;
    let secret = volume.secret.clone().expect("a secret is the default");
    assert_eq!(volume.bytes, 10_000_003_072);
    assert_eq!(
        said.lines().filter(|line| line.contains("nvme connect") && line.contains(&secret)).count(),
        3
    );

    let listed = cluster.nodes[2].cli(&["volume", "list", "--json"])?.success()?;
    let first = &serde_json::from_str::<serde_json::Value>(&listed)?[0];
    assert_eq!(
        (&first["name"], &first["bytes"], &first["nqn"]),
        (&"pg".into(), &volume.bytes.into(), &volume.nqn.as_str().into())
    );
    let status = cluster.cli(&["status", "--json"])?.success()?;
    for text in cluster.nodes.iter().map(Node::log).chain([listed, status]) {
        assert!(!text.contains(&secret[10..30]) && !text.contains("Secret(["), "{text}");
    }

    let mut discovery = Host::new("a", DISCOVERY_NQN, None).attach(cluster.nodes[1].ports.nvme())?;
    let log = discovery.read_log(log_page::DISCOVERY, 0, 4096)?;
    assert_eq!(log[8], 3);
    for node in &cluster.nodes {
        let port = node.ports.nvme().port().to_string();
        let names = |entry: &[u8]| {
            entry[32..].starts_with(port.as_bytes()) && entry[256..].starts_with(volume.nqn.as_bytes())
        };
        assert!(log.chunks(1024).any(names));
    }
    assert_eq!(discovery.read_log(log_page::DISCOVERY, 2044, 1028)?, log[2044..3072]);
    discovery.request_event()?;
    cluster.create_volume("other", "1MiB")?;
    assert_eq!(discovery.await_event()?, log_page::DISCOVERY);

    let ids = cluster.nodes.iter().map(|node| Ok(volume.host("a").attach(node.ports.nvme())?.id));
    assert_eq!(ids.collect::<Result<std::collections::BTreeSet<_>>>()?.len(), 3);
    Ok(())
}

#[test]
fn a_volume_grows_while_attached_and_never_shrinks() -> Result<()> {
    let mut cluster = one_target()?;
    let mut disk = Disk::attach(&cluster.create_volume("disk", "1MiB")?.host("a"), &cluster.nodes[0])?;
    disk.controller.request_event()?;
    assert_eq!(disk.status_of(request::read(256..257))?, Status::BLOCK_OUT_OF_RANGE);
    cluster.cli(&["volume", "resize", "disk", "2MiB"])?.success()?;
    assert_eq!(disk.controller.await_event()?, log_page::CHANGED_NAMESPACES);
    assert_eq!(disk.controller.read_log(log_page::CHANGED_NAMESPACES, 0, 8)?[..], [1, 0, 0, 0, 0, 0, 0, 0]);
    assert_eq!(disk.controller.volume_blocks()?, 512);
    disk.write(511, &random_blocks(1, 1))?;
    assert_refused(&cluster.cli(&["volume", "resize", "disk", "1MiB"])?, &["can't shrink"]);
    disk.check(511, &random_blocks(1, 1))
}

#[test]
fn an_attached_volume_is_not_deleted_and_an_old_name_starts_empty() -> Result<()> {
    let mut cluster = three_targets().start()?;
    let old = cluster.create_volume("disk", "1MiB")?;
    let mut disk = Disk::attach(&old.host("a"), &cluster.nodes[2])?;
    disk.write(0, &random_blocks(1, 256))?;
    assert_refused(&cluster.cli(&["volume", "delete", "disk", "--yes"])?, &["attached through n3"]);
    drop(disk);
    wait_until_detached(&mut cluster, "disk")?;
    assert_refused(&cluster.cli(&["volume", "delete", "disk"])?, &["--yes"]);
    cluster.cli(&["volume", "delete", "disk", "--yes"])?.success()?;

    let new = cluster.create_volume("disk", "1MiB")?;
    assert!(old.host("a").attach(cluster.nodes[0].ports.nvme()).is_err());
    Disk::attach(&new.host("a"), &cluster.nodes[0])?.check(0, &zeros(256))
}

#[test]
fn bad_names_and_sizes_are_refused() -> Result<()> {
    let mut cluster = one_target()?;
    cluster.create_volume("taken", "1MiB")?;
    let long = "n".repeat(65);
    for (args, phrase) in [
        (&["create", "taken", "1MiB"][..], "exists already"),
        (&["create", "a b", "1MiB"], "name"),
        (&["create", "..", "1MiB"], "name"),
        (&["create", &long, "1MiB"], "name"),
        (&["create", "v", "0"], "size"),
        (&["create", "v", "2PiB"], "size"),
        (&["create", "v", "much"], "size"),
        (&["resize", "taken", "2PiB"], "size"),
        (&["resize", "missing", "1MiB"], "no volume"),
        (&["show", "missing"], "no volume"),
        (&["delete", "missing", "--yes"], "no volume"),
    ] {
        assert_refused(&cluster.cli(&[&["volume"], args].concat())?, &[phrase]);
    }
    Ok(())
}

#[test]
fn only_administrators_get_a_secret_or_change_a_volume() -> Result<()> {
    let mut cluster = one_target()?;
    cluster.create_volume("disk", "1MiB")?;
    assert_eq!(
        cluster.nodes[0].client()?.call(&["ACL", "SETUSER", "reader", "on", "nopass", "+@read", "~*"])?,
        ok()
    );
    let mut as_reader =
        |args: &[&str]| cluster.cli(&[&["volume", "--user", "reader", "--yes"], args].concat());
    assert!(as_reader(&["list"])?.success()?.contains("disk"));
    for args in
        [&["show", "disk"][..], &["create", "v", "1MiB"], &["resize", "disk", "2MiB"], &["delete", "disk"]]
    {
        assert_refused(&as_reader(args)?, &["@admin"]);
    }
    Ok(())
}
