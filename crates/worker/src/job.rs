//! Work that runs off the event loop.

use group::WalkDone;

pub type Job = Box<dyn FnOnce() -> Done + Send>;

/// The result of a [`Job`], for [`crate::Worker::job_done`].
pub struct Done(pub(crate) Finished);

pub(crate) enum Finished {
    Replication(replication::Done),
    Walk(Result<WalkDone, replication::Fault>),
}
