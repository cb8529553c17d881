//! The lines of a transcript. A transaction is named by its home, that leader's term, and its number: `T1.1.2`.

use protocol::{Outcome, Ticket, TransactionId, TxnBody, TxnMessage, TxnReply, TxnRequest};

pub fn message(message: &TxnMessage) -> String {
    let text = match &message.body {
        TxnBody::ToParticipant(request) => match request {
            TxnRequest::Acquire(_) => "acquire",
            TxnRequest::Read(_) => "read",
            TxnRequest::Prepare { writes, .. } if writes.is_durable() => "prepare writes",
            TxnRequest::Prepare { .. } => "prepare nothing",
            TxnRequest::Commit(_) => "commit",
            TxnRequest::Abort => "abort",
        },
        TxnBody::ToCoordinator(reply) => match reply {
            TxnReply::Read(_) => "rows",
            TxnReply::NotServed => "not served",
            TxnReply::Prepared(_) => "vote yes",
            TxnReply::Restart => "restart",
            TxnReply::InDoubt => "in doubt",
            TxnReply::Busy => "busy",
            TxnReply::DiskFull(_) => "disk full",
        },
        TxnBody::Inquire => "inquire",
    };
    let TransactionId { home, term, number } = message.id;
    format!("{} > {} T{home}.{term}.{number} {text}", message.from, message.to)
}

pub fn answer(ticket: Ticket, outcomes: &[Outcome]) -> String {
    let text = match outcomes {
        [outcome] if outcome.replies().is_some_and(|ran| ran.halt.is_some()) => "not run".into(),
        [outcome] if let Some(ran) = outcome.replies() => replies(&ran.bytes),
        other => format!("{other:?}"),
    };
    format!("request {} is answered: {text}", ticket.number)
}

/// RESP, without the lengths.
pub fn replies(bytes: &[u8]) -> String {
    let lines = str::from_utf8(bytes).unwrap().lines().map(|line| if line == "$-1" { "nil" } else { line });
    lines.filter(|line| !line.starts_with(['$', '*'])).collect::<Vec<_>>().join(" ")
}
