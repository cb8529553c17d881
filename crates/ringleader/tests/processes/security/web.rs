//! Users on the HTTP port.

use anyhow::Result;
use serde_json::json;
use testbed::{Node, wait_until};

use super::{basic, call, code, http, log_in, run};
use crate::support::*;

#[test]
fn http_obeys_the_same_rules_on_every_node() -> Result<()> {
    let cluster = three_nodes().env("RINGLEADER_PASSWORD", PASSWORD).start()?;
    let mut admin = log_in(&cluster.nodes[0], "default", PASSWORD)?;
    run(&mut admin, "ACL SETUSER app on >p:w ~mine %R~shared +@all -@admin");
    run(&mut admin, "ACL SETUSER ops on >ops +@admin");
    run(&mut admin, "MSET mine 1 shared 2 yours 3");
    let (app, ops) = (basic("app", "p:w"), basic("ops", "ops"));
    for node in &cluster.nodes {
        for (route, user, expected) in [
            ("GET /api/v1/status", &app, 200),
            ("GET /api/v1/status", &basic("app", PASSWORD), 401),
            ("GET /api/v1/status", &basic("nobody", PASSWORD), 401),
            ("GET /api/v1/keys/shared", &app, 200),
            ("PUT /api/v1/keys/shared", &app, 403),
            ("DELETE /api/v1/keys/shared", &app, 403),
            ("GET /api/v1/keys/yours", &app, 403),
            ("GET /api/v1/keys/mine", &ops, 403),
            ("POST /api/v1/groups", &app, 403),
            ("DELETE /api/v1/nodes/n1", &app, 403),
            ("DELETE /api/v1/nodes/nobody", &ops, 400),
        ] {
            assert_eq!(code(node, route, &[user])?, expected, "{route} with {user:?}");
        }
    }
    let mut cli = testbed::command(BINARY);
    cli.args(["verify", "--api", &cluster.nodes[1].ports.http().to_string()]);
    assert_refused(
        &testbed::run(cli.env("RINGLEADER_USER", "app").env("RINGLEADER_PASSWORD", "p:w"))?,
        &["@admin"],
    );
    testbed::run(cli.args(["--user", "ops"]).env("RINGLEADER_PASSWORD", "ops"))?.success()?;

    call(&mut admin, "ACL DELUSER app")?;
    for node in &cluster.nodes {
        assert_eq!(code(node, "GET /api/v1/status", &[&app])?, 401);
    }
    Ok(())
}

#[test]
fn a_login_lasts_until_logout_or_until_its_password_goes() -> Result<()> {
    let cluster = one_node().env("RINGLEADER_PASSWORD", PASSWORD).start()?;
    let node = &cluster.nodes[0];
    let mut admin = log_in(node, "default", PASSWORD)?;
    run(&mut admin, "ACL SETUSER app on >unguessable");
    let login = |password| {
        http(node, "POST /api/v1/login", &[], &json!({"user": "app", "password": password}).to_string())
    };
    let new_cookie = || -> Result<_> {
        let line = login("unguessable")?.headers()["set-cookie"].to_str()?.to_owned();
        assert!(line.ends_with("HttpOnly; SameSite=Strict") && !line.contains("unguessable"), "{line}");
        Ok(("Cookie", format!("other=1; {}", line.split(';').next().unwrap())))
    };
    let refused = login("wrong")?;
    assert!(refused.status() == 401 && !refused.headers().contains_key("set-cookie"));

    let (first, second) = (new_cookie()?, new_cookie()?);
    let identity: serde_json::Value = http(node, "GET /api/v1/whoami", &[&first], "")?.body().parse()?;
    assert_eq!(identity, json!({"user": "app", "admin": false, "signed_in": true}));
    assert_eq!(code(node, "POST /api/v1/logout", &[&first])?, 204);
    assert_eq!(code(node, "GET /api/v1/status", &[&first])?, 401);
    assert_eq!(code(node, "GET /api/v1/status", &[&second])?, 200);

    (0..63).try_for_each(|_| new_cookie().map(drop))?;
    let newest = new_cookie()?;
    assert_eq!(code(node, "GET /api/v1/status", &[&second])?, 401);
    assert_eq!(code(node, "GET /api/v1/status", &[&newest])?, 200);
    run(&mut admin, "ACL SETUSER app resetpass >another");
    assert_eq!(code(node, "GET /api/v1/status", &[&newest])?, 401);

    for (agent, is_challenged) in [("Mozilla/5.0", false), ("Wget/1.21", true)] {
        let response = http(node, "GET /api/v1/whoami", &[&("User-Agent", agent.into())], "")?;
        assert_eq!(response.headers().contains_key("www-authenticate"), is_challenged);
    }
    Ok(())
}

