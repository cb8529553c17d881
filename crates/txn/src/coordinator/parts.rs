//! A transaction of requests that their clients' nodes have split, and that the participants evaluate.

use std::collections::BTreeMap;

use control::Leader;
use protocol::{
    Lane, LockMode, LockRequest, Operation, Parts, PrepareWork, TransactionId, Unit, UnitPart, op,
};
use ring::GroupId;

use super::commit::Proposal;
use super::queues::Start;
use crate::directory::Directory;
use crate::program::Setting;
use crate::records::Plan;

pub(super) fn propose(
    id: TransactionId,
    start: Start,
    setting: &Setting,
    directory: &dyn Directory,
) -> Proposal {
    let (mut units, mut by_group) = (Vec::new(), BTreeMap::<GroupId, (Leader, Vec<UnitPart>)>::new());
    let operations = start
        .batches
        .iter()
        .flat_map(|(origin, batch)| batch.operations.iter().map(|operation| (*origin, operation)));
    for (unit, (origin, operation)) in (0 as Unit..).zip(operations) {
        let parts = if let Operation::Split(op::Split(parts)) = operation { &parts[..] } else { &[] };
        let leaders: Option<Vec<_>> = parts.iter().map(|(group, _)| directory.leader(*group)).collect();
        let led = parts.iter().zip(leaders.unwrap_or_default());
        let mut groups = Vec::with_capacity(parts.len());
        for ((group, part), leader) in led {
            let part = UnitPart { unit, origin, part: part.clone(), may_publish: groups.is_empty() };
            by_group.entry(*group).or_insert((leader, Vec::new())).1.push(part);
            groups.push(*group);
        }
        units.push(groups);
    }
    let are_chained = start.queue.lane == Lane::Ordered;
    let room_bytes = setting.rooms.values().min().copied().unwrap_or(0) / by_group.len().max(1);
    let work = |parts| PrepareWork::Parts(Parts { parts, are_chained, now_us: setting.now_us, room_bytes });
    Proposal {
        id,
        locks: LockRequest {
            age: start.age,
            mode: LockMode::Exclusive,
            may_wait: are_chained,
            is_long: false,
            is_first: true,
        },
        units,
        work: by_group.into_iter().map(|(group, (leader, parts))| (group, (leader, work(parts)))).collect(),
        plan: if are_chained { Plan::Chained } else { Plan::Independent },
        fetched_code: Vec::new(),
        start,
    }
}
