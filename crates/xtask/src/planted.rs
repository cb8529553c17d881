//! `cargo xtask planted`: plants known bugs in a copy of the source, one at a time, and expects the
//! simulation's random seeds to find each. A bug that only costs time, or needs a rare order of events, names its test.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::{find_or_install, run_tool, target_dir};

const PATCHES: &str = "crates/sim/planted";

#[derive(clap::Args)]
pub struct Options {
    /// Bugs, by the name of their patch in crates/sim/planted [default: all]
    bugs: Vec<String>,
    /// How many seeds may pass before a bug counts as missed
    #[arg(long, default_value_t = 500)]
    seeds: u64,
    /// Only check that the patches still apply
    #[arg(long)]
    check: bool,
}

struct Bed {
    workspace: PathBuf,
    /// The copy. It lasts from run to run, and so does what was built from it.
    source: PathBuf,
}

pub fn run(options: Options) -> Result<()> {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let bed = Bed { workspace, source: target_dir()?.join("planted") };
    let bugs = if options.bugs.is_empty() { bed.all_bugs()? } else { options.bugs };
    bugs.iter().try_for_each(|bug| bed.plant(bug))?;
    if options.check {
        return Ok(());
    }
    bed.restore()?;
    let healthy = bed.source.join("healthy-sim");
    fs::copy(bed.build()?, &healthy)?;
    let mut missed = Vec::new();
    println!("| Bug | First seed to fail | Its complaint |\n| --- | --- | --- |");
    for bug in &bugs {
        bed.plant(bug)?;
        if let Some(test) = bed.named_test(bug)? {
            match bed.fails(&test)? {
                true => println!("| {bug} | | `cargo test {test}` fails |"),
                false => missed.push(bug),
            }
            continue;
        }
        match first_failure(&bed.build()?, &format!("0..{}", options.seeds))? {
            Some((seed, complaint)) => {
                let control = first_failure(&healthy, &format!("{seed}..{}", seed + 1))?;
                ensure!(control.is_none(), "seed {seed} fails without a planted bug too: {control:?}");
                println!("| {bug} | {seed} | {complaint:.100} |");
            }
            None => missed.push(bug),
        }
    }
    ensure!(missed.is_empty(), "neither {} seeds nor a named test found {missed:?}", options.seeds);
    Ok(())
}

impl Bed {
    fn all_bugs(&self) -> Result<Vec<String>> {
        let mut bugs = Vec::new();
        for entry in fs::read_dir(self.workspace.join(PATCHES))? {
            bugs.extend(entry?.file_name().to_string_lossy().strip_suffix(".patch").map(str::to_owned));
        }
        bugs.sort();
        Ok(bugs)
    }

    /// Writes only the files that differ, so that cargo rebuilds no more than it must.
    fn restore(&self) -> Result<()> {
        let list = ["ls-files", "--cached", "--others", "--exclude-standard"];
        let files = Command::new("git").args(list).current_dir(&self.workspace).output()?;
        ensure!(files.status.success(), "cannot list the source files with git");
        for file in String::from_utf8(files.stdout)?.lines() {
            let (wanted, copy) =
                (fs::read(self.workspace.join(file)).context(file.to_owned())?, self.source.join(file));
            if fs::read(&copy).ok().as_ref() != Some(&wanted) {
                fs::create_dir_all(copy.parent().expect("it is in the copy"))?;
                fs::write(copy, wanted)?;
            }
        }
        Ok(())
    }

    fn plant(&self, bug: &str) -> Result<()> {
        self.restore()?;
        let mut patch = Command::new(find_or_install("patch", "patch")?);
        patch.args(["--strip=1", "--batch", "--forward", "--silent", "--no-backup-if-mismatch"]);
        patch.arg(format!("--input={PATCHES}/{bug}.patch")).current_dir(&self.source);
        run_tool(&mut patch).with_context(|| format!("mend {PATCHES}/{bug}.patch"))
    }

    /// The arguments of `cargo test` in a line that starts with `Test:`.
    fn named_test(&self, bug: &str) -> Result<Option<String>> {
        let patch = fs::read_to_string(self.workspace.join(format!("{PATCHES}/{bug}.patch")))?;
        Ok(patch.lines().find_map(|line| line.strip_prefix("Test: ")).map(str::to_owned))
    }

    fn fails(&self, test: &str) -> Result<bool> {
        run_tool(self.cargo("test").args(test.split(' ')).arg("--no-run"))?;
        Ok(!self.cargo("test").args(test.split(' ')).output()?.status.success())
    }

    fn cargo(&self, subcommand: &str) -> Command {
        let mut cargo = crate::cargo();
        cargo.args([subcommand, "--quiet", "--target-dir", "target"]);
        cargo.env("RUSTFLAGS", "--cap-lints allow").current_dir(&self.source);
        cargo
    }

    fn build(&self) -> Result<PathBuf> {
        run_tool(self.cargo("build").args(["--package", "ringleader-sim"]))?;
        Ok(self.source.join("target/debug/ringleader-sim"))
    }
}

/// The seed, and the first line of its panic.
fn first_failure(sim: &Path, seeds: &str) -> Result<Option<(u64, String)>> {
    let run = Command::new(sim).args(["--seeds", seeds]).stdout(Stdio::null()).output()?;
    if run.status.success() {
        return Ok(None);
    }
    let report = String::from_utf8_lossy(&run.stderr);
    let seed =
        report.lines().find_map(|line| line.strip_prefix("seed ")?.split_once(" failed")?.0.parse().ok());
    let complaint = report.lines().skip_while(|line| !line.contains("panicked at")).nth(1);
    let failure = seed.zip(complaint.map(str::to_owned));
    failure.map(Some).with_context(|| format!("the simulation failed without naming a seed: {report}"))
}
