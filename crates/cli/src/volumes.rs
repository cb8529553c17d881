//! `ringleader volume`.

use anyhow::{Context, Result};
use api::bodies::{NewSize, NewVolume, Transport, VolumeAccess, VolumeSummary};
use bytesize::ByteSize;
use clap::Subcommand;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use protocol::{Accepted, VolumeState};
use ureq::http::Method;

use crate::client::{ANSWER_TIMEOUT, Client, json};
use crate::options::Options;
use crate::render::{escaped, table};
use crate::wait::Waiter;

#[derive(Subcommand)]
pub enum VolumeAction {
    /// Create a volume, and print the commands that attach it. It takes space only as it is written
    Create {
        name: String,
        /// Such as 100GiB
        #[arg(value_parser = parse_size)]
        size: u64,
        /// Let anyone who reaches a node's NVMe port read and write it
        #[arg(long)]
        no_auth: bool,
    },
    /// List the volumes
    List,
    /// Print the commands that attach a volume, with its secret
    Show { name: String },
    /// Grow a volume, also while it is attached
    Resize {
        name: String,
        #[arg(value_parser = parse_size)]
        size: u64,
    },
    /// Delete a volume that no host has attached, with all its data
    Delete { name: String },
}

pub fn run(action: VolumeAction, options: &Options) -> Result<()> {
    let client = options.client()?;
    match action {
        VolumeAction::Create { name, size, no_auth } => {
            let body = json(&NewVolume { name: name.clone(), bytes: size, no_auth });
            change(&client, Method::POST, "volumes", body, options)?;
            show(&client, &name, options).context("the volume is created: see `ringleader volume show`")
        }
        VolumeAction::List => {
            let volumes = list(&client)?;
            options.print(&volumes, &render_list(&volumes))
        }
        VolumeAction::Show { name } => show(&client, &name, options),
        VolumeAction::Resize { name, size } => {
            let accepted =
                change(&client, Method::PATCH, &path_of(&name), json(&NewSize { bytes: size }), options)?;
            options.print(&accepted, "Done. Now grow the file system, as with `resize2fs`.")
        }
        VolumeAction::Delete { name } => {
            options.confirm_risk(&format!("all data of volume {name} would be lost"))?;
            options.print(&change(&client, Method::DELETE, &path_of(&name), Vec::new(), options)?, "Done.")
        }
    }
}

pub fn list(client: &Client) -> Result<Vec<VolumeSummary>> {
    Ok(client.call(Method::GET, "volumes", Vec::new(), Some(ANSWER_TIMEOUT))?)
}

/// Makes a change, and waits until it has taken effect.
pub fn change(
    client: &Client,
    method: Method,
    path: &str,
    body: Vec<u8>,
    options: &Options,
) -> Result<Accepted> {
    let mut waiter = Waiter::new(options.timeout);
    let accepted =
        waiter.until_accepted(|| client.call(method.clone(), path, body.clone(), Some(ANSWER_TIMEOUT)))?;
    waiter
        .until_finished(client, &accepted)
        .context("the cluster goes on with the change, but this command stopped waiting")?;
    Ok(accepted)
}

fn show(client: &Client, name: &str, options: &Options) -> Result<()> {
    let access: VolumeAccess = client.call(Method::GET, &path_of(name), Vec::new(), Some(ANSWER_TIMEOUT))?;
    options.print(&access, &render_access(&access))
}

fn path_of(name: &str) -> String {
    format!("volumes/{}", utf8_percent_encode(name, NON_ALPHANUMERIC))
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    text.parse::<ByteSize>().map(|size| size.as_u64()).map_err(|_| "expected a size such as 512MiB or 100GiB")
}

fn render_list(volumes: &[VolumeSummary]) -> String {
    let row = |volume: &VolumeSummary| {
        let state = match (volume.state, volume.controllers) {
            (VolumeState::Restoring, _) => "restoring".into(),
            (_, 0) => "detached".into(),
            (_, 1) => "attached by 1 path".into(),
            (_, paths) => format!("attached by {paths} paths"),
        };
        let auth = if volume.auth { "secret" } else { "none" };
        [volume.name.clone(), ByteSize(volume.bytes).to_string(), state, auth.into(), volume.nqn.clone()]
    };
    table(["VOLUME", "SIZE", "STATE", "AUTH", "NQN"], volumes.iter().map(row))
}

fn render_access(VolumeAccess { summary, paths, .. }: &VolumeAccess) -> String {
    let mut text = format!("Volume {} has {}.", escaped(&summary.name), ByteSize(summary.bytes));
    if paths.is_empty() {
        text += &format!(
            " Its NQN is {}.\nNo node serves volumes yet: start some with --nvme-listen.",
            escaped(&summary.nqn)
        );
    }
    for (transport, heading) in [
        (Transport::Tcp, "To attach it, run all of these on the host"),
        (Transport::Rdma, "Or these, for RDMA"),
    ] {
        let lines = paths.iter().filter(|path| path.transport == transport);
        let lines: String = lines.map(|path| format!("\n  {}", escaped(&path.connect))).collect();
        if !lines.is_empty() {
            text += &format!("\n\n{heading}:{lines}");
        }
    }
    text
}
