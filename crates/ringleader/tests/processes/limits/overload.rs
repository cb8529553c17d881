//! Nodes with default flags under a memory limit of 256 MiB, and clients that ask for far more.

use testbed::{Client, Cluster, Value, wait_until};

use super::*;

/// It leaves a node 256 MiB to use.
const MAPPING_LIMIT_KIB: usize = 704 << 10;
const LARGEST_VALUE_BYTES: usize = 4 * MIB;

fn start_under(setups: &[String]) -> Result<Cluster> {
    // Other tests compete for the processors.
    let mut cluster = three_nodes().groups(2).args(&["--election-timeout", "2s"]).build()?;
    cluster.nodes.iter_mut().zip(setups).try_for_each(|(node, setup)| run_under(node, setup))?;
    cluster.start_all()?;
    cluster.init()?;
    Ok(cluster)
}

/// Each of the `writers` sends pipelines of `depth` values, until they have written `total_bytes`.
fn flood(
    cluster: &Cluster,
    writers: usize,
    depth: usize,
    value_bytes: usize,
    total_bytes: usize,
) -> Result<()> {
    let value = random_bytes(1, value_bytes);
    let write = |writer: usize| {
        let mut client = cluster.nodes[writer % 3].client()?;
        let key = |round, index| format!("{value_bytes} {writer} {round} {index}").into_bytes();
        for round in 0..total_bytes.div_ceil(writers * depth * value_bytes) {
            let requests =
                (0..depth).map(|index| resp::encode_request(&[b"SET", &key(round, index), &value]));
            client.send_raw(&requests.collect::<Vec<_>>().concat())?;
            for _ in 0..depth {
                let reply = client.receive()?;
                ensure!(reply == ok(), "{reply:?}");
            }
        }
        ensure!(client.call(&[b"GET", &key(0, 0)[..]])?.as_bytes() == Some(&value[..]), "a value was lost");
        Ok(())
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..writers).map(|writer| scope.spawn(move || write(writer))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a writer panicked"))
    })
    .with_context(|| format!("values of {value_bytes} bytes: {}", cluster.log_tails()))
}

fn check_too_much_is_refused(node: &Node) -> Result<()> {
    let mut client = node.client()?;
    let reply = client.call(&[&b"SET"[..], b"large", &vec![7; LARGEST_VALUE_BYTES + 1]])?;
    assert_error(&reply, "ERR Protocol error: over 4194304 bytes in an argument");

    let mut client = node.client()?;
    assert_eq!(client.call(&["SETBIT", "sparse", "4000000000", "0"])?, Value::Integer(0));
    for (request, refusal) in [
        (&["GET", "sparse"][..], "ERR reply would exceed 16 MiB"),
        (&["GETRANGE", "sparse", "0", "-1"], "ERR reply would exceed 16 MiB"),
        (&["DUMP", "sparse"], "ERR reply would exceed 16 MiB"),
        (&["BITOP", "NOT", "{sparse}.not", "sparse"], "ERR string exceeds"),
        (
            &["EVAL", "local t = {} for i = 1, 1e8 do t[i] = i end", "0"],
            "ERR Script exceeded the memory limit of 8",
        ),
        (
            &["EVAL", "local v = ('x'):rep(1e6) for i = 1, 300 do redis.call('SET', '{a}' .. i, v) end", "0"],
            "ERR the command would write over",
        ),
    ] {
        assert_error(&client.call(request)?, refusal);
    }
    Ok(())
}

#[test]
fn limits_on_address_space_and_data_are_kept() -> Result<()> {
    let setups = ["v", "d", "v"].map(|flag| format!("ulimit -{flag} {MAPPING_LIMIT_KIB}"));
    let mut cluster = start_under(&setups)?;
    flood(&cluster, 6, 1, LARGEST_VALUE_BYTES, 24 * MIB)?;
    check_too_much_is_refused(&cluster.nodes[0])?;
    verify(&mut cluster)
}

