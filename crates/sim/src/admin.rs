//! What an operator does, as steps for scripts.

use protocol::{Accepted, Answer, Change, Refusal, Request, Role, Status};
use ring::GroupId;

use crate::script::PATIENCE_MS;
use crate::world::machine_named;
use crate::{MachineId, Shape, Sim, name_of};

/// The newest segment, the one before it, and one that a store need not flush for.
const QUIET_LOG_SEGMENTS: u32 = 3;

impl Sim {
    /// A node that is down or dies counts as unavailable.
    pub async fn request(&self, machine: MachineId, request: Request) -> Result<Answer, Refusal> {
        let answer = self.world().request(machine, request);
        answer.await.unwrap_or_else(|_| Err(Refusal::Unavailable("the node is down".into())))
    }

    pub async fn status(&self, machine: MachineId) -> Result<Status, String> {
        match self.request(machine, Request::Status).await {
            Ok(Answer::Status(status)) if status.cluster.is_some() => Ok(*status),
            other => Err(format!("n{machine} answers {other:?}")),
        }
    }

    pub async fn change(&self, machine: MachineId, change: Change) -> Result<Accepted, Refusal> {
        let answer = self.request(machine, Request::Change(change.clone())).await;
        self.world().note(format_args!("operator > n{machine}: {change:?}: {answer:?}"));
        answer.map(|answer| match answer {
            Answer::Accepted(accepted) => accepted,
            other => panic!("a change was answered with {other:?}"),
        })
    }

    /// Starts the machines of `shape`, each with all the others as its `--join` addresses.
    pub async fn start_machines(&self, shape: Shape) {
        let count = shape.voters + shape.routers;
        for id in 0..count {
            self.world().add_machine(if id < shape.voters { Role::Voter } else { Role::Router }, 0..count);
        }
        for site in [2, 2, 1, 0].into_iter().cycle().take(shape.observers) {
            self.world().add_observer(site, 0..count);
        }
        self.until_linked().await;
    }

    pub async fn until_linked(&self) {
        self.until("all machines are linked", |world| {
            world.machines().all(|id| world.machines().all(|peer| id == peer || world.is_linked(id, peer)))
        })
        .await;
    }

    pub async fn init(&self, machine: MachineId, shape: Shape) -> Result<Answer, Refusal> {
        self.request(machine, Request::Init { groups: shape.groups, replicas: shape.replicas }).await
    }

    /// Starts a cluster and waits until it is at rest.
    pub async fn found(&self, shape: Shape) {
        self.start_machines(shape).await;
        self.init(0, shape).await.expect("a first init succeeds");
        self.until_settled().await;
    }

    /// Waits until all running nodes agree on the topology, have a leader for each group, and no work is left.
    pub async fn until_settled(&self) -> Status {
        self.eventually(async || self.settled_status().await).await
    }

    pub(crate) async fn settled_status(&self) -> Result<Status, String> {
        let mut agreed: Option<Status> = None;
        for machine in self.machines() {
            if !self.world().is_running(machine) {
                continue;
            }
            let status = self.status(machine).await?;
            let has_control = status.control.as_ref().is_some_and(|control| control.leader.is_some());
            let agrees = agreed
                .as_ref()
                .is_none_or(|other| (&other.cluster, other.version) == (&status.cluster, status.version));
            // Over the slowest far links, a count of keys takes longer than `status` waits for it.
            let is_far = self.world().site(machine) > 0;
            let serves = status.is_serving() || is_far && status.is_led();
            if !(serves && has_control && status.work.is_empty() && agrees) {
                let Status { version, groups, control, work, .. } = status;
                return Err(format!("n{machine} is at version {version}: {work:?} {groups:?} {control:?}"));
            }
            agreed = Some(status);
        }
        agreed.ok_or_else(|| "no node runs".into())
    }

    /// The leader of a data group, once the cluster has settled.
    pub async fn leader(&self, group: GroupId) -> MachineId {
        let status = self.until_settled().await;
        let group = status.groups.iter().find(|status| status.id == group).expect("a data group");
        machine_named(group.leader.as_ref().expect("a settled group has a leader"))
    }

    /// Checks that replicas are equal, and that disks hold no former replica and no needless log.
    pub async fn check_at_rest(&self) {
        self.eventually(async || self.check_disks(&self.settled_status().await?)).await;
        let answer = self.within(PATIENCE_MS, self.request(self.any_machine(), Request::Verify)).await;
        let equal = matches!(&answer, Some(Ok(Answer::Verified(verification))) if verification.equal);
        assert!(equal, "replicas differ: {answer:?}");
    }

    fn check_disks(&self, status: &Status) -> Result<(), String> {
        let world = self.world();
        for id in world.machines() {
            let groups = status.groups.iter().chain(&status.control);
            let holders = groups.flat_map(|group| group.voters.iter().chain(&group.observers));
            let replicas = holders.filter(|name| **name == name_of(id)).count();
            let (stores, segments) = (world.store_count(id), world.log_segments(id));
            if stores != replicas || segments > QUIET_LOG_SEGMENTS {
                return Err(format!(
                    "n{id} has {stores} stores for {replicas} replicas, and {segments} log segments"
                ));
            }
        }
        Ok(())
    }
}
