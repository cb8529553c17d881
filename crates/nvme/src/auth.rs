//! DH-HMAC-CHAP with SHA-256, by which a host shows that it knows a volume's secret.
//!
//! There is no Diffie-Hellman exchange. It would guard a weak secret against guessing, and ours are random.

use hmac::{Hmac, Mac};
use sha2::Sha256;
use volume::Secret;

use crate::fields::Fields;

/// Dword 10 of Authentication Send and Receive.
pub const PROTOCOL: u32 = 0xe9_01_01_00;

const HASH_BYTES: usize = 32;
const HEADER_BYTES: usize = 16;
const OFFER_BYTES: usize = 64;
/// The room for hashes in an offer, and as much for groups.
const OFFERED_IDS: usize = 30;

const DH_HMAC_CHAP: u8 = 1;
const SHA_256: u8 = 1;
const NULL_GROUP: u8 = 0;

const NEGOTIATE: [u8; 2] = [0, 0x00];
const CHALLENGE: [u8; 2] = [1, 0x01];
const REPLY: [u8; 2] = [1, 0x02];
const CONTROLLER_SUCCESS: [u8; 2] = [1, 0x03];
const HOST_SUCCESS: [u8; 2] = [1, 0x04];
const HOST_FAILURE: [u8; 2] = [0, 0xf0];
const CONTROLLER_FAILURE: [u8; 2] = [0, 0xf1];

/// Why authentication failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cause(pub u8);

impl Cause {
    pub const WRONG_SECRET: Self = Self(1);
    pub const UNUSABLE_PROTOCOL: Self = Self(2);
    pub const NO_SECURE_CHANNEL: Self = Self(3);
    pub const UNUSABLE_HASH: Self = Self(4);
    pub const UNUSABLE_GROUP: Self = Self(5);
    pub const MALFORMED: Self = Self(6);
    pub const OUT_OF_TURN: Self = Self(7);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Challenge {
    pub sequence: u32,
    pub value: [u8; HASH_BYTES],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    /// It offers what this side uses.
    Negotiate,
    Challenge(Challenge),
    Reply([u8; HASH_BYTES]),
    ControllerSuccess,
    HostSuccess,
    HostFailure(Cause),
    ControllerFailure(Cause),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    pub transaction: u16,
    pub body: Body,
}

impl Message {
    /// `Err` is the failure to answer with.
    pub fn parse(bytes: &[u8]) -> Result<Self, Self> {
        let transaction = bytes.get(..6).map_or(0, |start| start.u16_at(4));
        let message = |body| Self { transaction, body };
        parse_body(bytes).map(message).map_err(|cause| message(Body::ControllerFailure(cause)))
    }

    pub fn encode(&self) -> Vec<u8> {
        let hash_bytes = HASH_BYTES as u8;
        let (kind, rest) = match self.body {
            Body::Negotiate => {
                let mut offer = [0; OFFER_BYTES];
                offer.set(0, [DH_HMAC_CHAP, 0, 1, 1, SHA_256]);
                (NEGOTIATE, [&[0, 1], &offer[..]].concat())
            }
            Body::Challenge(Challenge { sequence, value }) => {
                let choices = [hash_bytes, 0, SHA_256, NULL_GROUP, 0, 0];
                (CHALLENGE, [&choices[..], &sequence.to_le_bytes(), &value].concat())
            }
            Body::Reply(proof) => (REPLY, [&[hash_bytes][..], &[0; 9], &proof, &[0; HASH_BYTES]].concat()),
            Body::ControllerSuccess => (CONTROLLER_SUCCESS, [&[hash_bytes][..], &[0; 9]].concat()),
            Body::HostSuccess => (HOST_SUCCESS, vec![0; 10]),
            Body::HostFailure(cause) => (HOST_FAILURE, vec![1, cause.0]),
            Body::ControllerFailure(cause) => (CONTROLLER_FAILURE, vec![1, cause.0]),
        };
        [&kind[..], &[0, 0], &self.transaction.to_le_bytes(), &rest].concat()
    }
}

fn parse_body(bytes: &[u8]) -> Result<Body, Cause> {
    let start: &[u8; 8] = bytes.first_chunk().ok_or(Cause::MALFORMED)?;
    let hash = || {
        let hash = bytes
            .get(HEADER_BYTES..HEADER_BYTES + HASH_BYTES)
            .filter(|_| usize::from(start[6]) == HASH_BYTES);
        hash.map(|hash| hash.array_at(0)).ok_or(Cause::MALFORMED)
    };
    Ok(match start.array_at(0) {
        NEGOTIATE if start[6] != 0 => return Err(Cause::NO_SECURE_CHANNEL),
        NEGOTIATE => check_offers(&bytes[8..], start[7].into()).map(|()| Body::Negotiate)?,
        CHALLENGE => Body::Challenge(Challenge { value: hash()?, sequence: bytes.u32_at(12) }),
        REPLY => match (hash()?, bytes[8]) {
            (proof, 0) => Body::Reply(proof),
            // The host challenges the controller in turn, which has no secret of its own.
            _ => return Err(Cause::WRONG_SECRET),
        },
        CONTROLLER_SUCCESS => Body::ControllerSuccess,
        HOST_SUCCESS => Body::HostSuccess,
        HOST_FAILURE => Body::HostFailure(Cause(start[7])),
        CONTROLLER_FAILURE => Body::ControllerFailure(Cause(start[7])),
        _ => return Err(Cause::OUT_OF_TURN),
    })
}

fn check_offers(bytes: &[u8], count: usize) -> Result<(), Cause> {
    let offers = bytes.as_chunks::<OFFER_BYTES>().0.get(..count).ok_or(Cause::MALFORMED)?;
    let offer = offers.iter().find(|offer| offer[0] == DH_HMAC_CHAP).ok_or(Cause::UNUSABLE_PROTOCOL)?;
    let (hashes, groups) = offer[4..].split_at(OFFERED_IDS);
    let lists = |ids: &[u8], count: u8, id| ids.get(..count.into()).is_some_and(|ids| ids.contains(&id));
    match (lists(hashes, offer[2], SHA_256), lists(groups, offer[3], NULL_GROUP)) {
        (false, _) => Err(Cause::UNUSABLE_HASH),
        (_, false) => Err(Cause::UNUSABLE_GROUP),
        _ => Ok(()),
    }
}

/// What a proof is bound to, besides its challenge.
pub struct Parties<'a> {
    pub secret: &'a Secret,
    pub host: &'a str,
    pub subsystem: &'a str,
}

