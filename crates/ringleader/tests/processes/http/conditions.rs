//! Writes over HTTP that happen only if their target is as the caller saw it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result};
use serde_json::{Value as Json, json};
use testbed::{Value, wait_until};

use crate::http_data::{code, get_json};
use crate::http_elements::{change, elements};
use crate::support::*;

fn field(name: &str, value: &str) -> Json {
    json!({"type": "hash", "field": name, "value": value})
}

fn scored(name: &str, score: &str) -> Json {
    json!({"type": "zset", "member": name, "score": score})
}

fn member(name: &str, _: &str) -> Json {
    json!({"type": "set", "member": name})
}

#[test]
fn if_present_revives_no_key_and_no_element() -> Result<()> {
    let cluster = one_node().start()?;
    let (node, mut client) = (&cluster.nodes[0], cluster.nodes[0].client()?);
    let entry = json!({"type": "stream", "fields": [{"field": "f", "value": "v"}]});
    for new in
        [field("a", "1"), scored("a", "1"), member("a", ""), json!({"type": "list", "value": "a"}), entry]
    {
        assert_eq!(change(node, "key=k&if_present=true", &json!({"new": new}))?, 404, "{new}");
        assert_eq!(client.call(&["EXISTS", "k"])?, Value::Integer(0));
    }
    for element in [field, scored, member] {
        assert_eq!(change(node, "key=k", &json!({"new": element("other", "0")}))?, 204);
        for (old, code) in [("gone", 404), ("other", 204)] {
            let body = json!({"old": element(old, "0"), "new": element(old, "0")});
            assert_eq!(change(node, "key=k&if_present=true", &body)?, code, "{body}");
        }
        assert_eq!(elements(node, "key=k")?, [element("other", "0")]);
        client.call(&["DEL", "k"])?;
    }
    Ok(())
}

#[test]
fn no_overwrite_spares_every_other_element() -> Result<()> {
    let cluster = one_node().start()?;
    let node = &cluster.nodes[0];
    for (db, element) in [field, scored, member].into_iter().enumerate() {
        let (key, [a, b]) = (format!("key=k&db={db}"), [element("a", "0"), element("b", "2")]);
        for (body, code) in [
            (json!({"new": a}), 204),
            (json!({"new": b}), 204),
            (json!({"new": element("a", "9")}), 412),
            (json!({"old": b, "new": element("a", "9")}), 412),
            (json!({"old": b, "new": b}), 204),
        ] {
            assert_eq!(change(node, &format!("{key}&no_overwrite=true"), &body)?, code, "{body}");
        }
        let left = elements(node, &key)?;
        assert!(left.len() == 2 && left.contains(&a) && left.contains(&b), "{left:?}");
    }
    Ok(())
}

#[test]
fn a_value_that_another_client_wrote_is_not_lost() -> Result<()> {
    let cluster = one_node().start()?;
    let node = &cluster.nodes[0];
    for (key, element) in [("key=hash", field as fn(&str, &str) -> Json), ("key=zset", scored)] {
        let (seen, now) = (element("a", "1"), element("a", "1.5"));
        change(node, key, &json!({"new": now}))?;
        for body in [json!({"old": seen}), json!({"old": seen, "new": element("a", "3")})] {
            assert_eq!(change(node, &format!("{key}&if_unchanged=true"), &body)?, 412, "{body}");
        }
        let rename = json!({"old": seen, "new": element("b", "1")});
        for code in [204, 404] {
            assert_eq!(change(node, &format!("{key}&keep_value=true"), &rename)?, code);
        }
        assert_eq!(elements(node, key)?, [element("b", "1.5")]);
        assert_eq!(
            change(node, &format!("{key}&if_unchanged=true"), &json!({"old": element("b", "1.5")}))?,
            204
        );
    }
    Ok(())
}

#[test]
fn a_key_that_has_changed_is_not_written_expired_or_deleted() -> Result<()> {
    let cluster = one_node().start()?;
    let (node, mut client) = (&cluster.nodes[0], cluster.nodes[0].client()?);
    for write in [
        "PUT /api/v1/keys/k?ttl=9",
        "PATCH /api/v1/keys/k?ttl=9",
        "PATCH /api/v1/keys/k?ttl=never",
        "DELETE /api/v1/keys/k?",
    ] {
        client.set("k", "seen")?;
        let digest =
            get_json(node, "/api/v1/describe?key=k")?["digest"].as_str().context("no digest")?.to_owned();
        let [same_value, same_type] =
            [format!("{write}&if_digest={digest}"), format!("{write}&if_type=string")];
        client.set("k", "next")?;
        assert_eq!(code(node, &same_value, "mine")?, 412, "{write}");
        assert_eq!(
            (client.get("k")?, client.call(&["TTL", "k"])?),
            (Some("next".into()), Value::Integer(-1))
        );
        client.call(&["DEL", "k"])?;
        assert_eq!([code(node, &same_value, "")?, code(node, &same_type, "")?], [404; 2], "{write}");
        client.call(&["SADD", "k", "a"])?;
        assert_eq!([code(node, &same_value, "")?, code(node, &same_type, "")?], [412; 2], "{write}");
        client.set("k", "seen")?;
        assert_eq!(code(node, &same_value, "mine")?, 204, "{write}");
    }
    assert_eq!(client.get("k")?, None);
    Ok(())
}

