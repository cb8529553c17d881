mod connection;
mod expiry;
mod keys;
mod keyspace;
mod strings;
mod support;