impl Parties<'_> {
    pub fn prove(&self, transaction: u16, challenge: &Challenge) -> [u8; HASH_BYTES] {
        self.mac(transaction, challenge).finalize().into_bytes().into()
    }

    fn mac(&self, transaction: u16, challenge: &Challenge) -> Hmac<Sha256> {
        Hmac::<Sha256>::new_from_slice(&self.secret.0)
            .expect("HMAC takes a key of any length")
            .chain_update(challenge.value)
            .chain_update(challenge.sequence.to_le_bytes())
            .chain_update(transaction.to_le_bytes())
            .chain_update(b"\0HostHost")
            .chain_update(self.host)
            .chain_update([0])
            .chain_update(self.subsystem)
    }
}

/// The controller's side of one queue's authentication.
#[derive(Default)]
pub(crate) struct Exchange {
    /// What the host is to fetch next.
    answer: Option<Message>,
    /// What it has fetched, and must reply to.
    asked: Option<(u16, Challenge)>,
}

impl Exchange {
    pub fn hear(&mut self, bytes: &[u8], parties: &Parties) {
        let asked = self.asked.take();
        let Message { transaction, body } = match Message::parse(bytes) {
            Ok(message) => message,
            Err(failure) => return self.answer = Some(failure),
        };
        let body = match (body, asked) {
            (Body::Negotiate, _) => {
                let sequence = u32::from_le_bytes(crate::random()).max(1);
                Body::Challenge(Challenge { sequence, value: crate::random() })
            }
            (Body::Reply(proof), Some((expected, challenge))) if transaction == expected => {
                match parties.mac(transaction, &challenge).verify_slice(&proof) {
                    Ok(()) => Body::ControllerSuccess,
                    Err(_) => Body::ControllerFailure(Cause::WRONG_SECRET),
                }
            }
            (Body::HostSuccess | Body::HostFailure(_), _) => return self.answer = None,
            _ => Body::ControllerFailure(Cause::OUT_OF_TURN),
        };
        self.answer = Some(Message { transaction, body });
    }

    pub fn take_answer(&mut self) -> Option<Message> {
        let answer = self.answer.take()?;
        if let Body::Challenge(challenge) = answer.body {
            self.asked = Some((answer.transaction, challenge));
        }
        Some(answer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PARTIES: Parties = Parties { secret: &Secret([7; 32]), host: "host", subsystem: "volume" };

    fn answer(exchange: &mut Exchange, body: Body) -> Body {
        exchange.hear(&Message { transaction: 9, body }.encode(), &PARTIES);
        Message::parse(&exchange.take_answer().unwrap().encode()).unwrap().body
    }

    fn challenge(exchange: &mut Exchange) -> Challenge {
        let Body::Challenge(challenge) = answer(exchange, Body::Negotiate) else { panic!("no challenge") };
        challenge
    }

    #[test]
    fn a_proof_counts_once_and_for_its_own_challenge() {
        let exchange = &mut Exchange::default();
        let reply = Body::Reply(PARTIES.prove(9, &challenge(exchange)));
        assert_eq!(answer(exchange, reply), Body::ControllerSuccess);
        assert_eq!(answer(exchange, reply), Body::ControllerFailure(Cause::OUT_OF_TURN));
        challenge(exchange);
        assert_eq!(answer(exchange, reply), Body::ControllerFailure(Cause::WRONG_SECRET));
    }

    #[test]
    fn a_host_cannot_declare_its_own_success() {
        let exchange = &mut Exchange::default();
        assert_eq!(answer(exchange, Body::ControllerSuccess), Body::ControllerFailure(Cause::OUT_OF_TURN));
    }

    #[test]
    fn an_offer_that_cannot_be_met_names_its_cause() {
        let offer = Message { transaction: 1, body: Body::Negotiate }.encode();
        let cases = [
            (6, Cause::NO_SECURE_CHANNEL),
            (7, Cause::MALFORMED),
            (8, Cause::UNUSABLE_PROTOCOL),
            (12, Cause::UNUSABLE_HASH),
            (42, Cause::UNUSABLE_GROUP),
        ];
        for (offset, cause) in cases {
            let mut changed = offer.clone();
            changed[offset] = 2;
            assert_eq!(Message::parse(&changed).unwrap_err().body, Body::ControllerFailure(cause));
        }
    }

    #[test]
    fn a_cut_message_is_malformed() {
        let reply = Message { transaction: 1, body: Body::Reply([1; HASH_BYTES]) }.encode();
        for end in 0..HEADER_BYTES + HASH_BYTES {
            assert_eq!(
                Message::parse(&reply[..end]).unwrap_err().body,
                Body::ControllerFailure(Cause::MALFORMED)
            );
        }
    }
}
