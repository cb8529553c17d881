//! The storage engine and the log, without a node around them, against a model.
//!
//! Processes live on one disk, one after another. Each meets a fault, and then a kill or a power loss. In an
//! *audited* life the disk is also copied before every sync, rename and removal, and each copy must recover from a
//! power loss at that point.

pub mod life;
mod model;
mod recovery;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use lossy_fs::{Action, Disk, Files, Mishap, Mount, Survival};
use testbed::Process;

use self::life::{DISK_FAILED, Plan, Task};
use self::model::Promises;
use crate::Setting;

/// For each seed. More follow until audited lives have reached every kind of work.
const LIVES: usize = 16;
const MAX_LIVES: usize = 400;
const AUDITED_EVERY: usize = 4;
const STEPS: usize = 25;
const FULL_FOR: Duration = Duration::from_millis(150);

#[derive(clap::Args)]
pub struct PowerLossOptions {
    /// How many seeds power-loss tries, counting up from --seed
    #[arg(long, default_value_t = 1)]
    pub seeds: u64,
    /// Have power-loss leave out the syncs of paths that end like this, to see it fail
    #[arg(long, value_name = "END")]
    pub skip_syncs: Option<String>,
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// The process gets no further.
    Halt,
    IoError,
    FullDisk {
        free_bytes: usize,
        copies_on_write: bool,
    },
}

/// A fault that waits for one action in one directory.
#[derive(Clone, Copy, Debug)]
struct Trap {
    fault: Fault,
    action: Action,
    directory: &'static str,
    /// How many such actions pass before.
    passes: usize,
}

impl Trap {
    fn draw(rng: &mut Rng) -> Self {
        let free_bytes = if rng.bool() { 0 } else { rng.usize(..200_000) };
        let faults =
            [Fault::Halt, Fault::IoError, Fault::FullDisk { free_bytes, copies_on_write: rng.bool() }];
        // Each with about how often it comes in a life.
        let places = [
            (Action::Sync, "/log", 30),
            (Action::Sync, "/log", 6),
            (Action::Write, "/log", 30),
            (Action::Sync, "/stores", 80),
            (Action::Sync, "/stores", 80),
            (Action::Write, "/stores", 50),
            (Action::Rename, "/stores", 12),
            (Action::Remove, "/stores", 10),
            (Action::Read, "/stores", 1000),
        ];
        let (action, directory, count) = rng.choice(places).expect("there are places");
        Self {
            fault: rng.choice(faults).expect("there are faults"),
            action,
            directory,
            passes: rng.usize(..count),
        }
    }

    fn springs(&mut self, action: Action, path: &Path) -> bool {
        let is_here = action == self.action && path.starts_with(self.directory);
        is_here && self.passes.checked_sub(1).map(|passes| self.passes = passes).is_none()
    }
}

/// The disk just before an action, and what had been promised by then.
struct Point {
    action: Action,
    path: PathBuf,
    files: Files,
    promises: Result<Promises>,
}

/// A mounted disk, and the promises made of it.
struct Bench {
    disk: Disk,
    dir: PathBuf,
    promises: PathBuf,
    log: PathBuf,
    _mount: Mount,
}

impl Bench {
    fn new(setting: &Setting, name: &str) -> Result<Self> {
        let (disk, dir) = (Disk::new(0), Path::new("/run").join(name));
        fs::create_dir(&dir)?;
        let _mount = disk.mount(&dir).context("cannot mount a FUSE file system")?;
        let log = setting.logs.join(format!("{name}.log"));
        Ok(Self { disk, promises: dir.with_extension("json"), dir, log, _mount })
    }

    fn start(&self, model_seed: u64, task: Task) -> Result<Process> {
        let plan = Plan { dir: self.dir.clone(), promises: self.promises.clone(), model_seed, task };
        let mut command = testbed::command(std::env::current_exe()?);
        fs::write(&self.log, "")?;
        Process::spawn(command.arg("--life").arg(serde_json::to_string(&plan)?), &self.log)
    }

    fn output(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default().trim().into()
    }
}

struct Trial<'a> {
    seed: u64,
    rng: Rng,
    live: Bench,
    copy: Bench,
    options: &'a PowerLossOptions,
    /// What audited lives have done.
    reached: BTreeMap<&'static str, u64>,
    faults: BTreeMap<&'static str, u64>,
}

pub fn run(setting: &Setting, options: &PowerLossOptions) -> Result<()> {
    for seed in (setting.seed..).take(options.seeds as usize) {
        let (live, copy) =
            (Bench::new(setting, &format!("live-{seed}"))?, Bench::new(setting, &format!("copy-{seed}"))?);
        live.disk.inspect(|files| *files = Files::new(seed));
        Promises::default().save(&live.promises)?;
        let (reached, faults) = Default::default();
        let trial = Trial { seed, rng: Rng::with_seed(seed), live, copy, options, reached, faults };
        trial.run().with_context(|| format!("seed {seed}"))?;
    }
    Ok(())
}

