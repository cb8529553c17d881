//! Operators' requests that this node is working on.

mod admission;
mod founding;
mod status;
mod verify;

use std::collections::BTreeMap;
use std::sync::Arc;

use protocol::{
    Access, Answer, CONTROL_GROUP, ChecksumReport, Failure, NodeId, Operation, Outbox, Outcome, Refusal,
    Request, RequestId, Requester, Submission, Topology, VolumeRequest,
};
use ring::GroupId;

pub use self::admission::no_cluster;
use self::founding::Founding;
use self::status::Census;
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
    fn submit(&mut self, id: RequestId, group: GroupId, access: Access, operation: Operation) {
        self.outbox.submit(Submission::new(Requester::Admin(id), group, access, operation));
    }
}

type Reply = Result<Answer, Refusal>;

enum Task {
    Status(Census),
    Init(Founding),
    Verify(Verify),
    Change(Option<Reply>),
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
            let task = start(id, request, context).unwrap_or_else(|refusal| Task::Change(Some(Err(refusal))));
            self.tasks.insert(id, task);
        }
        self.tasks.retain(|&request, task| {
            let reply = match task {
                Task::Status(census) => census.poll(context).map(|status| Ok(Answer::Status(status.into()))),
                Task::Init(founding) => founding.poll(context),
                Task::Verify(verify) => {
                    verify.poll(request, context).map(|verification| Ok(Answer::Verified(verification)))
                }
                Task::Change(reply) => reply.take(),
            };
            reply.map(|result| context.outbox.to_operators.push((request, result))).is_none()
        });
    }

    pub fn complete(&mut self, id: RequestId, group: GroupId, result: Result<Outcome, Failure>) {
        match self.tasks.get_mut(&id) {
            Some(Task::Status(census)) => census.counted(group, result),
            Some(Task::Verify(verify)) => verify.proposed(group, result),
            Some(Task::Change(reply)) => *reply = Some(change_reply(result)),
            Some(Task::Init(_)) | None => {}
        }
    }

    pub fn receive_checksum(&mut self, from: NodeId, checksum: &ChecksumReport) {
        for task in self.tasks.values_mut() {
            if let Task::Verify(verify) = task {
                verify.receive(from, checksum);
            }
        }
    }

    /// Returns a founding topology once every node in it is pledged to it.
    pub fn receive_vote(
        &mut self,
        from: NodeId,
        pledge: Option<&Arc<Topology>>,
        outbox: &mut Outbox,
    ) -> Option<Arc<Topology>> {
        let foundings = self.tasks.values_mut().filter_map(|task| match task {
            Task::Init(founding) => founding.receive(from, pledge, outbox),
            _ => None,
        });
        foundings.last()
    }
}

fn start(id: RequestId, request: Request, context: &mut AdminContext) -> Result<Task, Refusal> {
    Ok(match (request, context.topology) {
        (Request::Status, _) => Task::Status(Census::start(id, context)),
        (Request::Glance, _) => Task::Status(Census::default()),
        (Request::Init { groups, replicas }, _) => Task::Init(Founding::start(groups, replicas, context)?),
        (_, None) => {
            return Err(Refusal::Invalid(no_cluster(context.peers)));
        }
        (Request::Verify, Some(topology)) => Task::Verify(Verify::new(topology, context.rng)),
        (Request::PlanRebalance, Some(topology)) => {
            Task::Change(Some(preview_rebalance(topology, context.peers).map(Answer::Planned)))
        }
        (Request::Volumes, Some(_)) => {
            context.submit(id, CONTROL_GROUP, Access::Read, Operation::Volumes(VolumeRequest::List));
            Task::Change(None)
        }
        (Request::ChangeVolumes(change), Some(_)) => {
            context.submit(
                id,
                CONTROL_GROUP,
                Access::Write,
                Operation::Volumes(VolumeRequest::Change(change)),
            );
            Task::Change(None)
        }
        (Request::Change(change), Some(_)) => {
            context.submit(id, CONTROL_GROUP, Access::Write, Operation::Change(change));
            Task::Change(None)
        }
    })
}

fn change_reply(result: Result<Outcome, Failure>) -> Reply {
    let fate = match result {
        Ok(Outcome::Changed(result)) => return result.map(Answer::Accepted),
        Ok(Outcome::Volumes(list)) => return Ok(Answer::Volumes(list)),
        Ok(_) | Err(Failure::ClusterDown) => "nothing was changed",
        Err(Failure::Unknown) => "the change may or may not take effect",
    };
    Err(Refusal::Unavailable(format!("the control group has no quorum; {fate}")))
}
