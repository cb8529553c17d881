//! Stops a command halfway, by holding back its traffic to a node's HTTP port.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use anyhow::Result;
use testbed::{Node, Process, wait_until};

use crate::support::BINARY;

const MAX_CONNECTIONS: usize = 1000;

/// A proxy that closes once a number of bytes have passed, in both directions together.
pub struct Valve {
    address: SocketAddr,
    allowance: Arc<Allowance>,
}

struct Allowance {
    bytes: Mutex<usize>,
    raised: Condvar,
}

impl Valve {
    pub fn before(node: &Node, bytes: usize) -> Result<Self> {
        let (listener, upstream) = (TcpListener::bind("127.0.0.1:0")?, node.ports.http());
        let allowance = Arc::new(Allowance { bytes: Mutex::new(bytes), raised: Condvar::new() });
        let valve = Self { address: listener.local_addr()?, allowance: allowance.clone() };
        thread::spawn(move || {
            listener.incoming().take(MAX_CONNECTIONS).try_for_each(|client| {
                let (client, server) = (client?, TcpStream::connect(upstream)?);
                for (from, to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
                    let allowance = allowance.clone();
                    thread::spawn(move || allowance.pump(from, to));
                }
                io::Result::Ok(())
            })
        });
        Ok(valve)
    }

    /// Starts a subcommand, and returns once it is held up.
    pub fn hold(&self, args: &[&str], log: &Path) -> Result<Process> {
        let api = self.address.to_string();
        let process = Process::spawn(testbed::command(BINARY).args(args).args(["--api", &api]), log)?;
        wait_until("the valve to close", || Ok(*self.allowance.bytes.lock().unwrap() == 0))?;
        Ok(process)
    }

    pub fn open(&self) {
        *self.allowance.bytes.lock().unwrap() = usize::MAX;
        self.allowance.raised.notify_all();
    }
}

impl Allowance {
    fn pump(&self, mut from: TcpStream, mut to: TcpStream) -> io::Result<()> {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(read @ 1..) = from.read(&mut buffer) {
            let mut bytes = self.raised.wait_while(self.bytes.lock().unwrap(), |bytes| *bytes == 0).unwrap();
            *bytes = bytes.saturating_sub(read);
            drop(bytes);
            to.write_all(&buffer[..read])?;
        }
        to.shutdown(Shutdown::Both)
    }
}
