//! The lines of a transcript. A transaction is named by its home, that leader's term, and its number: `T1.1.2`.

use protocol::{Outcome, PrepareWork, TransactionId, TxnBody, TxnMessage, TxnReply, TxnRequest};
use ringleader_txn::Concluded;

pub fn message(message: &TxnMessage) -> String {
    let text = match &message.body {
        TxnBody::ToParticipant(request) => self::request(request),
        TxnBody::ToCoordinator(reply) => self::reply(reply),
        TxnBody::Inquire => "inquire".into(),
    };
    let TransactionId { home, term, number } = message.id;
    format!("{} > {} T{home}.{term}.{number} {text}", message.from, message.to)
}

fn request(request: &TxnRequest) -> String {
    match request {
        TxnRequest::Read(_, fetches) => format!("read {}", fetches.len()),
        TxnRequest::Upgrade(..) => "upgrade".into(),
        TxnRequest::Confirm(_) => "confirm".into(),
        TxnRequest::Prepare(prepare) => match &prepare.work {
            PrepareWork::Writes { writes, .. } if writes.is_durable() => "prepare writes".into(),
            PrepareWork::Writes { .. } => "prepare nothing".into(),
            PrepareWork::Parts(_) => "prepare commands".into(),
        },
        TxnRequest::Withdraw => "withdraw".into(),
        TxnRequest::Query => "query".into(),
        TxnRequest::Commit { units, is_final: false, .. } => format!("commit {units:?}"),
        TxnRequest::Commit { units, is_final: true, .. } => format!("commit {units:?} and forget"),
        TxnRequest::Abort => "abort".into(),
    }
}

fn reply(reply: &TxnReply) -> String {
    match reply {
        TxnReply::Read(_) => "rows".into(),
        TxnReply::Vote(vote) => {
            let has_run = |outcome: &Outcome| outcome.replies().is_some_and(|replies| replies.halt.is_none());
            let prepared = vote.outcomes.iter().filter(|(_, outcome)| has_run(outcome));
            format!("vote for {:?}", prepared.map(|(unit, _)| unit).collect::<Vec<_>>())
        }
        TxnReply::Restart => "restart".into(),
        TxnReply::DiskFull(_) => "disk full".into(),
        TxnReply::Wound => "wound".into(),
        TxnReply::Forgotten => "forgotten".into(),
    }
}

pub fn answer(batch: &Concluded) -> String {
    let text = match &batch.outcomes[..] {
        [outcome] if let Some(ran) = outcome.replies() => {
            ran.halt.as_ref().map_or_else(|| replies(&ran.bytes), |halt| format!("not run, {halt:?}"))
        }
        other => format!("{other:?}"),
    };
    let how = if batch.ticket.is_some() { "is answered" } else { "gets a receipt" };
    format!("request {} {how}: {text}", batch.name.number)
}

/// RESP, without the lengths.
pub fn replies(bytes: &[u8]) -> String {
    let lines = str::from_utf8(bytes).unwrap().lines().map(|line| if line == "$-1" { "nil" } else { line });
    lines.filter(|line| !line.starts_with(['$', '*'])).collect::<Vec<_>>().join(" ")
}
