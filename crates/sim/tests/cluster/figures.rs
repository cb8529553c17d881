//! What a node says of itself is measured, or true by construction, or absent.

use ringleader_sim::Crash;

use crate::*;

/// These follow from the design. To add a field to `INFO`, put it here or among the measured.
const FIXED_INFO: &str = "redis_version:7.2.4 server_name:ringleader redis_mode:standalone maxmemory:0 \
    maxmemory_policy:noeviction loading:0 rdb_bgsave_in_progress:0 aof_enabled:1 aof_rewrite_in_progress:0 \
    evicted_keys:0 role:master cluster_enabled:0";
/// The driver adds those of the process.
const MEASURED_INFO: &str = "ringleader_version arch_bits server_time_usec node_name node_role node_site run_id \
    tcp_port uptime_in_seconds uptime_in_days connected_clients blocked_clients maxclients mem_clients_normal \
    evicted_clients total_connections_received total_commands_processed instantaneous_ops_per_sec \
    total_net_input_bytes nodes nodes_up stale_ms groups groups_led workers db0";
/// All are measured but `oll`.
const CLIENT_FIELDS: &str = "id addr laddr name age idle flags db sub psub ssub multi qbuf qbuf-free argv-mem \
    multi-mem obl oll omem tot-mem cmd user redir resp lib-name lib-ver";

