//! Moves a link from TCP to RDMA, after its handshake.
//!
//! The node with the lower id listens for this one connection, and sends two fresh secrets through the
//! authenticated stream. The other calls with the first and is answered with the second. So each knows that
//! the RDMA connection leads to its peer, and a stranger's request gets no resources.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use framing::Offer;
use ring::rand::{SystemRandom, generate};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};
use verbs::{Connection, Event, Listener, Route, Watch};

use super::RdmaSettings;
use super::wire::{Channel, OPTIONS};
use crate::stream::{self, Stream};

/// After this long, a link stays on TCP.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

type Secret = [u8; 16];

impl From<&RdmaSettings> for Offer {
    fn from(settings: &RdmaSettings) -> Self {
        Self { site: settings.site.clone(), encrypts: settings.encrypts }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Invitation {
    address: SocketAddr,
    call: Secret,
    answer: Secret,
}

pub struct Upgrade {
    pub channel: Channel,
    pub keeps_tls: bool,
}

/// Why a link stays on TCP.
#[derive(Debug, thiserror::Error)]
pub enum NoUpgrade {
    #[error("RDMA needs two nodes of one site that both run with --transport rdma")]
    NotOffered,
    #[error(transparent)]
    Here(#[from] io::Error),
    #[error("at the peer: {}", .0.escape_debug())]
    There(String),
}

/// Both sides come to the same outcome, and exactly one of them `listens`. The outer error is a failure of the stream.
pub async fn upgrade(
    stream: &mut Stream,
    ours: Option<&RdmaSettings>,
    theirs: Option<&Offer>,
    listens: bool,
    patience: Duration,
) -> io::Result<Result<Upgrade, NoUpgrade>> {
    let Some((ours, theirs)) = ours.zip(theirs).filter(|(ours, theirs)| ours.site == theirs.site) else {
        return Ok(Err(NoUpgrade::NotOffered));
    };
    let channel = match listens {
        true => timeout(CONNECT_TIMEOUT * 2, invite(stream, ours, patience)).await??,
        false => timeout(CONNECT_TIMEOUT * 2, follow_invitation(stream, ours, patience)).await??,
    };
    Ok(channel.map(|channel| Upgrade { channel, keeps_tls: ours.encrypts || theirs.encrypts }))
}

async fn invite(
    stream: &mut Stream,
    settings: &RdmaSettings,
    patience: Duration,
) -> io::Result<Result<Channel, NoUpgrade>> {
    let address = settings.address.map_or_else(|| stream.local_ip(), Ok)?;
    let listening = listen(address, settings.type_of_service);
    stream.send(&listening.as_ref().map(|(_, invitation)| invitation).map_err(ToString::to_string)).await?;
    match listening {
        Ok((listener, invitation)) => agree(stream, answer(listener, invitation, patience), false).await,
        Err(error) => Ok(Err(error.into())),
    }
}

async fn follow_invitation(
    stream: &mut Stream,
    settings: &RdmaSettings,
    patience: Duration,
) -> io::Result<Result<Channel, NoUpgrade>> {
    match stream.receive().await? {
        Ok(invitation) => agree(stream, call(invitation, settings, patience), true).await,
        Err(cause) => Ok(Err(NoUpgrade::There(cause))),
    }
}

/// Runs this side's attempt, and exchanges the outcomes. A failure at the peer cuts the attempt short.
async fn agree(
    stream: &mut Stream,
    connecting: impl Future<Output = io::Result<Channel>>,
    is_caller: bool,
) -> io::Result<Result<Channel, NoUpgrade>> {
    let (framing, peer_gave_up) = (stream.framing(), Notify::new());
    let (mut reader, mut writer) = tokio::io::split(stream.io());
    let here = async {
        let outcome = tokio::select! {
            outcome = attempt(connecting, is_caller) => Some(outcome),
            () = peer_gave_up.notified() => None,
        };
        let failure = outcome.as_ref().and_then(|outcome| outcome.as_ref().err()).map(ToString::to_string);
        stream::send(&mut writer, framing, &failure).await.map(|()| outcome)
    };
    let there = async {
        let failure: Option<String> = stream::receive(&mut reader, framing).await?;
        Ok(failure.inspect(|_| peer_gave_up.notify_one()))
    };
    Ok(match tokio::try_join!(here, there)? {
        (Some(Ok(channel)), None) => Ok(channel),
        (Some(Err(error)), None) => Err(error.into()),
        (Some(Err(error)), Some(cause)) => {
            Err(io::Error::other(format!("{error}; {}", NoUpgrade::There(cause))).into())
        }
        (_, cause) => Err(NoUpgrade::There(cause.unwrap_or_default())),
    })
}

async fn attempt(
    connecting: impl Future<Output = io::Result<Channel>>,
    is_caller: bool,
) -> io::Result<Channel> {
    let deadline = Instant::now() + CONNECT_TIMEOUT;
    let silent = |_| io::Error::other(format!("no RDMA connection within {CONNECT_TIMEOUT:?}"));
    let mut channel = timeout_at(deadline, connecting).await.map_err(silent)??;
    let trial = timeout_at(deadline, channel.try_out(is_caller)).await;
    trial.unwrap_or_else(|elapsed| Err(elapsed.into())).map_err(|error| {
        io::Error::other(format!(
            "RDMA connects, but a full send fails ({error}): check the MTU of every hop"
        ))
    })?;
    Ok(channel)
}

/// Heartbeats go on over TCP when only the RDMA path dies, so the queue pair itself must notice.
fn open_channel(mut connection: Connection, patience: Duration) -> io::Result<Channel> {
    // An adapter may wait four times as long as it is told to.
    if let Err(error) = connection.give_up_after(patience / 4) {
        tracing::debug!("an RDMA link keeps the kernel's timeout: {error}");
    }
    Channel::new(connection)
}

fn listen(address: IpAddr, type_of_service: Option<u8>) -> io::Result<(Listener, Invitation)> {
    let listener = Listener::bind(SocketAddr::new(address, 0), type_of_service)?;
    let secret = || generate(&SystemRandom::new()).map_err(|_| io::Error::other("no random numbers"));
    let (call, answer) = (secret()?.expose(), secret()?.expose());
    let invitation = Invitation { address: listener.local_address(), call, answer };
    Ok((listener, invitation))
}

async fn answer(mut listener: Listener, invitation: Invitation, patience: Duration) -> io::Result<Channel> {
    let requests = Watch::new(&listener)?;
    let request = loop {
        match listener.next_request()? {
            Some(request) if starts_with(request.private_data(), &invitation.call) => break request,
            Some(_stranger) => tokio::task::yield_now().await,
            None => requests.changed().await?,
        }
    };
    let mut channel = open_channel(request.open(OPTIONS)?, patience)?;
    channel.connection.accept(&invitation.answer)?;
    established(&mut channel).await?;
    Ok(channel)
}

async fn call(invitation: Invitation, settings: &RdmaSettings, patience: Duration) -> io::Result<Channel> {
    let mut route = Route::resolve(settings.address, invitation.address, settings.type_of_service)?;
    let progress = Watch::new(&route)?;
    while !route.advance()? {
        progress.changed().await?;
    }
    let mut channel = open_channel(route.open(OPTIONS)?, patience)?;
    channel.connection.connect(&invitation.call)?;
    if !starts_with(&established(&mut channel).await?, &invitation.answer) {
        return Err(io::Error::other(format!("a stranger answered at {}", invitation.address.ip())));
    }
    Ok(channel)
}

/// Returns the peer's private data.
async fn established(channel: &mut Channel) -> io::Result<Vec<u8>> {
    let events = Watch::new(channel.connection.event_fd())?;
    loop {
        match channel.connection.next_event()? {
            Some(Event::Established { private_data }) => return Ok(private_data),
            Some(_) => return Err(io::Error::other("the RDMA connection was refused")),
            None => events.changed().await?,
        }
    }
}

/// Takes the same time wherever the first difference is.
fn starts_with(private_data: &[u8], secret: &Secret) -> bool {
    private_data
        .first_chunk()
        .is_some_and(|&start| u128::from_ne_bytes(start) == u128::from_ne_bytes(*secret))
}

#[test]
fn golden_bytes() {
    golden::Golden::default().with::<Result<Invitation, String>>("invitation").check("golden/wire-rdma.txt");
}
