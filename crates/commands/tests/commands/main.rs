mod acl;
mod connection;
mod expiry;
mod keys;
mod keyspace;
mod slowlog;
mod strings;
mod support;