#[test]
fn renames_get_through_on_a_busy_key_and_lose_no_increment() -> Result<()> {
    let cluster = three_nodes().groups(2).start()?;
    let (mut writer, is_done) = (cluster.nodes[1].client()?, AtomicBool::new(false));
    let increment = "return redis.call('HINCRBY', KEYS[1], redis.call('HKEYS', KEYS[1])[1], 1)";
    writer.call(&["HSET", "k", "0", "0"])?;
    let mut increments = 0;
    let codes = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                assert!(writer.call(&["EVAL", increment, "1", "k"]).unwrap().as_integer().is_some());
                increments += 1;
            }
        });
        let rename = |step: u32| {
            let body =
                json!({"old": field(&step.to_string(), "0"), "new": field(&(step + 1).to_string(), "0")});
            change(&cluster.nodes[0], "key=k&if_present=true&no_overwrite=true&keep_value=true", &body)
        };
        let codes: Result<Vec<_>> = (0..30).map(rename).collect();
        is_done.store(true, Relaxed);
        codes
    })?;
    assert_eq!(codes, [204; 30]);
    assert_eq!(elements(&cluster.nodes[2], "key=k")?, [field("30", &increments.to_string())]);
    Ok(())
}

#[test]
fn a_condition_needs_leave_for_its_commands_and_for_nothing_else() -> Result<()> {
    let cluster = one_node().start()?;
    let (node, mut client) = (&cluster.nodes[0], cluster.nodes[0].client()?);
    client.call(&["HSET", "k", "a", "1"])?;
    client.run(&["ACL", "SETUSER", "default", "-@scripting", "-@transaction", "-hdel"])?;
    for (name, code) in [("b", 403), ("a", 204)] {
        let body = json!({"old": field("a", "1"), "new": field(name, "2")});
        assert_eq!(change(node, "key=k&if_unchanged=true", &body)?, code);
    }
    assert_eq!(elements(node, "key=k")?, [field("a", "2")]);
    let digest = str::from_utf8(commands::conditional_write::digest())?;
    assert_error(&client.call(&["EVALSHA", digest, "0"])?, "NOPERM");
    Ok(())
}

#[test]
fn a_volume_that_took_the_name_is_neither_grown_nor_deleted() -> Result<()> {
    let cluster = one_node().start()?;
    let node = &cluster.nodes[0];
    let create = || -> Result<String> {
        assert_eq!(code(node, "POST /api/v1/volumes", r#"{"name": "pg", "bytes": 4096}"#)?, 202);
        Ok(get_json(node, "/api/v1/volumes/pg")?["nqn"].as_str().context("no NQN")?.to_owned())
    };
    let first = create()?;
    assert_eq!(code(node, "DELETE /api/v1/volumes/pg", "")?, 202);
    let second = create()?;
    for (nqn, expected) in [(first, 400), (second, 202)] {
        assert_eq!(get_json(node, "/api/v1/volumes/pg")?["bytes"], 4096);
        for method in ["PATCH", "DELETE"] {
            let route = format!("{method} /api/v1/volumes/pg?nqn={nqn}");
            assert_eq!(code(node, &route, r#"{"bytes": 8192}"#)?, expected, "{route}");
        }
    }
    Ok(())
}

#[test]
fn a_point_and_its_new_group_are_added_together_or_not_at_all() -> Result<()> {
    let cluster = one_node().start()?;
    let node = &cluster.nodes[0];
    write_keys(node, 1..=100)?;
    for (point, body, expected) in
        [(7, "{}", 400), (30_000, r#"{"group": null}"#, 202), (30_000, r#"{"group": null}"#, 400)]
    {
        assert_eq!(code(node, &format!("PUT /api/v1/ring/{point}"), body)?, expected, "{body}");
        wait_until("the move's end", || Ok(get_json(node, "/api/v1/status")?["work"] == json!([])))?;
    }
    let status = get_json(node, "/api/v1/status")?;
    assert_eq!(status["groups"].as_array().map(Vec::len), Some(2));
    assert!(status["ring"].as_array().unwrap().contains(&json!({"point": 30_000, "group": 2})), "{status}");
    check_keys(node, 1..=100)
}