impl Trial<'_> {
    fn run(mut self) -> Result<()> {
        let mut lives = 0;
        while lives < LIVES || self.reached.values().any(|&count| count == 0) {
            ensure!(lives < MAX_LIVES, "some work was never reached: {:?}", self.reached);
            let (trap, is_audited) = (Trap::draw(&mut self.rng), lives % AUDITED_EVERY == 0);
            self.live_once(trap, is_audited).with_context(|| format!("life {lives}, with {trap:?}"))?;
            lives += 1;
        }
        let list = |counts: &BTreeMap<_, _>| {
            counts.iter().map(|(what, count)| format!("{count} {what}")).collect::<Vec<_>>().join(", ")
        };
        println!("  seed {}: {lives} lives met {}", self.seed, list(&self.faults));
        println!("  audited: {}", list(&self.reached));
        Ok(())
    }

    fn live_once(&mut self, trap: Trap, is_audited: bool) -> Result<()> {
        let (before, sprung) = (self.work_done()?, Arc::new(OnceLock::new()));
        let points = self.watch(trap, is_audited, sprung.clone());
        let mut process = self.live.start(self.seed, Task::Work { seed: self.rng.u64(..), steps: STEPS })?;
        let ended = testbed::retry("the life to end", || match (process.exit_status()?, sprung.get()) {
            (Some(status), _) => Ok(Some(status)),
            (None, Some(_)) if matches!(trap.fault, Fault::Halt) => Ok(None),
            (None, at) => {
                if at.is_some_and(|at| at.elapsed() > FULL_FOR) {
                    self.live.disk.inspect(|files| files.leave_room(None));
                }
                bail!("it still runs")
            }
        });
        process.begin_kill();
        self.live.disk.switch_off();
        drop(process);
        if let Some(status) = ended? {
            let is_excused = status.code() == Some(DISK_FAILED) && sprung.get().is_some();
            ensure!(status.success() || is_excused, "{status}: {}", self.live.output());
        }
        if sprung.get().is_some() {
            *self
                .faults
                .entry(match trap.fault {
                    Fault::Halt => "halts",
                    Fault::IoError => "I/O errors",
                    Fault::FullDisk { .. } => "full disks",
                })
                .or_default() += 1;
        }
        self.live.disk.work();
        self.live.disk.inspect(|files| files.leave_room(None));
        // After a mere kill, what was not synced stays at risk.
        if self.rng.bool() {
            self.live.disk.lose_power(draw_survival(&mut self.rng));
        }
        if is_audited {
            for ((work, after), (_, before)) in self.work_done()?.into_iter().zip(before) {
                *self.reached.entry(work).or_default() += after - before;
            }
        }
        points.try_iter().try_for_each(|point| self.check(point))
    }

    /// Sets the trap, and sends out the points of an audited life.
    fn watch(
        &self,
        mut trap: Trap,
        is_audited: bool,
        sprung: Arc<OnceLock<Instant>>,
    ) -> mpsc::Receiver<Point> {
        let (sender, points) = mpsc::channel();
        let (promises, skipped) = (self.live.promises.clone(), self.options.skip_syncs.clone());
        self.live.disk.watch(move |action, path, files| {
            if is_audited && matches!(action, Action::Sync | Action::Rename | Action::Remove) {
                let (files, promises) = (files.fork(), Promises::load(&promises));
                // Nobody listens any more if a check has failed.
                let _ = sender.send(Point { action, path: path.into(), files, promises });
            }
            if trap.springs(action, path) && sprung.set(Instant::now()).is_ok() {
                match trap.fault {
                    Fault::Halt => return Some(Mishap::Hang),
                    Fault::IoError => return Some(Mishap::Failure),
                    Fault::FullDisk { free_bytes, copies_on_write } => {
                        files.copy_on_write(copies_on_write);
                        files.leave_room(Some(free_bytes));
                    }
                }
            }
            skipped.as_ref().filter(|&end| path.to_string_lossy().ends_with(end)).map(|_| Mishap::SkippedSync)
        });
        points
    }

    fn check(&mut self, Point { action, path, mut files, promises }: Point) -> Result<()> {
        let survival = draw_survival(&mut self.rng);
        files.leave_room(None);
        files.lose_power(survival);
        self.copy.disk.inspect(|copy| copy.replace(files));
        promises?.save(&self.copy.promises)?;
        // The log takes far longer to open, and is checked at each of its own points.
        let task = if path.starts_with("/stores") { Task::CheckStores } else { Task::CheckAll };
        let status = self.copy.start(self.seed, task)?.wait_for_exit()?;
        ensure!(
            status.success(),
            "power loss before {action:?} of {path:?}, {survival:?}: {}",
            self.copy.output()
        );
        *self.reached.entry("power losses").or_default() += 1;
        Ok(())
    }

    fn work_done(&self) -> Result<[(&'static str, u64); 5]> {
        let (tally, promises) = (self.live.disk.tally(), Promises::load(&self.live.promises)?);
        Ok([
            ("flushes", tally.renames_by("store-flush")),
            ("commits of merges", tally.renames_by("store-merge")),
            ("recycled segments", tally.renames_by("log-segments")),
            ("installs", promises.installs),
            ("destroys", promises.destroys),
        ])
    }
}

fn draw_survival(rng: &mut Rng) -> Survival {
    let mut chance = || rng.choice([0.0, 0.5, 0.5, 0.99, 1.0]).expect("there are chances");
    Survival { sectors: chance(), entries: chance() }
}
