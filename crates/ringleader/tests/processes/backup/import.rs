//! `import`, with another Ringleader cluster in the place of Redis.

use super::valve::Valve;
use super::*;

fn url_of(node: &Node, login: &str) -> String {
    format!("redis://{login}{}", node.ports.client())
}

#[test]
fn import_copies_every_database_and_expiry_time() -> Result<()> {
    let (source, mut copy) = (one_node().start()?, three_nodes().groups(3).start()?);
    write_assorted_keys(&source.nodes[0])?;
    let url = url_of(&source.nodes[0], "");
    let report: serde_json::Value = serde_json::from_str(&copy.cli(&["import", &url, "--json"])?.success()?)?;
    assert_eq!(report["keys"], 5015);
    assert_same_data(&source.nodes[0], &copy.nodes[0])?;

    source.nodes[0].client()?.run(&["SET", "expiring", "no longer"])?;
    assert_refused(&copy.cli(&["import", &url])?, &["holds 5015 keys", "--yes"]);
    copy.cli(&["import", &url, "--yes"])?.success()?;
    assert_same_data(&source.nodes[0], &copy.nodes[0])
}

#[test]
fn a_killed_import_can_be_run_again() -> Result<()> {
    let (source, mut copy) = (one_node().start()?, one_node().start()?);
    write_many_keys(&source.nodes[0], 8000, 1000)?;
    let import = ["import", &url_of(&source.nodes[0], "")];
    drop(Valve::before(&copy.nodes[0], 4 << 20)?.hold(&import, &copy.dir().join("import.log"))?);
    wait_until("some keys", || Ok(key_count(&copy.nodes[0])? > 1))?;
    copy.cli(&import)?.success()?;
    assert_same_data(&source.nodes[0], &copy.nodes[0])
}

#[test]
fn keys_of_unknown_types_are_named_and_fail_the_import() -> Result<()> {
    let (source, mut copy) = (one_node().start()?, one_node().start()?);
    write_keys(&source.nodes[0], 1..=3)?;
    // It stands in for the type of a Redis module.
    const UNKNOWN_TAG: u8 = 31;
    let mut rows = Vec::new();
    commands::packed::push(&commands::rows::key_row(2, b"user:1"), &[UNKNOWN_TAG], &mut rows);
    assert_eq!(source.nodes[0].client()?.call(&[&b"RL.LOAD"[..], &rows])?, ok());
    let output = copy.cli(&["import", &url_of(&source.nodes[0], "")])?;
    assert_refused(&output, &["not copied", "1 with type unknown, such as \"user:1\" in database 2"]);
    check_keys(&copy.nodes[0], 1..=3)
}

#[test]
fn passwords_come_from_the_url_or_the_environment_and_are_never_shown() -> Result<()> {
    let source = one_node().env("RINGLEADER_PASSWORD", "s3cret/word").start()?;
    let mut copy = one_node().env("RINGLEADER_PASSWORD", PASSWORD).start()?;
    let mut client = source.nodes[0].client()?;
    client.run(&["AUTH", "s3cret/word"])?;
    client.set("key", "value")?;
    let url = |login| url_of(&source.nodes[0], login);
    assert_refused(&copy.cli(&["import", &url("")])?, &["RINGLEADER_SOURCE_PASSWORD"]);
    for bad in [url(":s3cret-not@"), url(":s3cret/word@"), url(":s3cret%2Fword@") + "/3"] {
        let output = copy.cli(&["import", &bad])?;
        assert_refused(&output, &[]);
        assert!(!output.stderr.contains("s3cret"), "{output:?}");
    }
    let by_url = copy.cli(&["import", &url(":s3cret%2Fword@")])?.success()?;
    set_env(&mut copy.nodes[0], "RINGLEADER_SOURCE_PASSWORD", "s3cret/word");
    let by_variable = copy.cli(&["import", &url(""), "--yes"])?.success()?;
    assert!(by_url.contains("Imported 1 key") && by_url == by_variable, "{by_url}{by_variable}");
    assert!(!copy.nodes[0].log().contains("s3cret"));
    back_up(&mut copy).map(drop)
}
