//! `ringleader recover`: lets a stopped node go on without a majority that is lost for good.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use disaster_recovery::{RecoveryPlan, plan_recovery};
use process::terminal;
use ring::GroupId;
use worker::Recovery;

use crate::data_dir::DataDir;

#[derive(Args)]
pub struct RecoverFlags {
    /// The directory of a surviving node, which must be stopped
    #[arg(long)]
    dir: PathBuf,
    /// All nodes that will never return. Give the same list on every survivor
    #[arg(long, value_name = "A,B", value_delimiter = ',', required_unless_present = "force")]
    lost: Vec<String>,
    /// Go on although this node sees no need, as when it was down during the latest changes
    #[arg(long)]
    force: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Don't ask for confirmation
    #[arg(long, short)]
    yes: bool,
}

pub fn recover(flags: RecoverFlags) -> Result<()> {
    let dir = DataDir::open_existing(&flags.dir)?;
    let mut recovery = Recovery::default();
    wal::read(&dir.log(), &mut |position, batch| {
        recovery.replay(position, &batch);
        Ok(())
    })?;
    let plan = plan_recovery(&recovery, dir.identity.id, crate::versions::supported(), &flags.lost)?;
    if let Some(objection) = plan.objection.as_ref().filter(|_| !flags.force) {
        bail!(
            "{objection}. If another survivor has accepted this list, this node missed the latest changes: pass --force"
        );
    }

    eprint!("{}", risks(&plan));
    if !flags.yes {
        ensure!(io::stdin().is_terminal(), "nothing was changed: pass --yes to accept this");
        terminal::confirm(&match flags.lost.join(", ") {
            lost if lost.is_empty() => "Recover this node?".to_owned(),
            lost => format!("Go on without {lost} for good?"),
        })?;
    }
    let (mut log, _) = wal::open(&dir.log(), &mut |_, _| Ok(()))?;
    log.append(&plan.log_batch).and_then(|_| log.seal()).context("cannot record the recovery")?;

    let result = match flags.json {
        true => serde_json::to_string_pretty(&plan)?,
        false => next_steps(&plan, &dir.identity.name),
    };
    Ok(terminal::print(&result)?)
}

fn risks(plan: &RecoveryPlan) -> String {
    let line = |groups: &[GroupId], fate: &str| -> String {
        groups.iter().map(|group| format!("Group {group} {fate}.\n")).collect()
    };
    let unknown = |name| format!("This node has never heard of {name:?}: check the name.\n");
    String::from_iter(plan.unknown.iter().map(unknown))
        + &line(&plan.rolled_back, "may lose acknowledged writes: those that only the lost nodes had")
        + &line(&plan.emptied, "loses all its keys: none of its replicas is left")
        + "The latest changes to nodes, groups, the ring, users and volumes may be lost.\n"
        + "This is what this node knows. Another survivor may know more.\n"
}

fn next_steps(plan: &RecoveryPlan, name: &str) -> String {
    let next = match plan.survivors.join(", ") {
        others if others.is_empty() => "Start it.".to_owned(),
        others => format!("Once the same is done on {others}, start them all."),
    };
    format!(
        "Recovered {name}. {next} If any other node survives, recover it too, and start it before {name}. Never \
         start a lost node's old directory again."
    )
}
