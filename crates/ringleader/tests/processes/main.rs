//! Tests that run the real binary, on loopback.

mod clients;
mod configuration;
mod damage;
mod dev;
mod durability;
mod http;
mod network;
mod observers;
mod refusals;
mod reshaping;
mod rust_client;
mod support;
