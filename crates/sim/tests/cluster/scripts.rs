//! Scripts and functions over several groups.

use std::cell::Cell;
use std::rc::Rc;

use ringleader_sim::Crash;

use crate::*;

const THREE_GROUPS: Shape = Shape { groups: 3, ..TRIO };

/// Makes one word of Lua code.
fn lua(code: &str) -> String {
    code.replace(' ', "\t")
}

async fn load(sim: &Sim, code: &str) -> String {
    let digest = sim.call(ROUTER, &format!("SCRIPT LOAD {}", lua(code))).await;
    String::from_utf8(digest.as_bytes().unwrap().to_vec()).unwrap()
}

fn library(result: i64) -> String {
    lua(&format!("#!lua name=lib\nredis.register_function('f', function() return {result} end)"))
}

fn keys() -> [String; 3] {
    [1, 2, 3].map(|group| key_in(group, 3))
}

#[test]
fn every_group_follows_each_change_of_code_at_once() {
    check(THREE_GROUPS, async |sim| {
        let digest = load(sim, "return 7").await;
        for version in 0..3 {
            let loaded =
                sim.call(version, &format!("FUNCTION LOAD REPLACE {}", library(version as i64))).await;
            assert_eq!(loaded, bulk("lib"));
            for (machine, key) in keys().iter().cycle().take(6).enumerate() {
                let mut client = sim.connect(machine % 4);
                assert_eq!(client.call(&format!("FCALL f 1 {key}")).await, Value::Integer(version as i64));
                assert_eq!(client.call(&format!("EVALSHA {digest} 1 {key}")).await, Value::Integer(7));
            }
        }
        assert_eq!(sim.call(0, "SCRIPT FLUSH").await, ok());
        for key in keys() {
            assert_error(sim.call(1, &format!("EVALSHA {digest} 1 {key}")).await, "NOSCRIPT");
        }
        sim.call(2, &format!("EVAL {} 0", lua("return 7"))).await;
        for key in keys() {
            assert_eq!(sim.call(1, &format!("EVALSHA {digest} 1 {key}")).await, Value::Integer(7));
        }
    });
}

#[test]
fn code_outlives_moves_and_the_crash_of_every_node() {
    check(THREE_GROUPS, async |sim| {
        let digest = load(sim, "return 7").await;
        sim.call(ROUTER, &format!("FUNCTION LOAD {}", library(8))).await;
        for group in [1, 2] {
            carry_out(sim, Change::RemoveGroup { group }).await;
        }
        for machine in sim.machines() {
            sim.world().crash(machine, Crash::PowerLoss);
            sim.world().start(machine);
        }
        sim.until_settled().await;
        assert_eq!(sim.call(ROUTER, &format!("EVALSHA {digest} 0")).await, Value::Integer(7));
        assert_eq!(sim.call(ROUTER, "FCALL f 0").await, Value::Integer(8));
    });
}

#[test]
fn transfers_between_undeclared_keys_always_sum_right() {
    check(THREE_GROUPS, async |sim| {
        let transfer = load(sim, "redis.call('DECR', ARGV[1]) return redis.call('INCR', ARGV[2])").await;
        let sum =
            load(sim, "local n = 0 for i = 0, 7 do n = n + (redis.call('GET', 'a' .. i) or 0) end return n")
                .await;
        let is_done = Rc::new(Cell::new(false));
        let work = |_| {
            let (mut client, mut rng, is_done) = (sim.connect(ROUTER), sim.rng(), is_done.clone());
            let (transfer, sum) = (transfer.clone(), sum.clone());
            sim.spawn(async move {
                while !is_done.get() {
                    let (from, to) = (rng.u8(..8), rng.u8(..8));
                    let reply = client.call(&format!("EVALSHA {transfer} 1 a{from} a{from} a{to}")).await;
                    assert!(matches!(reply, Value::Integer(_)), "{reply:?}");
                    assert_eq!(client.call(&format!("EVALSHA_RO {sum} 1 a{to}")).await, Value::Integer(0));
                }
            })
        };
        let workers: Vec<_> = (0..3).map(work).collect();
        for group in 1..=3 {
            sim.sleep_between_ms(20..=60).await;
            let leader = sim.leader(group).await;
            sim.world().crash(leader, Crash::PowerLoss);
            sim.world().start(leader);
            sim.until_settled().await;
        }
        carry_out(sim, Change::RemoveGroup { group: 2 }).await;
        is_done.set(true);
        for worker in workers {
            worker.await.unwrap();
        }
    });
}

