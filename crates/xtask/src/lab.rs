//! `cargo xtask lab`: builds test targets on the host, and runs their ignored tests in the guest that
//! `lab/README.md` describes.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;

use crate::run_tool;

/// What runs in one boot.
struct Suite {
    name: &'static str,
    /// Test targets of any package, as for `cargo test --test`.
    targets: &'static [&'static str],
    timeout_seconds: u32,
    /// For `FABRIC_LAB_THREAD`.
    thread: &'static str,
}

const SUITES: &[Suite] = &[
    Suite {
        name: "rdma",
        targets: &["layouts", "connections", "links", "rdma"],
        timeout_seconds: 600,
        thread: "multi",
    },
    Suite { name: "nvme", targets: &["nvme_lab"], timeout_seconds: 900, thread: "single" },
];

/// Takes a filter and test programs. Runs them all, and fails if any does.
const GUEST_SCRIPT: &str = r#"filter=$1; shift; status=0
for program; do "$program" --ignored --nocapture --test-threads=1 "$filter" || status=1; done; exit $status"#;

#[derive(clap::Args)]
pub struct Options {
    /// [default: all]
    #[arg(value_parser = PossibleValuesParser::new(SUITES.iter().map(|suite| suite.name)))]
    suites: Vec<String>,
    /// Run only the tests whose name contains this
    #[arg(long, default_value = "")]
    filter: String,
}

pub fn run(options: Options) -> Result<()> {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize()?;
    let target = workspace.join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()));
    let script = workspace.join("lab/fabric-lab");
    run_tool(Command::new(&script).arg("setup"))?;
    let is_chosen =
        |suite: &&Suite| options.suites.is_empty() || options.suites.iter().any(|s| s == suite.name);
    for suite in SUITES.iter().filter(is_chosen) {
        let programs = build(suite)?;
        let counts = programs.iter().map(|program| count_tests(program, &options.filter));
        ensure!(counts.sum::<Result<usize>>()? > 0, "no test of the suite {} matches", suite.name);
        let mut guest = Command::new(&script);
        guest.current_dir(&workspace).env("FABRIC_OUT", target.join("lab").join(suite.name));
        guest.env("FABRIC_LAB_THREAD", suite.thread);
        guest.args(["run", "--timeout", &suite.timeout_seconds.to_string(), "--"]);
        guest.args(["sh", "-c", GUEST_SCRIPT, "sh", &options.filter]).args(programs);
        let status = guest.status().context("cannot start the lab")?;
        ensure!(status.success(), "the suite {} ended with {status}", suite.name);
    }
    Ok(())
}

/// Selects the whole workspace, so that it shares what `cargo test --workspace` has built.
fn build(suite: &Suite) -> Result<Vec<PathBuf>> {
    let mut cargo = crate::cargo();
    cargo.args(["test", "--workspace", "--no-run", "--message-format=json-render-diagnostics"]);
    cargo.args(suite.targets.iter().flat_map(|target| ["--test", target]));
    let output = cargo.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "cannot build the suite {}", suite.name);
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    let messages: Vec<serde_json::Value> = messages.collect::<Result<_, _>>()?;
    let program = |name: &&str| {
        let is_it = |m: &&serde_json::Value| m["target"]["name"] == *name && m["target"]["kind"][0] == "test";
        let path = messages.iter().filter(is_it).find_map(|message| message["executable"].as_str());
        path.map(PathBuf::from).with_context(|| format!("cargo built no test target {name}"))
    };
    suite.targets.iter().map(program).collect()
}

fn count_tests(program: &Path, filter: &str) -> Result<usize> {
    let list = Command::new(program).args(["--ignored", "--list", filter]).output()?;
    Ok(String::from_utf8_lossy(&list.stdout).lines().filter(|line| line.ends_with(": test")).count())
}