/// The fields of a reply, such as `a:1` or `a=1`.
async fn fields(sim: &Sim, machine: MachineId, request: &str, separator: char) -> Vec<(String, String)> {
    let reply = sim.call(machine, request).await;
    let text = str::from_utf8(reply.as_bytes().expect("text")).unwrap();
    let pairs = text.split_whitespace().filter_map(|pair| pair.split_once(separator));
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

fn pick(fields: &[(String, String)], names: &str) -> String {
    let value = |name: &str| &fields.iter().find(|(other, _)| other == name).expect(name).1[..];
    names.split(' ').map(value).collect::<Vec<_>>().join(" ")
}

async fn info(sim: &Sim, machine: MachineId, names: &str) -> String {
    pick(&fields(sim, machine, "INFO", ':').await, names)
}

async fn line_of(sim: &Sim, client_name: &str, names: &str) -> String {
    pick(&fields(sim, 0, &format!("CLIENT LIST NAME {client_name}"), '=').await, names)
}

#[test]
fn every_field_is_known_to_be_fixed_or_measured() {
    check(TRIO, async |sim| {
        sim.call(0, "MSET a 1 b 2").await;
        let all = fields(sim, 0, "INFO", ':').await;
        let shown =
            |(name, value): &(String, String)| match MEASURED_INFO.split(' ').any(|known| known == name) {
                true => name.clone(),
                false => format!("{name}:{value}"),
            };
        let mut shown: Vec<_> = all.iter().map(shown).collect();
        let mut known: Vec<_> = FIXED_INFO.split(' ').chain(MEASURED_INFO.split(' ')).collect();
        shown.sort();
        known.sort();
        assert_eq!(shown, known);
        assert_eq!(pick(&all, "db0"), "keys=2,expires=0");

        let line = fields(sim, 0, "CLIENT INFO", '=').await;
        assert_eq!(line.iter().map(|(name, _)| &name[..]).collect::<Vec<_>>().join(" "), CLIENT_FIELDS);
        assert_eq!(
            words(&sim.call(0, "CLUSTER INFO").await).replace(r"\r\n", " "),
            "cluster_state:ok cluster_slots_assigned:16384 cluster_slots_ok:16384 cluster_slots_pfail:0 \
             cluster_slots_fail:0 cluster_known_nodes:4 cluster_size:1 "
        );
        let shards = sim.call(0, "CLUSTER SHARDS").await;
        let node = &shards.as_elements().unwrap()[0].as_elements().unwrap()[3].as_elements().unwrap()[0];
        let names: Vec<_> = node.as_elements().unwrap().iter().step_by(2).map(words).collect();
        assert_eq!(names, ["id", "port", "ip", "endpoint", "role", "health"]);
    });
}

#[test]
fn waiting_clients_are_counted_and_are_idle() {
    check(TRIO, async |sim| {
        let (mut first, mut second) = (sim.connect(ROUTER), sim.connect(ROUTER));
        first.call("CLIENT SETNAME waiter").await;
        first.send(&["BLPOP one 0"]);
        second.send(&["XREAD BLOCK 0 STREAMS two $"]);
        sim.sleep_ms(3_500).await;
        assert_eq!(info(sim, ROUTER, "blocked_clients connected_clients").await, "2 3");
        assert_eq!(line_of(sim, "waiter", "flags idle cmd").await, "b 3 blpop");
        sim.call(0, "RPUSH one v").await;
        first.receive().await;
        assert_eq!(info(sim, ROUTER, "blocked_clients").await, "1");
        drop(second);
        assert_eq!(info(sim, ROUTER, "blocked_clients").await, "0");
    });
}

#[test]
fn a_clients_line_shows_its_transaction_its_buffers_and_its_last_command() {
    check(TRIO, async |sim| {
        let mut client = sim.connect(ROUTER);
        last_reply(&mut client, &["CLIENT SETNAME it", "SET a 1", "INCR a"]).await;
        assert_eq!(line_of(sim, "it", "flags multi multi-mem argv-mem cmd").await, "N -1 0 0 incr");
        let large = format!("SET a {}", "x".repeat(5_000));
        last_reply(&mut client, &["READONLY", "MULTI", "GET a", &large]).await;
        assert_eq!(line_of(sim, "it", "flags multi").await, "xr 2");
        let bytes = async |name| line_of(sim, "it", name).await.parse::<usize>().unwrap();
        assert!(bytes("multi-mem").await > 5_000 && bytes("tot-mem").await > 5_000);

        client.send(&["DISCARD", "BLPOP none 0", &large]);
        sim.sleep_ms(100).await;
        assert!(bytes("qbuf").await + bytes("argv-mem").await > 5_000);
    });
}

#[test]
fn every_command_is_traffic_unless_it_concerns_only_its_connection() {
    check(TRIO, async |sim| {
        let counted = async || -> u64 {
            sim.sleep_ms(500).await;
            let status = sim.status(0).await.unwrap();
            status.nodes.iter().filter_map(|node| node.traffic).flat_map(|traffic| traffic.commands).sum()
        };
        for (pipeline, count) in [
            (&["PUBLISH news a", "SPUBLISH news b", "PUBSUB NUMSUB news"][..], 3),
            (&["SUBSCRIBE news", "UNSUBSCRIBE news"], 2),
            (&["MULTI", "SET a 1", "SET b 2", "EXEC"], 4),
            (&["BLPOP none 0.05"], 1),
            (&["INFO server", "CLUSTER INFO", "TIME", "ACL WHOAMI"], 4),
            (&["PING", "SELECT 0", "CLIENT ID"], 0),
            (&["GET a", "PING", "PUBLISH news c"], 2),
        ] {
            let before = counted().await;
            last_reply(&mut sim.connect(ROUTER), pipeline).await;
            assert_eq!(counted().await - before, count, "{pipeline:?}");
        }
    });
}

#[test]
fn the_uptime_includes_a_stall() {
    check(TRIO, async |sim| {
        sim.world().set_paused(ROUTER, true);
        sim.sleep_ms(30_000).await;
        sim.world().set_paused(ROUTER, false);
        assert!(info(sim, ROUTER, "uptime_in_seconds").await.parse::<u64>().unwrap() >= 30);
    });
}

#[test]
fn cluster_info_counts_the_slots_of_groups_without_a_quorum() {
    check(Shape { groups: 2, replicas: 1, ..TRIO }, async |sim| {
        let state = async || fields(sim, ROUTER, "CLUSTER INFO", ':').await;
        let (first, second) = (sim.leader(1).await, sim.leader(2).await);
        sim.world().crash(second, Crash::Kill);
        sim.sleep_ms(2_000).await;
        let partly = state().await;
        assert_eq!(pick(&partly, "cluster_state"), "fail");
        let [ok, failed] = ["ok", "fail"]
            .map(|kind| pick(&partly, &format!("cluster_slots_{kind}")).parse::<u32>().unwrap());
        assert!(ok + failed == 16384 && (8000..8400).contains(&failed), "{partly:?}");
        sim.world().crash(first, Crash::Kill);
        sim.sleep_ms(2_000).await;
        assert_eq!(pick(&state().await, "cluster_slots_ok cluster_slots_fail"), "0 16384");
    });
    check(TRIO, async |sim| {
        let (leader, followers) = roles(sim).await;
        followers.into_iter().for_each(|follower| sim.world().crash(follower, Crash::Kill));
        sim.sleep_ms(2_000).await;
        assert_eq!(pick(&fields(sim, leader, "CLUSTER INFO", ':').await, "cluster_state"), "fail");
    });
}

#[test]
fn wait_counts_no_replica_that_is_only_planned() {
    check(Shape { replicas: 1, ..TRIO }, async |sim| {
        let (leader, followers) = roles(sim).await;
        followers.into_iter().for_each(|follower| sim.world().set_backlogged(follower, true));
        sim.change(leader, Change::SetVoters { group: 1, nodes: names(&[0, 1, 2]) }).await.unwrap();
        assert_eq!(words(&sim.call(leader, "WAIT 1 0").await), "0");
        followers.into_iter().for_each(|follower| sim.world().set_backlogged(follower, false));
        sim.until_settled().await;
        assert_eq!(words(&sim.call(ROUTER, "WAIT 1 0").await), "1");
    });
}
