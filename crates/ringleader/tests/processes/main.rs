//! Tests that run the real binary, on loopback.

mod backup;
mod clients;
mod configuration;
mod damage;
mod dev;
mod durability;
mod fabric;
mod http;
mod http_data;
mod messages;
mod monitoring;
mod network;
mod observers;
mod refusals;
mod reshaping;
mod rust_client;
mod security;
mod support;
mod volumes;
