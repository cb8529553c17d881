use ringleader_commands::{Classes, Event};

use crate::support::{Node, check};

#[test]
fn strings_and_keys_notify_as_in_redis() {
    let mut node = Node::new();
    for (request, events) in [
        ("SET a 1 EX 5", "set a, expire a"),
        ("SET a 2 NX", ""),
        ("INCR a", "incrby a"),
        ("PERSIST a", "persist a"),
        ("PERSIST a", ""),
        ("COPY a b", "copy_to b"),
        ("RENAME a c", "rename_from a, rename_to c"),
        ("DEL a b", "del b"),
        ("EXPIRE c -1", "del c"),
        ("PSETEX d 1 v", "set d, expire d"),
    ] {
        assert_eq!(node.notifications(request), events, "{request}");
    }
    node.view.now_ms += 1;
    assert_eq!(node.notifications("GET d"), "expired d");
}

#[test]
fn only_a_change_invalidates() {
    let mut node = Node::new();
    node.view.interest.is_tracking = true;
    node.check("SET a 1 => OK \n GET a => '1' \n SETNX a 2 => 0 \n DEL a b => 1");
    let changed = Event::Changed { key: "a".into(), by: None };
    assert_eq!(node.view.events, [changed.clone(), changed]);
}

#[test]
fn classes_read_back_as_redis_shows_them() {
    let shown = |letters: &str| {
        let args = ["config", "set", Classes::SETTING, letters].map(str::as_bytes);
        Classes::from_request(&args).map(|classes| classes.to_string())
    };
    assert_eq!(shown("KEA").unwrap(), "AKE");
    assert_eq!(shown("Exg").unwrap(), "gxE");
    assert!(shown("Km").unwrap_err().contains("Invalid event class"));
}

#[test]
fn a_resp2_subscriber_has_few_commands() {
    check(
        "SUBSCRIBE a => ['subscribe' 'a' 1]
         PSUBSCRIBE b* => ['psubscribe' 'b*' 2]
         GET a => -ERR Can't execute 'get': only (P|S)SUBSCRIBE...
         PING => ['pong' '']
         UNSUBSCRIBE => ['unsubscribe' 'a' 1]
         UNSUBSCRIBE => ['unsubscribe' nil 1]
         RESET => RESET
         PING => PONG",
    );
}

#[test]
fn channels_are_judged_by_the_acl() {
    check(
        "ACL SETUSER u on nopass +@all ~* resetchannels &news.* => OK
         AUTH u x => OK
         PUBLISH news.a m => 0
         PUBLISH other m => -NOPERM...
         PSUBSCRIBE * => -NOPERM...
         SUBSCRIBE news.a other => -NOPERM...
         PSUBSCRIBE news.* => ['psubscribe' 'news.*' 1]",
    );
}

#[test]
fn tracking_refuses_modes_that_conflict() {
    check(
        "CLIENT CACHING YES => -ERR CLIENT CACHING can be called only...
         CLIENT TRACKING ON PREFIX a => -ERR PREFIX option requires BCAST mode to be enabled
         CLIENT TRACKING ON REDIRECT 99 => -ERR The client ID you want redirect to does not exist
         CLIENT TRACKING ON BCAST PREFIX a PREFIX ab => -ERR Prefix 'a' overlaps with another provided...
         CLIENT GETREDIR => -1
         CLIENT TRACKING ON BCAST PREFIX a REDIRECT 2 => OK
         CLIENT TRACKINGINFO => ['flags' ['on' 'bcast'] 'redirect' 2 'prefixes' ['a']]
         CLIENT TRACKING ON => -ERR You can't switch BCAST mode...
         CLIENT TRACKING OFF => OK
         CLIENT TRACKINGINFO => ['flags' ['off'] 'redirect' -1 'prefixes' []]",
    );
}
