//! TLS on the client and HTTP ports.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion};
use testbed::{Node, PATIENCE};

use super::call;
use crate::support::*;

/// Returns the paths of a new certificate and its key, saved as an editor on Windows would.
fn make_certificate(dir: &Path, name: &str) -> Result<[String; 2]> {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let save = |kind, pem: String| -> Result<String> {
        let path = dir.join(format!("{name}-{kind}.pem"));
        fs::write(&path, format!("\u{feff}{}\r\n", pem.lines().collect::<Vec<_>>().join("\r\n")))?;
        Ok(path.display().to_string())
    };
    Ok([save("cert", made.cert.pem())?, save("key", made.signing_key.serialize_pem())?])
}

fn connect(
    node: &Node,
    certificate: &str,
    version: &'static SupportedProtocolVersion,
) -> Result<StreamOwned<ClientConnection, TcpStream>> {
    let (pem, mut roots) = (fs::read_to_string(certificate)?, RootCertStore::empty());
    roots.add_parsable_certificates(transport::parse_certificates(pem.trim_start_matches('\u{feff}'))?);
    let config = ClientConfig::builder_with_provider(transport::crypto_provider());
    let config =
        config.with_protocol_versions(&[version])?.with_root_certificates(roots).with_no_client_auth();
    let socket = TcpStream::connect(node.ports.client())?;
    socket.set_read_timeout(Some(PATIENCE))?;
    Ok(StreamOwned::new(ClientConnection::new(Arc::new(config), "127.0.0.1".try_into()?)?, socket))
}

#[test]
fn both_ports_speak_tls_and_nothing_else() -> Result<()> {
    let mut cluster = one_node().build()?;
    let ([cert, key], [other, _]) =
        (make_certificate(cluster.dir(), "a")?, make_certificate(cluster.dir(), "b")?);
    let node = &mut cluster.nodes[0];
    node.args = vec![format!("--tls-cert={cert}"), format!("--tls-key={key}")];
    node.start()?;
    let api = format!("https://{}", node.ports.http());
    let cli = |args: &[&str]| testbed::run(testbed::command(BINARY).args(args).args(["--api", &api]));
    cli(&["init", "--replicas", "1", "--ca", &cert])?.success()?;
    assert_refused(&cli(&["status", "--ca", &other])?, &["invalid peer certificate"]);
    assert_refused(&cli(&["status"])?, &["invalid peer certificate", "--ca"]);
    assert_refused(&cli(&["status", "--ca", &key])?, &["no PEM certificate"]);
    assert_refused(&node.cli(&["status"])?, &["https://"]);
    assert_refused(&node.cli(&["status", "--ca", &cert])?, &["--ca needs"]);
    assert!(call(&mut node.client()?, "PING").is_err());

    // More than any buffer on the way holds, and all sent before a reply is read.
    let value = random_bytes(1, 3 << 20);
    let bulk = [format!("${}\r\n", value.len()).as_bytes(), &value, b"\r\n"].concat();
    for version in [&TLS12, &TLS13] {
        let (mut stream, mut replies) = (connect(node, &cert, version)?, Vec::new());
        stream.write_all(&resp::encode_request(&[b"SET", b"k", &value]))?;
        stream.write_all(b"GET k\r\nGET k\r\nGET k\r\nQUIT\r\n")?;
        stream.read_to_end(&mut replies)?;
        assert!(replies == [b"+OK\r\n", &bulk.repeat(3)[..], b"+OK\r\n"].concat());
    }

    let mut stream = connect(node, &cert, &TLS13)?;
    stream.write_all(b"INCR n\r\nINCR n\r\n")?;
    stream.conn.send_close_notify();
    stream.flush()?;
    assert_eq!(std::io::read_to_string(stream)?, ":1\r\n:2\r\n");
    Ok(())
}

#[test]
fn unusable_files_are_refused_without_quoting_them() -> Result<()> {
    let mut cluster = one_node().build()?;
    let ([cert, key], [_, other]) =
        (make_certificate(cluster.dir(), "a")?, make_certificate(cluster.dir(), "b")?);
    let node = &mut cluster.nodes[0];
    for (files, phrase) in [
        (&[&cert][..], "both --tls-cert and --tls-key"),
        (&[&key, &key], "no PEM certificate"),
        (&[&cert, &cert], "no PEM private key"),
        (&[&cert, &other], "does not belong"),
    ] {
        node.args =
            ["cert", "key"].iter().zip(files).map(|(flag, file)| format!("--tls-{flag}={file}")).collect();
        check_start_fails(node, &[phrase])?;
    }
    assert!(!node.log().contains(fs::read_to_string(key)?.lines().nth(1).unwrap()));
    Ok(())
}
