//! The limit on open files.

use std::net::TcpStream;

use testbed::{Client, wait_until};

use super::*;

const LIMIT: usize = 640;
/// Of the 1,024 files that tests can count on, for each port.
const CROWD: usize = 230;

#[test]
fn crowds_on_every_port_leave_storage_its_files() -> Result<()> {
    let mut cluster = one_node().groups(8).with_nvme().args(&["--memory", "32MiB"]).build()?;
    run_under(&mut cluster.nodes[0], &format!("ulimit -n {LIMIT}"))?;
    cluster.start_all()?;
    cluster.init()?;
    let node = &mut cluster.nodes[0];
    let (mut writer, ports) = (node.client()?, &node.ports);
    let addresses = [ports.nvme(), ports.http(), ports.peer(), ports.client()];
    let crowd = addresses.iter().flat_map(|&address| (0..CROWD).map(move |_| TcpStream::connect(address)));
    let crowd = crowd.collect::<Result<Vec<_>, _>>()?;
    for key in 0..400 {
        ensure!(writer.call(&[b"SET", key.to_string().as_bytes(), &random_bytes(key, 100_000)])? == ok());
    }
    assert_error(&Client::connect(ports.client())?.receive()?, "ERR max number of clients");
    assert!(files(&node.dir.join("stores"))?.len() > 64, "too few tables were written");
    for key in 0..400 {
        assert!(writer.call(&["GET", &key.to_string()])?.as_bytes() == Some(&random_bytes(key, 100_000)[..]));
    }
    drop(crowd);
    wait_until("room for a client", || write_keys(node, 1..=1).map(|()| true))?;
    assert!(!node.log().contains("Too many open files"), "{}", node.log());
    Ok(())
}
