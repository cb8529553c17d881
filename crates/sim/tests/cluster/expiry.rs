//! Keys that expire while nobody reads them.

use ringleader_sim::Crash;

use crate::*;

async fn listen_for_expiries(sim: &Sim) -> Connection {
    assert_eq!(sim.call(ROUTER, "CONFIG SET notify-keyspace-events Ex").await, ok());
    let mut listener = sim.connect(ROUTER);
    listener.call("PSUBSCRIBE __keyevent@*").await;
    listener
}

/// Expects these keys and no others to expire within a second of `due_ms`, and none before.
async fn expect_expiries(sim: &Sim, listener: &mut Connection, due_ms: u64, mut expected: Vec<String>) {
    let mut heard = Vec::new();
    while let Some(event) =
        sim.within((due_ms + 1_000).saturating_sub(sim.now_ms()), listener.receive()).await
    {
        assert!(sim.now_ms() >= due_ms, "{event:?} is early");
        heard.extend(words(&event.unwrap()).rsplit(' ').next().map(str::to_owned));
    }
    heard.sort_unstable();
    expected.sort_unstable();
    assert_eq!(heard, expected);
}

async fn set_many(sim: &Sim, keys: usize, request: impl Fn(usize) -> String) {
    last_reply(&mut sim.connect(ROUTER), &(0..keys).map(request).collect::<Vec<_>>()).await;
}

#[test]
fn an_expiry_is_kept_however_a_key_came_by_it() {
    check(THREE_GROUPS, async |sim| {
        let (mut listener, [one, two, three]) =
            (listen_for_expiries(sim).await, [1, 2, 3].map(|group| key_in(group, 3)));
        let due_ms = sim.now_ms() + 3_000;
        let script = format!(
            "SET plain v PX 3000; SET earlier v EX 99; PEXPIRE earlier 3000; SET later v PX 1500; PEXPIRE later 3000; \
             SET kept v PX 3000; PERSIST kept; SET again v PX 1500; DEL again; SET again v PX 3000; RPUSH list a; \
             PEXPIRE list 3000; SET {one} v PX 3000; RENAME {one} {two}; COPY {two} copied; SET moved v PX 3000; \
             MOVE moved 5; MULTI; SET {one} v PX 3000; SET {three} v PX 3000; EXEC; SELECT 7; SET flushed v PX 3000; \
             FLUSHDB; SET swapped v PX 3000; SWAPDB 7 8"
        );
        assert_eq!(last_reply(&mut sim.connect(ROUTER), &script.split("; ").collect::<Vec<_>>()).await, "OK");
        let expected =
            ["plain", "earlier", "later", "again", "list", "copied", "moved", "swapped", &one, &two, &three];
        expect_expiries(sim, &mut listener, due_ms, expected.map(str::to_owned).into()).await;
    });
}

#[test]
fn keys_that_have_moved_to_another_group_expire_there() {
    check(Shape { groups: 2, ..TRIO }, async |sim| {
        let (mut listener, due_ms) = (listen_for_expiries(sim).await, sim.now_ms() + 8_000);
        set_many(sim, 100, |number| format!("SET key{number} v PX 8000")).await;
        carry_out(sim, Change::RemoveGroup { group: 2 }).await;
        expect_expiries(sim, &mut listener, due_ms, (0..100).map(|number| format!("key{number}")).collect())
            .await;
    });
}

#[test]
fn a_new_leader_reads_the_keys_that_are_due_and_not_their_neighbours() {
    check_with(Tuning::default(), 0..2, TRIO, async |sim| {
        set_many(sim, 10_000, |number| format!("SET {{tag}}{number} v EX 9999")).await;
        let (mut listener, due_ms) = (listen_for_expiries(sim).await, sim.now_ms() + 4_000);
        set_many(sim, 20, |number| format!("SET {{tag}}due{number} v PX 4000")).await;
        let (leader, followers) = roles(sim).await;
        let rows_read = || followers.iter().map(|&machine| sim.world().rows_read(machine)).sum::<u64>();
        let before = rows_read();
        sim.world().crash(leader, Crash::Kill);
        expect_expiries(
            sim,
            &mut listener,
            due_ms,
            (0..20).map(|number| format!("{{tag}}due{number}")).collect(),
        )
        .await;
        assert!(rows_read() - before < 1_000, "{} rows were read", rows_read() - before);
    });
}

#[test]
fn keys_that_are_gone_leave_the_index_long_before_their_time() {
    check_with(Tuning::default(), 0..1, TRIO, async |sim| {
        let leader = sim.leader(1).await;
        let stored_bytes = || sim.world().stored_bytes(leader);
        let (mut listener, due_ms) = (listen_for_expiries(sim).await, sim.now_ms() + 40_000);
        let name = |number: usize| format!("{number:0200}");
        for deletion in ["FLUSHALL", "DEL"] {
            set_many(sim, 5_000, |number| format!("SET {} v EX 999999", name(number))).await;
            let full_bytes = stored_bytes();
            if deletion == "DEL" {
                sim.call(ROUTER, &format!("SET last v PX {}", due_ms - sim.now_ms())).await;
                set_many(sim, 5_000, |number| format!("DEL {}", name(number))).await;
            } else {
                sim.call(ROUTER, deletion).await;
            }
            sim.sleep_ms(2_000).await;
            assert!(
                stored_bytes() < full_bytes / 5,
                "{deletion} leaves {} of {full_bytes} bytes",
                stored_bytes()
            );
        }
        expect_expiries(sim, &mut listener, due_ms, vec!["last".into()]).await;
    });
}

#[test]
fn keys_expire_on_full_disks() {
    check(TRIO, async |sim| {
        let (mut listener, due_ms) = (listen_for_expiries(sim).await, sim.now_ms() + 2_000);
        set_many(sim, 300, |number| format!("SET key{number} v PX 2000")).await;
        (0..3).for_each(|machine| sim.world().set_disk_full(machine, true));
        expect_expiries(sim, &mut listener, due_ms, (0..300).map(|number| format!("key{number}")).collect())
            .await;
    });
}
