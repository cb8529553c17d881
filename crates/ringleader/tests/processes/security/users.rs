//! ACL rules on the client port.

use anyhow::Result;
use testbed::{Value, retry};

use super::{call, log_in, run, text};
use crate::support::*;

#[test]
fn a_change_holds_on_every_node_once_it_is_answered() -> Result<()> {
    let cluster = three_nodes().groups(2).start()?;
    run(&mut cluster.nodes[0].client()?, "ACL SETUSER app on >pw +@all");
    let mut apps: Vec<_> =
        cluster.nodes.iter().map(|node| log_in(node, "app", "pw")).collect::<Result<_>>()?;
    for round in 0..12 {
        run(&mut cluster.nodes[round % 3].client()?, &format!("ACL SETUSER app resetkeys ~{round}:*"));
        for app in &mut apps {
            assert_error(&call(app, &format!("GET {}:k", round.wrapping_sub(1)))?, "NOPERM");
            run(app, &format!("SET {round}:k v"));
        }
    }
    assert_eq!(call(&mut apps[0], "ACL DELUSER app nobody")?, Value::Integer(1));
    for (app, node) in apps.iter_mut().zip(&cluster.nodes) {
        assert!(app.receive().unwrap_err().to_string().contains("closed"));
        assert_error(&call(&mut node.client()?, "AUTH app pw")?, "WRONGPASS");
    }
    Ok(())
}

#[test]
fn users_outlive_restarts_and_reach_nodes_that_were_away() -> Result<()> {
    let mut cluster =
        three_nodes().env("RINGLEADER_PASSWORD", PASSWORD).env("RINGLEADER_LOG", "trace").start()?;
    cluster.nodes[0].kill();
    let mut admin = log_in(&cluster.nodes[1], "default", PASSWORD)?;
    run(&mut admin, "ACL SETUSER app on >unguessable ~app:* +get +set");
    let listed = text(&mut admin, "ACL LIST")?;
    cluster.kill_all();
    cluster.add_node()?;
    cluster.start_all()?;
    for node in &cluster.nodes {
        let mut app = retry("the user", || log_in(node, "app", "unguessable"))?;
        retry("a leader", || app.set("app:k", "v"))?;
        assert_error(&call(&mut app, "DEL app:k")?, "NOPERM");
        assert_eq!(text(&mut log_in(node, "default", PASSWORD)?, "ACL LIST")?, listed);
    }
    cluster.kill_all();
    // The logs are among these files.
    for path in files(cluster.dir())? {
        let bytes = std::fs::read(&path)?;
        let content = String::from_utf8_lossy(&bytes);
        assert!(!content.contains("unguessable") && !content.contains(PASSWORD), "{}", path.display());
    }
    Ok(())
}

#[test]
fn pipelines_transactions_and_local_reads_are_checked_too() -> Result<()> {
    let cluster = one_node().start()?;
    let mut admin = cluster.nodes[0].client()?;
    run(&mut admin, "MSET mine 0 yours 0");
    run(&mut admin, "ACL SETUSER app on >pw ~mine +@all -flushall");
    let mut app = log_in(&cluster.nodes[0], "app", "pw")?;

    app.send_raw(b"INCR mine\r\nINCR yours\r\nINCR mine\r\nFLUSHALL\r\nINCR mine\r\n")?;
    for expected in [Some(1), None, Some(2), None, Some(3)] {
        match expected {
            Some(count) => assert_eq!(app.receive()?, Value::Integer(count)),
            None => assert_error(&app.receive()?, "NOPERM"),
        }
    }
    run(&mut app, "READONLY");
    assert_error(&call(&mut app, "GET yours")?, "NOPERM");
    assert_error(&call(&mut app, "WATCH yours")?, "NOPERM");

    run(&mut app, "MULTI");
    assert_error(&call(&mut app, "INCR yours")?, "NOPERM");
    assert_error(&call(&mut app, "EXEC")?, "EXECABORT");

    for (rule, expected) in [("-incr", "NOPERM ACLs rules changed"), ("+incr -exec", "EXECABORT")] {
        run(&mut admin, "ACL SETUSER app +@all");
        run(&mut app, "MULTI");
        assert_eq!(call(&mut app, "INCR mine")?, Value::Simple("QUEUED".into()));
        run(&mut admin, &format!("ACL SETUSER app {rule}"));
        assert!(text(&mut app, "EXEC")?.contains(expected));
    }
    assert_eq!((app.get("mine")?, admin.get("yours")?), (Some("3".into()), Some("0".into())));
    Ok(())
}

#[test]
fn without_a_quorum_users_still_log_in_but_do_not_change() -> Result<()> {
    let mut cluster = three_nodes().start()?;
    run(&mut cluster.nodes[0].client()?, "ACL SETUSER app on >pw +@all");
    cluster.nodes[1..].iter_mut().for_each(|node| node.kill());
    let reply = text(&mut log_in(&cluster.nodes[0], "app", "pw")?, "ACL SETUSER app off")?;
    assert!(reply.contains("CLUSTERDOWN") || reply.contains("UNKNOWN"), "{reply}");
    log_in(&cluster.nodes[0], "app", "pw").map(drop)
}
