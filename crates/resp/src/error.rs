/// The bytes are not RESP, or pass a limit. The stream cannot be resumed: report this and close it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("Protocol error: invalid multibulk length")]
    ArgumentCount,
    #[error("Protocol error: invalid bulk length")]
    BulkLength,
    #[error("Protocol error: expected '$', got '{}'", char::from(*.0))]
    ExpectedBulk(u8),
    #[error("Protocol error: invalid CRLF in request")]
    LineEnding,
    #[error("Protocol error: too big request")]
    RequestTooBig,
    #[error("Protocol error: over {most} {what}, which is the most that the cluster's memory limit allows")]
    BeyondMemory { most: usize, what: &'static str },
    #[error("Protocol error: too big inline request")]
    InlineTooBig,
    #[error("Protocol error: unbalanced quotes in request")]
    UnbalancedQuotes,
    #[error("Protocol error: unauthenticated multibulk length")]
    UnauthenticatedArgumentCount,
    #[error("Protocol error: unauthenticated bulk length")]
    UnauthenticatedBulkLength,
    #[error("Protocol error: malformed reply")]
    MalformedReply,
}