#[test]
fn an_endless_script_holds_only_its_own_keys_until_it_is_killed() {
    check(THREE_GROUPS, async |sim| {
        let [own, second, third] = keys();
        let digest = load(sim, "redis.call('SET', KEYS[1], 1) while true do end").await;
        let (mut client, leader) = (sim.connect(ROUTER), sim.leader(1).await);
        client.send(&[format!("EVALSHA {digest} 1 {own}")]);
        sim.sleep_ms(50).await;
        assert_eq!(sim.call(ROUTER, &format!("MSET {second} 1 {third} 1")).await, ok());
        assert_eq!(sim.call(ROUTER, &format!("SET {{{own}x}} 1")).await, ok());
        assert_eq!(sim.call(ROUTER, "SCRIPT KILL").await, ok());
        assert_error(client.receive().await.unwrap(), "ERR Script killed");
        assert_eq!(client.call(&format!("GET {own}")).await, Value::Null);
        assert_eq!(sim.leader(1).await, leader);
    });
}

#[test]
fn a_script_on_many_undeclared_keys_has_the_same_limit_as_on_one_group_and_needs_few_round_trips() {
    let tuning = Tuning { latency_us: 500..=500, ..Tuning::default() };
    check_with(tuning, 0..1, THREE_GROUPS, async |sim| {
        let fill = lua("for key = 1, 120000 do redis.call('SET', key, 2) end");
        let sum =
            lua("local sum = 0 for key = 1, 120000 do sum = sum + redis.call('GET', key) end return sum");
        let start_ms = sim.now_ms();
        assert_eq!(sim.call(ROUTER, &format!("EVAL {fill} 0")).await, Value::Null);
        assert_eq!(sim.call(ROUTER, &format!("EVAL {sum} 0")).await, Value::Integer(240_000));
        assert!(sim.now_ms() - start_ms < 2_000, "it took {} ms", sim.now_ms() - start_ms);
    });
}

#[test]
fn passes_over_its_own_writes_count_towards_the_time_limit() {
    check_with(Tuning::default(), 0..1, TRIO, async |sim| {
        let writes = "for key = 1, 4000 do redis.call('SET', key, 1) end";
        for (setup, pass) in [
            ("", "redis.call('DBSIZE')"),
            ("redis.call('SELECT', 1)", "redis.call('SET', 'k', 1) redis.call('FLUSHDB')"),
            ("for key = 1, 4000 do redis.call('DEL', key) end", "redis.call('KEYS', '*')"),
        ] {
            let script = lua(&format!("{writes} {setup} for _ = 1, 4000 do {pass} end"));
            let reply = sim.call(ROUTER, &format!("EVAL {script} 0")).await;
            assert_error(reply, "ERR Script exceeded the time limit");
        }
    });
}

#[test]
fn eval_ro_runs_on_full_disks_and_stores_nothing() {
    const DIGEST: &str = "63143b6f8007b98c53ca2149822777b3566f9241";
    for shape in [TRIO, THREE_GROUPS] {
        check(shape, async |sim| {
            assert_eq!(sim.call(ROUTER, "SET key 1").await, ok());
            (0..3).for_each(|machine| sim.world().set_disk_full(machine, true));
            sim.sleep_ms(100).await;
            for key in keys() {
                assert_eq!(sim.call(ROUTER, &format!("EVAL_RO return 1 {key}")).await, Value::Null);
            }
            assert_error(sim.call(ROUTER, &format!("EVALSHA_RO {DIGEST} 0")).await, "NOSCRIPT");
        });
    }
}

#[test]
fn within_multi_a_limit_undoes_only_the_script_and_its_messages() {
    check(THREE_GROUPS, async |sim| {
        let ([first, second, _], mut listener) = (keys(), sim.connect(0));
        listener.call("SUBSCRIBE news").await;
        let writes = "redis.call('INCR', ARGV[1]) redis.call('PUBLISH', 'news', ARGV[2])";
        let mut client = sim.connect(ROUTER);
        client.call("MULTI").await;
        client.call(&format!("INCR {first}")).await;
        client
            .call(&format!("EVAL {} 0 {second} lost", lua(&format!("{writes} string.rep('x', 2^30)"))))
            .await;
        client.call(&format!("EVAL {} 0 {second} kept", lua(writes))).await;
        let replies = client.call("EXEC").await;
        assert_error(replies.as_elements().unwrap()[1].clone(), "ERR Script exceeded the memory limit");
        assert_eq!(client.call(&format!("MGET {first} {second}")).await, Value::Array(vec![bulk("1"); 2]));
        assert_eq!(listener.receive().await.unwrap().as_elements().unwrap()[2], bulk("kept"));
    });
}

#[test]
fn a_leader_judges_a_script_by_the_user_of_a_connection_on_another_node() {
    check(THREE_GROUPS, async |sim| {
        sim.call(0, "ACL SETUSER app on nopass +@all ~app:*").await;
        let mut client = sim.connect(ROUTER);
        client.call("AUTH app any").await;
        let script = lua("return redis.call('INCR', ARGV[1])");
        assert_eq!(client.call(&format!("EVAL {script} 0 app:1")).await, Value::Integer(1));
        assert_error(client.call(&format!("EVAL {script} 0 other")).await, "ERR ACL failure in script");
    });
}
