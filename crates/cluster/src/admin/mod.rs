//! Operators' requests that this node is working on.

mod admission;
mod founding;
mod status;
mod verify;

use std::collections::BTreeMap;
use std::sync::Arc;

use replication::{Checksum, NodeId};
use ring::GroupId;

pub(crate) use self::admission::no_cluster;
use self::founding::Founding;
use self::status::Census;
use self::verify::Verify;
use crate::control::preview_rebalance;
use crate::mail::Mail;
use crate::operation::{Lane, Operation, Outcome};
use crate::peers::Peers;
use crate::router::{Access, Failure, Router, Waiter};
use crate::topology::{CONTROL_GROUP, Topology};
use crate::volumes::Errand;
use crate::{Answer, Output, Refusal, Request, RequestId};

/// The rest of the node, as operators' requests see it.
pub(crate) struct Desk<'a> {
    pub topology: Option<&'a Topology>,
    pub peers: &'a Peers,
    pub router: &'a mut Router,
    pub mail: &'a mut Mail,
    pub rng: &'a mut fastrand::Rng,
    pub now_ms: u64,
}

impl Desk<'_> {
    fn submit(&mut self, id: RequestId, group: GroupId, access: Access, operation: Operation) {
        self.router.submit(group, access, Lane::Narrow, operation, Waiter::Admin(id), self.now_ms);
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
pub(crate) struct Admin {
    new: Vec<(RequestId, Request)>,
    tasks: BTreeMap<RequestId, Task>,
}

impl Admin {
    pub fn request(&mut self, id: RequestId, request: Request) {
        self.new.push((id, request));
    }

    /// Starts new requests, and answers those that are done.
    pub fn run(&mut self, desk: &mut Desk) {
        for (id, request) in self.new.drain(..) {
            let task = start(id, request, desk).unwrap_or_else(|refusal| Task::Change(Some(Err(refusal))));
            self.tasks.insert(id, task);
        }
        self.tasks.retain(|&request, task| {
            let reply = match task {
                Task::Status(census) => census.poll(desk).map(|status| Ok(Answer::Status(status.into()))),
                Task::Init(founding) => founding.poll(desk),
                Task::Verify(verify) => {
                    verify.poll(request, desk).map(|verification| Ok(Answer::Verified(verification)))
                }
                Task::Change(reply) => reply.take(),
            };
            reply.map(|result| desk.mail.outputs.push(Output::Answer { request, result })).is_none()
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

    pub fn receive_checksum(&mut self, from: NodeId, checksum: &Checksum) {
        for task in self.tasks.values_mut() {
            if let Task::Verify(verify) = task {
                verify.receive(from, checksum);
            }
        }
    }

    /// Returns a founding topology once every node in it is pledged to it.
    pub fn receive_pledge(
        &mut self,
        from: NodeId,
        pledge: Option<&Arc<Topology>>,
        mail: &mut Mail,
    ) -> Option<Arc<Topology>> {
        let foundings = self.tasks.values_mut().filter_map(|task| match task {
            Task::Init(founding) => founding.receive(from, pledge, mail),
            _ => None,
        });
        foundings.last()
    }
}

pub(crate) use self::verify::requester;

fn start(id: RequestId, request: Request, desk: &mut Desk) -> Result<Task, Refusal> {
    Ok(match (request, desk.topology) {
        (Request::Status, _) => Task::Status(Census::start(id, desk)),
        (Request::Glance, _) => Task::Status(Census::default()),
        (Request::Init { groups, replicas }, _) => Task::Init(Founding::start(groups, replicas, desk)?),
        (_, None) => {
            return Err(Refusal::Invalid(no_cluster(desk.peers)));
        }
        (Request::Verify, Some(topology)) => Task::Verify(Verify::new(topology, desk.rng)),
        (Request::PlanRebalance, Some(topology)) => {
            Task::Change(Some(preview_rebalance(topology, desk.peers).map(Answer::Planned)))
        }
        (Request::Volumes, Some(_)) => {
            desk.submit(id, CONTROL_GROUP, Access::Read, Operation::Volumes(Errand::List));
            Task::Change(None)
        }
        (Request::ChangeVolumes(change), Some(_)) => {
            desk.submit(id, CONTROL_GROUP, Access::Write, Operation::Volumes(Errand::Change(change)));
            Task::Change(None)
        }
        (Request::Change(change), Some(_)) => {
            desk.submit(id, CONTROL_GROUP, Access::Write, Operation::Change(change));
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
