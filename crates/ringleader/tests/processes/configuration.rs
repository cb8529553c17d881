//! Flags, variables and files.

use std::fs;

use anyhow::Result;
use testbed::Client;

use crate::support::*;

#[test]
fn a_flag_wins_over_a_variable_which_wins_over_the_file() -> Result<()> {
    let mut cluster =
        one_node().env("RINGLEADER_NAME", "from-variable").env("RINGLEADER_SITE", "from-variable").build()?;
    let path = cluster.dir().join("node.toml");
    let file = "name = 'from-file'\nsite = 'from-file'\nadvertise = 'localhost:7'\nelection_timeout = '1s'\n\
                max-clients = 77\njoin = ['localhost:1', 'localhost:2']\n";
    fs::write(&path, file)?;
    set_env(&mut cluster.nodes[0], "RINGLEADER_CONFIG", &path.to_string_lossy());
    cluster.start_all()?;
    cluster.init()?;

    let status: serde_json::Value = serde_json::from_str(&cluster.cli(&["status", "--json"])?.success()?)?;
    let (node, shown) = (&cluster.nodes[0], &status["nodes"][0]);
    assert_eq!([&shown["name"], &shown["site"], &shown["addr"]], ["n1", "from-variable", "localhost:7"]);
    assert_eq!(shown["peer_addr"], format!("localhost:{}", node.ports.peer().port()));
    let setting = node.client()?.call(&["CONFIG", "GET", "maxclients"])?;
    assert_eq!(setting.as_elements().and_then(|pair| pair[1].as_bytes()), Some(&b"77"[..]));
    Ok(())
}

#[test]
fn files_saved_on_windows_work() -> Result<()> {
    let (dir, ports) = (tempfile::tempdir()?, testbed::Ports::reserve()?);
    let save = |name: &str, text: &str| {
        fs::write(dir.path().join(name), format!("\u{feff}{text}\n").replace('\n', "\r\n"))
    };
    save("password", &format!("{PASSWORD} "))?;
    save("node.toml", &format!("dir = 'data'\nlisten = '{}'\npassword-file = 'password'", ports.client()))?;
    let mut serve = testbed::command(BINARY);
    serve.args(["serve", "--config", "node.toml"]).current_dir(&dir);
    let _node = testbed::Process::spawn(&mut serve, &dir.path().join("log"))?;
    let mut client = testbed::retry("the node", || Client::connect(ports.client()))?;
    assert_eq!(client.call(&["AUTH", PASSWORD])?, ok());
    Ok(())
}

#[test]
fn a_bad_file_is_refused_with_its_name_and_the_cause() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let utf16: Vec<_> = "\u{feff}dir = 'data'".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (flag, content, cause) in [
        ("--config", &b"memroy = '1GiB'"[..], "unknown key \"memroy\""),
        ("--config", b"password = 'hunter2'", "password-file"),
        ("--config", b"site = 'a'\npassword = hunter2", "line 2"),
        ("--config", b"memory = '1MiB'", "at least 32"),
        ("--config", b"max-clients = 1.5", "max-clients"),
        ("--config", b"max-clients = 1\nmax_clients = 2", "twice"),
        ("--config", &utf16, "UTF-16"),
        ("--password-file", &utf16, "UTF-16"),
        ("--password-file", b"\n", "empty"),
        ("--cluster-key-file", b"hunter2\nand more", "several lines"),
    ] {
        fs::write(dir.path().join("the-file"), content)?;
        let output = testbed::run(
            testbed::command(BINARY).args(["serve", "--dir", "data", flag, "the-file"]).current_dir(&dir),
        )?;
        assert_refused(&output, &["the-file", cause]);
        assert!(!output.stderr.contains("hunter2"), "{output:?}");
    }
    Ok(())
}