#[test]
fn many_groups_take_turns_at_transactions() -> Result<()> {
    const CLIENTS: usize = 200;
    let mut cluster = one_node().groups(80).build()?;
    run_under(&mut cluster.nodes[0], &format!("ulimit -v {MAPPING_LIMIT_KIB}"))?;
    cluster.start_all()?;
    cluster.init()?;
    let mut clients = (0..CLIENTS).map(|_| cluster.nodes[0].client()).collect::<Result<Vec<_>>>()?;
    for (number, client) in clients.iter_mut().enumerate() {
        client.send(&["MSET", &format!("a{number}"), "1", &format!("b{number}"), "2"])?;
    }
    for client in &mut clients {
        assert_eq!(client.receive()?, ok());
    }
    assert_eq!(clients[0].call(&["DBSIZE"])?, Value::Integer(2 * CLIENTS as i64));
    Ok(())
}

#[test]
fn no_node_accepts_what_the_smallest_could_not_hold() -> Result<()> {
    let mut cluster = three_nodes().nodes(1).start()?;
    let limit = |node: &Node| node.client()?.call(&["CONFIG", "GET", "proto-max-bulk-len"]);
    let before = limit(&cluster.nodes[0])?;
    let small = cluster.add_node()?;
    run_under(small, &format!("ulimit -v {MAPPING_LIMIT_KIB}"))?;
    small.start()?;
    wait_for_log(&cluster.nodes[0], "values may have up to 4.0 MiB, to fit the memory limit of node n2")?;
    cluster.wait_until_healthy()?;
    cluster.nodes[1].kill();
    wait_until("n2 to be down", || Ok(cluster.status()?.nodes.iter().any(|node| !node.up)))?;
    check_too_much_is_refused(&cluster.nodes[0])?;
    cluster.cli(&["node", "remove", "n2", "--yes"])?.success()?;
    wait_until("the limits to rise", || Ok(limit(&cluster.nodes[0])? == before))
}

/// A control group below that of this process, which is removed when this is dropped.
struct Cgroup {
    dir: PathBuf,
}

impl Cgroup {
    fn with_memory(name: &str, bytes: usize) -> Result<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup")?;
        let own = |label| memberships.lines().find_map(|line| Some(line.split_once(label)?.1));
        let (parent, file) = match own(":memory:") {
            Some(group) => (format!("/sys/fs/cgroup/memory{group}"), "memory.limit_in_bytes"),
            None => (format!("/sys/fs/cgroup{}", own("0::").context("no control group")?), "memory.max"),
        };
        let cgroup =
            Self { dir: Path::new(&parent).join(format!("ringleader-{}-{name}", std::process::id())) };
        let created =
            fs::create_dir(&cgroup.dir).and_then(|()| fs::write(cgroup.dir.join(file), bytes.to_string()));
        created.with_context(|| {
            format!("this needs root, and the memory controller for the children of {parent}")
        })?;
        Ok(cgroup)
    }

    fn entry(&self) -> String {
        format!("echo $$ > '{}/cgroup.procs'", self.dir.display())
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.dir);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask overload`"]
fn a_control_group_of_256_mib_is_kept() -> Result<()> {
    let cgroups = ["n1", "n2", "n3"].map(|name| Cgroup::with_memory(name, 256 * MIB));
    let cgroups = cgroups.into_iter().collect::<Result<Vec<_>>>()?;
    let mut cluster = start_under(&cgroups.iter().map(Cgroup::entry).collect::<Vec<_>>())?;
    let mut crowd = Vec::new();
    for _ in 0..600 {
        crowd.push(cluster.nodes[0].client()?);
    }
    crowd.iter_mut().try_for_each(|client: &mut Client| client.send_raw(&[b'x'; 4000]))?;
    flood(&cluster, 24, 200, 1000, 300 * MIB)?;
    flood(&cluster, 300, 1, MIB, 200 * MIB)?;
    flood(&cluster, 12, 1, LARGEST_VALUE_BYTES, 300 * MIB)?;
    cluster.nodes.iter().try_for_each(check_too_much_is_refused)?;
    verify(&mut cluster)?;
    for node in &mut cluster.nodes {
        println!(
            "{} peaked at {} MiB",
            node.name.clone(),
            node.process()?.peak_resident_bytes()? as usize / MIB
        );
    }
    let node = &mut cluster.nodes[0];
    node.kill();
    node.args.push("--memory=256MiB".into());
    check_start_fails(node, &["does not fit", "limited to 256.0 MiB (/sys/fs/cgroup"])
}
