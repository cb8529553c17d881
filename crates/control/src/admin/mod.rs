//! Operators' requests that this node is working on.

mod admission;
mod bootstrap;
mod status;
mod verify;

use std::collections::BTreeMap;
use std::sync::Arc;

use protocol::{
    Accepted, Access, Answer, CONTROL_GROUP, ChecksumReport, Completion, Failure, NodeId, Outbox, Refusal,
    Request, RequestId, Requester, Rpc, Submission, Topology, VolumeList, op,
};
use ring::GroupId;

pub use self::admission::no_cluster;
use self::bootstrap::Bootstrap;
use self::status::StatusQuery;
use self::verify::Verify;
pub use self::verify::requester;
use crate::peers::Peers;
use crate::rebalancing::preview_rebalance;

/// The rest of the node, as operators' requests see it.
pub struct AdminContext<'a> {
    pub topology: Option<&'a Topology>,
    pub peers: &'a Peers,
    pub outbox: &'a mut Outbox,
    pub rng: &'a mut fastrand::Rng,
    pub now_ms: u64,
}

impl AdminContext<'_> {
    fn submit(&mut self, id: RequestId, group: GroupId, access: Access, request: impl Rpc) {
        self.outbox.submit(Submission::new(Requester::Admin(id), group, access, request));
    }
}

type Reply = Result<Answer, Refusal>;

enum Task {
    Status(StatusQuery),
    Init(Bootstrap),
    Verify(Verify),
    /// Waits for the control group, and makes the reply of its response.
    Asked(fn(Completion) -> Reply),
    Done(Option<Reply>),
}

#[derive(Default)]
pub struct Admin {
    new: Vec<(RequestId, Request)>,
    tasks: BTreeMap<RequestId, Task>,
}

impl Admin {
    pub fn request(&mut self, id: RequestId, request: Request) {
        self.new.push((id, request));
    }

    /// Starts new requests, and answers those that are done.
    pub fn run(&mut self, context: &mut AdminContext) {
        for (id, request) in self.new.drain(..) {
            let task = start(id, request, context).unwrap_or_else(|refusal| Task::Done(Some(Err(refusal))));
            self.tasks.insert(id, task);
        }
        self.tasks.retain(|&request, task| {
            let reply = match task {
                Task::Status(query) => query.poll(context).map(|status| Ok(Answer::Status(status.into()))),
                Task::Init(bootstrap) => bootstrap.poll(context),
                Task::Verify(verify) => {
                    verify.poll(request, context).map(|verification| Ok(Answer::Verified(verification)))
                }
                Task::Asked(_) => None,
                Task::Done(reply) => reply.take(),
            };
            reply.map(|result| context.outbox.to_operators.push((request, result))).is_none()
        });
    }

    pub fn complete(&mut self, id: RequestId, completion: Completion) {
        match self.tasks.get_mut(&id) {
            Some(Task::Status(query)) => query.counted(completion),
            Some(Task::Verify(verify)) => verify.proposed(completion),
            Some(&mut Task::Asked(reply_to)) => {
                drop(self.tasks.insert(id, Task::Done(Some(reply_to(completion)))))
            }
            Some(Task::Init(_) | Task::Done(_)) | None => {}
        }
    }

    pub fn receive_checksum(&mut self, from: NodeId, checksum: &ChecksumReport) {
        for task in self.tasks.values_mut() {
            if let Task::Verify(verify) = task {
                verify.receive(from, checksum);
            }
        }
    }

    /// Returns the first topology of a new cluster once every node in it has voted for it.
    pub fn receive_vote(
        &mut self,
        from: NodeId,
        vote: Option<&Arc<Topology>>,
        outbox: &mut Outbox,
    ) -> Option<Arc<Topology>> {
        let bootstraps = self.tasks.values_mut().filter_map(|task| match task {
            Task::Init(bootstrap) => bootstrap.receive(from, vote, outbox),
            _ => None,
        });
        bootstraps.last()
    }
}

fn start(id: RequestId, request: Request, context: &mut AdminContext) -> Result<Task, Refusal> {
    Ok(match (request, context.topology) {
        (Request::Status, _) => Task::Status(StatusQuery::start(id, context)),
        (Request::Glance, _) => Task::Status(StatusQuery::default()),
        (Request::Init { groups, replicas }, _) => Task::Init(Bootstrap::start(groups, replicas, context)?),
        (_, None) => {
            return Err(Refusal::Invalid(no_cluster(context.peers)));
        }
        (Request::Verify, Some(topology)) => Task::Verify(Verify::new(topology, context.rng)),
        (Request::PlanRebalance, Some(topology)) => {
            Task::Done(Some(preview_rebalance(topology, context.peers).map(Answer::Planned)))
        }
        (Request::Volumes, Some(_)) => ask_control_group(id, Access::Read, op::ListVolumes, context),
        (Request::ChangeVolumes(change), Some(_)) => {
            ask_control_group(id, Access::Write, op::UpdateVolumes::Change(change), context)
        }
        (Request::Change(change), Some(_)) => {
            ask_control_group(id, Access::Write, op::ChangeCluster(change), context)
        }
    })
}

/// Sends a request to the control group.
fn ask_control_group<R: Rpc>(id: RequestId, access: Access, request: R, context: &mut AdminContext) -> Task
where
    R::Response: IntoReply,
{
    context.submit(id, CONTROL_GROUP, access, request);
    Task::Asked(|completion| completion.response_to::<R>().map_err(unavailable)?.into_reply())
}

/// A response of the control group that an operator waits for.
trait IntoReply {
    fn into_reply(self) -> Reply;
}

impl IntoReply for Result<Accepted, Refusal> {
    fn into_reply(self) -> Reply {
        self.map(Answer::Accepted)
    }
}

impl IntoReply for VolumeList {
    fn into_reply(self) -> Reply {
        Ok(Answer::Volumes(self))
    }
}

fn unavailable(failure: Failure) -> Refusal {
    let why = match failure {
        Failure::Rejected | Failure::Refused(_) | Failure::ClusterDown => {
            "has no quorum; nothing was changed"
        }
        Failure::Unknown => "has no quorum; the change may or may not take effect",
        Failure::Mismatch => "gave an answer that does not fit; the change may or may not take effect",
    };
    Refusal::Unavailable(format!("the control group {why}"))
}
