//! Creates, changes and verifies a cluster.

use std::net::SocketAddr;

use anyhow::{Context, Result, bail, ensure};
use api::bodies::Init;
use protocol::{Accepted, Change, Status};

use crate::client::{Client, Error};
use crate::options::Options;
use crate::render;
use crate::wait::Waiter;

/// For `dev`: creates the cluster if none of these nodes is in one, and waits until all of them serve.
pub fn bring_up(http: &[SocketAddr], password: Option<String>, init: Init) -> Result<()> {
    let clients: Vec<_> =
        http.iter().map(|http| Client::new(format!("http://{http}"), password.clone())).collect();
    let mut waiter = Waiter::new(None);
    let mut is_created = false;
    for client in &clients {
        is_created |= loop {
            match client.status() {
                Err(Error::NoAnswer { .. }) => waiter.pause("waiting for the nodes to start", None)?,
                status => break status?.cluster.is_some(),
            }
        };
    }
    if !is_created {
        waiter.until_accepted(|| clients[0].init(init))?;
    }
    clients.iter().try_for_each(|client| waiter.until_serving(client).map(drop))
}

pub fn init(init: Init, options: &Options) -> Result<()> {
    let (client, mut waiter) = (options.client()?, Waiter::new(options.timeout));
    waiter.until_listening(&client)?;
    waiter.until_accepted(|| client.init(init))?;
    let status = waiter.until_serving(&client).context("the cluster is created, but does not serve yet")?;
    drop(waiter);
    options.print(&status, &render::status(&status))
}

pub fn verify(options: &Options) -> Result<()> {
    let client = options.client()?;
    let verification = Waiter::new(options.timeout).until_accepted(|| client.verify())?;
    options.print(&verification, &render::verification(&verification))?;
    let replicas = verification.groups.iter().flat_map(|group| &group.replicas);
    if let Some(silent) = replicas.into_iter().find(|replica| replica.checksum.is_none()) {
        bail!("not every replica could be compared: node {} did not answer", render::escaped(&silent.node));
    }
    ensure!(verification.equal, "replicas differ");
    Ok(())
}

pub fn change(change: Change, options: &Options) -> Result<()> {
    let client = options.client()?;
    match &change {
        Change::RemoveGroup { group } => {
            options.confirm(&format!("Move all keys out of group {group} and remove it?"))?
        }
        Change::RemoveNode { node } => {
            options.confirm(&format!("Move all replicas off node {node} and remove it?"))?
        }
        _ => {}
    }
    let accepted = apply_and_wait(change, &client, options, |_| None)?;
    options.print(&accepted, &accepted.group.map_or("Done.".into(), |group| format!("Added group {group}.")))
}

/// `percent` gives the progress where the cluster's status has none for the change.
pub fn apply_and_wait(
    change: Change,
    client: &Client,
    options: &Options,
    percent: impl Fn(&Status) -> Option<u8>,
) -> Result<Accepted> {
    let mut waiter = Waiter::new(options.timeout);
    let accepted = waiter.until_accepted(|| client.change(change.clone()))?;
    waiter.until_finished_with(client, &accepted, percent).context(
        "the cluster goes on with the change (see `ringleader status`), but this command stopped waiting",
    )?;
    Ok(accepted)
}
