//! Tests that run the real binary, on loopback.

mod backup;
mod clients;
mod configuration;
mod damage;
mod dev;
mod durability;
mod every_type;
mod fabric;
mod http;
mod http_data;
mod http_elements;
mod limits;
mod messages;
mod monitoring;
mod network;
mod observers;
mod overload;
mod refusals;
mod reshaping;
mod rust_client;
mod security;
mod support;
mod upgrades;
mod versions;
mod volumes;
mod workers;
