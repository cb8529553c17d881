//! `ringleader recover`.

use std::path::Path;

use anyhow::Result;
use serde_json::json;
use testbed::{Output, Value};

use super::*;

fn recover(dir: &Path, arguments: &str) -> Result<Output> {
    testbed::run(testbed::command(BINARY).args(["recover", "--dir"]).arg(dir).args(words(arguments)))
}

#[test]
fn one_survivor_of_three_goes_on_and_is_joined_by_empty_nodes() -> Result<()> {
    let mut cluster = three_nodes().groups(2).start()?;
    write_keys(&cluster.nodes[0], 1..=100)?;
    // Now the survivor has every write.
    verify(&mut cluster)?;
    let (dir, missing) = (cluster.nodes[0].dir.clone(), cluster.dir().join("missing"));
    assert_refused(&recover(&dir, "--lost n2,n3 --yes")?, &["in use"]);
    cluster.kill_all();
    assert_refused(&recover(&missing, "--lost n2,n3 --yes")?, &["not a node's directory"]);
    assert!(!missing.exists());
    assert_refused(&recover(&dir, "--lost n2,n9 --yes")?, &["no node named"]);
    assert_refused(&recover(&dir, "--lost n1,n2 --yes")?, &["is this one"]);
    assert_refused(&recover(&dir, "--lost n2 --yes")?, &["keeps a majority"]);
    assert_refused(&recover(&dir, "--lost n2,n3")?, &["Group 2 may lose acknowledged writes", "pass --yes"]);

    assert!(recover(&dir, "--lost n2,n3 --yes")?.success()?.contains("Recovered n1"));
    assert_refused(&recover(&dir, "--lost n2,n3 --yes")?, &["already recovered"]);
    cluster.nodes[0].start()?;
    check_keys(&cluster.nodes[0], 1..=100)?;
    write_keys(&cluster.nodes[0], 101..=110)?;

    cluster.nodes[1].start()?;
    cluster.nodes[..2].iter().try_for_each(|node| wait_for_log(node, "it belongs to another cluster"))?;
    assert!(!status_of(&cluster.nodes[0])?.nodes[1].up);
    cluster.nodes[0].restart()?;
    check_keys(&cluster.nodes[0], 1..=110)?;

    cluster.nodes[1..].iter_mut().try_for_each(Node::wipe)?;
    cluster.start_all()?;
    settled_so_that(&cluster.nodes[1], |status| {
        status.groups.iter().chain(&status.control).all(|group| group.voters == ["n1", "n2", "n3"])
    })?;
    verify(&mut cluster)?;
    cluster.nodes[0].kill();
    check_keys(&cluster.nodes[2], 1..=110)
}

#[test]
fn two_survivors_of_five_keep_one_group_and_start_the_other_empty() -> Result<()> {
    let mut cluster = three_nodes().nodes(5).groups(2).start()?;
    operate(&cluster.nodes[0], "group set-voters 1 n1,n3,n4")?;
    operate(&cluster.nodes[0], "group set-voters 2 n3,n4,n5")?;
    write_keys(&cluster.nodes[0], 1..=100)?;
    verify(&mut cluster)?;
    let before = settled(&cluster.nodes[0])?;
    settled_so_that(&cluster.nodes[1], |status| status.version >= before.version)?;
    cluster.kill_all();

    for (node, other) in cluster.nodes.iter().zip(["n2", "n1"]) {
        let output = recover(&node.dir, "--lost n3,n4,n5 --yes --json")?;
        assert!(output.stderr.contains("Group 2 loses all its keys"), "{output:?}");
        let result: serde_json::Value = serde_json::from_str(&output.success()?)?;
        assert_eq!(result, json!({"survivors": [other], "rolled_back": [1], "emptied": [2]}));
    }
    cluster.nodes[..2].iter_mut().try_for_each(Node::start)?;
    let mut client = cluster.nodes[1].client()?;
    for key in (1..=100).map(|key| key.to_string()) {
        let is_kept = owner(&before, ring::point_of(key.as_bytes())) == 1;
        assert_eq!(client.get(&key)?, is_kept.then(|| format!("value {key}")));
    }
    write_keys(&cluster.nodes[1], 1..=100)?;

    cluster.nodes[2..].iter_mut().try_for_each(Node::wipe)?;
    cluster.start_all()?;
    settled_so_that(&cluster.nodes[4], |status| {
        status.nodes.len() == 5 && status.groups.iter().all(|group| group.voters.len() == 3)
    })?;
    check_keys(&cluster.nodes[4], 1..=100)?;
    verify(&mut cluster)
}

#[test]
fn a_group_that_is_rolled_back_to_before_a_move_revives_nothing() -> Result<()> {
    let mut cluster = three_nodes().start()?;
    write_keys(&cluster.nodes[0], 1..=100)?;
    (0..3).try_for_each(|_| join(&mut cluster, "voter"))?;
    verify(&mut cluster)?;
    cluster.nodes[2].kill();
    operate(&cluster.nodes[0], "group add --nodes n4,n5,n6")?;
    cluster.kill_all();

    for node in &mut cluster.nodes[2..] {
        recover(&node.dir, "--lost n1,n2 --yes")?.success()?;
    }
    cluster.nodes[2].start()?;
    let waiting = status_of(&cluster.nodes[2])?;
    assert!(waiting.warnings.iter().any(|warning| warning.contains("waits for n4, n5")), "{waiting:?}");
    cluster.nodes[..2].iter_mut().try_for_each(Node::wipe)?;
    cluster.start_all()?;
    settled(&cluster.nodes[2])?;

    let (node, backup) = (&cluster.nodes[2], cluster.dir().join("backup"));
    let mut client = node.client()?;
    check_keys(node, 1..=100)?;
    assert_eq!(client.call(&["DBSIZE"])?, Value::Integer(100));
    assert_eq!(client.call(&["KEYS", "*"])?.as_elements().map(<[_]>::len), Some(100));
    operate(node, &format!("backup {}", backup.display()))?;
    for key in 1..=100 {
        assert_eq!(client.call(&["DEL", &key.to_string()])?, Value::Integer(1));
    }
    operate(node, "group remove 2")?;
    assert_eq!(client.call(&["KEYS", "*"])?, Value::Array(Vec::new()));
    assert_eq!(client.call(&["DBSIZE"])?, Value::Integer(0));
    verify(&mut cluster)
}