fn cookie_of(node: &Node, user: &str, password: &str) -> Result<(&'static str, String)> {
    let response =
        http(node, "POST /api/v1/login", &[], &json!({"user": user, "password": password}).to_string())?;
    Ok(("Cookie", response.headers()["set-cookie"].to_str()?.split(';').next().unwrap().to_owned()))
}

const APP: &str = "ACL SETUSER app reset on >pw";
/// Each ends the logins of `app`, which `APP` then makes as it was.
const ENDINGS: [&str; 5] = [
    "ACL SETUSER app off",
    "ACL DELUSER app",
    "ACL SETUSER app <pw >another",
    "ACL SETUSER app resetpass",
    "ACL SETUSER app reset",
];

#[test]
fn an_ended_login_stays_ended_though_no_request_saw_it_end() -> Result<()> {
    let cluster = one_node().start()?;
    let (node, mut admin) = (&cluster.nodes[0], cluster.nodes[0].client()?);
    run(&mut admin, APP);
    run(&mut admin, "ACL SETUSER other on >first >second");
    let bystander = cookie_of(node, "other", "second")?;
    for ending in ENDINGS {
        let cookie = cookie_of(node, "app", "pw")?;
        assert_eq!(code(node, "GET /api/v1/status", &[&cookie])?, 200);
        call(&mut admin, ending)?;
        run(&mut admin, APP);
        assert_eq!(code(node, "GET /api/v1/status", &[&cookie])?, 401, "{ending}");
    }
    run(&mut admin, "ACL SETUSER other <first +get");
    assert_eq!(code(node, "GET /api/v1/status", &[&bystander])?, 200);
    Ok(())
}

#[test]
fn a_login_that_ended_while_its_node_was_away_stays_ended() -> Result<()> {
    let mut cluster = three_nodes().start()?;
    let away = 2;
    let mut admin = cluster.nodes[0].client()?;
    run(&mut admin, APP);
    let cookie = cookie_of(&cluster.nodes[away], "app", "pw")?;
    cluster.nodes[away].pause()?;
    for change in [ENDINGS[0], APP, "ACL SETUSER app +ping"] {
        testbed::retry(change, || admin.run(&change.split(' ').collect::<Vec<_>>()).map(drop))?;
    }
    cluster.nodes[away].resume()?;
    let node = &cluster.nodes[away];
    wait_until("the last change", || {
        Ok(call(&mut log_in(node, "app", "pw")?, "PING")? == testbed::Value::Simple("PONG".into()))
    })?;
    assert_eq!(code(node, "GET /api/v1/status", &[&cookie])?, 401);
    assert_eq!(code(node, "GET /api/v1/status", &[&cookie_of(node, "app", "pw")?])?, 200);
    Ok(())
}

#[test]
fn a_login_that_the_console_abandoned_ends() -> Result<()> {
    let cluster = one_node().env("RINGLEADER_PASSWORD", PASSWORD).start()?;
    let node = &cluster.nodes[0];
    let cookie = cookie_of(node, "default", PASSWORD)?;
    let abandoned = ("Cookie", format!("{}-abandoned=1", cookie.1.split('=').next().unwrap()));
    for (headers, expected) in [(&[&cookie][..], 200), (&[&cookie, &abandoned], 401), (&[&cookie], 401)] {
        assert_eq!(code(node, "GET /api/v1/status", headers)?, expected);
    }
    Ok(())
}

#[test]
fn another_site_may_only_link_to_the_console() -> Result<()> {
    let cluster = one_node().start()?;
    let node = &cluster.nodes[0];
    for (site, expected) in [("cross-site", 403), ("same-site", 403), ("same-origin", 200), ("none", 200)] {
        let header = ("Sec-Fetch-Site", site.into());
        assert_eq!(code(node, "GET /api/v1/status", &[&header])?, expected, "{site}");
        let page = http(node, "GET /", &[&header], "")?;
        assert!(page.status() == 200 && page.headers()["x-frame-options"] == "DENY", "{site}");
    }
    assert_eq!(code(node, "POST /api/v1/login", &[&("Origin", "http://pages.example".into())])?, 403);
    Ok(())
}

#[test]
fn turning_the_default_user_off_locks_a_node_that_has_no_password() -> Result<()> {
    let cluster = one_node().start()?;
    let node = &cluster.nodes[0];
    let mut admin = node.client()?;
    run(&mut admin, "ACL SETUSER root on >pw ~* +@all");
    run(&mut admin, "ACL SETUSER default off");
    assert_error(&call(&mut node.client()?, "GET k")?, "NOAUTH");
    assert_eq!(code(node, "GET /api/v1/status", &[])?, 401);
    assert_eq!(code(node, "GET /api/v1/status", &[&basic("root", "pw")])?, 200);
    Ok(())
}
