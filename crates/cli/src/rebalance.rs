//! `ringleader rebalance`: shows the plan, asks, and waits while the cluster carries it out.

use anyhow::Result;
use clap::Args;
use process::terminal;
use protocol::{Change, RebalancePlan, ReplicaMove, Status};
use serde::Serialize;

use crate::changes::apply_and_wait;
use crate::options::Options;
use crate::render::{escaped, table};
use crate::wait::Waiter;

#[derive(Args)]
pub struct RebalanceArgs {
    /// Only show what would move
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    plan: &'a RebalancePlan,
    /// As in the answer to any change. `None` if none was asked for.
    version: Option<u64>,
}

pub fn run(args: RebalanceArgs, options: &Options) -> Result<()> {
    let (client, mut waiter) = (options.client()?, Waiter::new(options.timeout));
    let plan = waiter.until_accepted(|| client.rebalance_plan())?;
    drop(waiter);
    if args.dry_run || !plan.has_work() {
        return options.print(&Report { plan: &plan, version: None }, &describe(&plan));
    }
    if options.json {
        eprintln!("{}", describe(&plan));
    } else {
        terminal::print(&describe(&plan))?;
    }
    if !plan.moves.is_empty() && !plan.under_way {
        options.confirm("Move these replicas?")?;
    }
    let accepted = apply_and_wait(Change::Rebalance, &client, options, |status| percent_done(&plan, status))?;
    options.print(&Report { plan: &plan, version: Some(accepted.version) }, "Done.")
}

fn describe(plan: &RebalancePlan) -> String {
    let mut parts = Vec::new();
    if plan.under_way {
        parts.push("A rebalance is under way.".into());
    }
    if !plan.moves.is_empty() {
        let row = |ReplicaMove { group, from, to }: &ReplicaMove| {
            [if *group == 0 { "control".into() } else { group.to_string() }, from.join(","), to.join(",")]
        };
        parts.push("These replicas move, one group at a time. Then leaders even out.".into());
        parts.push(table(["GROUP", "FROM", "TO"], plan.moves.iter().map(row)));
    } else if plan.leaders_uneven {
        parts.push("No replica needs to move, but leaders do.".into());
    } else if !plan.under_way {
        parts.push("Nothing to do: replicas and leaders are as well spread as they can be.".into());
    }
    if !plan.left_out.is_empty() {
        let names = escaped(&plan.left_out.join(", "));
        parts.push(format!("Down or full, and so left out: {names}. Run this again when that has passed."));
    }
    parts.join("\n\n")
}

/// Groups move one at a time, so all moves that have begun are done, except the latest.
fn percent_done(plan: &RebalancePlan, status: &Status) -> Option<u8> {
    let has_begun = |planned: &&ReplicaMove| {
        let mut groups = status.groups.iter().chain(&status.control);
        groups.any(|group| {
            group.id == planned.group && planned.to.iter().all(|node| group.voters.contains(node))
        })
    };
    let done = plan.moves.iter().filter(has_begun).count().saturating_sub(1);
    Some((100 * done).checked_div(plan.moves.len())? as u8)
}
