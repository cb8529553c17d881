//! Network addresses as operators write them.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::num::NonZeroU16;
use std::str::FromStr;

use anyhow::{Context, Result};

const MAX_HOST_BYTES: usize = 253;

/// `HOST:PORT`, where an IPv6 host is in brackets.
#[derive(Clone, Debug)]
pub struct Address {
    host: String,
    port: u16,
}

/// `HOST` or `HOST:PORT`.
#[derive(Clone, Debug)]
pub struct Advertised {
    host: String,
    port: Option<u16>,
}

impl Address {
    pub fn with_port_offset(&self, offset: u16) -> Option<Self> {
        Some(Self { host: self.host.clone(), port: self.port.checked_add(offset)? })
    }

    pub fn is_wildcard(&self) -> bool {
        self.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
    }

    /// Over TCP. Only listening shows whether RDMA works there too.
    pub fn into_path(self) -> volume::Path {
        volume::Path { host: self.host, port: self.port, rdma: false }
    }

    pub fn resolve(&self) -> Result<SocketAddr> {
        let resolved = (self.host.as_str(), self.port).to_socket_addrs();
        let first = resolved.with_context(|| format!("cannot resolve {self}"))?.next();
        first.with_context(|| format!("{self} has no address"))
    }
}

impl Advertised {
    pub fn without_port(&self) -> Self {
        Self { host: self.host.clone(), port: None }
    }

    pub fn or_port_of(&self, listen: &Address) -> Address {
        Address { host: self.host.clone(), port: self.port.unwrap_or(listen.port) }
    }
}

impl FromStr for Advertised {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') && text.parse::<Ipv6Addr>().is_err() => {
                (host, Some(port))
            }
            _ => (text, None),
        };
        let unbracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        let is_name = (1..=MAX_HOST_BYTES).contains(&host.len())
            && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
        if !is_name && unbracketed.parse::<Ipv6Addr>().is_err() {
            return Err("expected a host name or IP address, as in db1:6379, 10.0.0.1:6379 or [::1]:6379");
        }
        let port = port.map(str::parse).transpose().map_err(|_| "the port must be from 1 to 65535")?;
        Ok(Self { host: unbracketed.to_owned(), port: port.map(NonZeroU16::get) })
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let Advertised { host, port } = text.parse()?;
        Ok(Self { host, port: port.ok_or("expected HOST:PORT, as in db1:6379 or [::1]:6379")? })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') {
            write!(formatter, "[{host}]:{port}")
        } else {
            write!(formatter, "{host}:{port}")
        }
    }
}

/// Addresses with commas between them.
#[derive(Clone, Debug, Default)]
pub struct AddressList(pub Vec<String>);

impl FromStr for AddressList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        let parse = |item: &str| item.parse::<Address>().map_err(|cause| format!("{item:?}: {cause}"));
        items.map(|item| Ok(parse(item)?.to_string())).collect::<Result<_, _>>().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_print_as_they_were_written() {
        for text in ["db-1.example:1", "10.0.0.1:6379", "[::1]:65535"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn malformed_addresses_are_refused() {
        for text in
            ["", "6379", ":6379", "db", "db:", "db:0", "db:65536", "::1", "[::1]", "http://db:1", "a b:1"]
        {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }

    #[test]
    fn an_advertised_host_takes_the_listening_port() {
        let listen = "[::]:7".parse().unwrap();
        for (text, expected) in [("db", "db:7"), ("db:8", "db:8"), ("::1", "[::1]:7"), ("[::1]", "[::1]:7")] {
            assert_eq!(text.parse::<Advertised>().unwrap().or_port_of(&listen).to_string(), expected);
        }
    }
}
