//! Examples for `--help`, and shell completions.

use anyhow::Result;
use clap::Command;
use clap_complete::Shell;
use process::terminal;

/// By subcommand. Each line is a command and what it does. The binary's tests parse them all.
const EXAMPLES: &[(&str, &[(&str, &str)])] = &[
    (
        "",
        &[
            ("dev", "Run three nodes on this machine"),
            ("status", "Show the cluster"),
            ("backup shop.rlb", "Save all keys"),
            ("help serve", "Explain a command"),
        ],
    ),
    (
        "dev",
        &[
            ("dev", "Three nodes, from port 6379 on"),
            ("dev --nodes 5 --groups 4 --port 7000", "A larger cluster"),
        ],
    ),
    (
        "serve",
        &[
            ("serve --dir data", "One node on loopback. Then run `ringleader init --replicas 1`"),
            ("serve --dir data --listen db1:6379 --join db1:16379,db2:16379,db3:16379", "One node of three"),
            ("serve --config /etc/ringleader/node.toml", "Take the flags from a file"),
        ],
    ),
    ("recover", &[("recover --dir data --lost n2,n3", "Go on without two nodes that are lost for good")]),
    (
        "init",
        &[("init", "One group on three nodes"), ("init --groups 4 --api http://db1:8379", "Four groups")],
    ),
    ("status", &[("status --api http://db1:8379", "Ask another node"), ("status --json", "For a script")]),
    ("verify", &[("verify --timeout 1m", "Give up if the cluster is not ready within a minute")]),
    (
        "group",
        &[
            ("group add", "Add a group, with an even share of the keys"),
            ("group set-voters 2 n1,n2,n4", "Put group 2 on these nodes"),
            ("group set-leader 2 n4", "Have n4 lead it"),
            ("group remove 2", "Hand its keys to the other groups"),
        ],
    ),
    (
        "ring",
        &[
            ("ring add 32767 --group 2", "Give group 2 the arc that ends at this point"),
            ("ring remove 32767", "Give that arc to the next virtual node"),
        ],
    ),
    ("node", &[("node remove n3", "Retire a node, or forget a dead one")]),
    (
        "rebalance",
        &[
            ("rebalance", "Put new voters to use, or mend a group that one site can stop"),
            ("rebalance --dry-run", "Only show what would move"),
        ],
    ),
    (
        "upgrade",
        &[
            ("upgrade", "After the last node has the new build: ask, then raise the cluster version"),
            ("upgrade --yes --json", "The same from a script"),
        ],
    ),
    (
        "volume",
        &[
            ("volume create pg 100GiB", "Create a block device, and print how to attach it"),
            ("volume resize pg 200GiB", "Grow it while it is in use"),
            ("volume show pg", "Print how to attach it again"),
        ],
    ),
    (
        "fabric",
        &[
            ("fabric check --rdma-tos 106", "Is this host set up for lossless RDMA?"),
            ("fabric bench --api http://db1:8379", "Measure from the other nodes to db1"),
        ],
    ),
    (
        "backup",
        &[
            ("backup shop.rlb", "Save all keys as of this instant"),
            ("backup nightly.rlb --yes --json", "Replace the file, from a script"),
        ],
    ),
    (
        "restore",
        &[
            ("restore shop.rlb --api http://new1:8379", "Load an empty cluster"),
            ("restore shop.rlb --check", "Only check the file"),
        ],
    ),
    (
        "import",
        &[
            ("import redis://127.0.0.1:6390", "Copy every database"),
            ("import rediss://reader@old:6380 --source-password-file secret", "With TLS and a login"),
        ],
    ),
    (
        "completions",
        &[
            ("completions bash > ~/.local/share/bash-completion/completions/ringleader", "For bash"),
            ("completions fish > ~/.config/fish/completions/ringleader.fish", "For fish"),
        ],
    ),
];

pub fn with_examples(cli: Command) -> Command {
    EXAMPLES.iter().fold(cli, |cli, &(name, examples)| {
        let show = |(command, purpose): &(&str, &str)| format!("  # {purpose}\n  ringleader {command}");
        let text = format!("Examples:\n{}", examples.iter().map(show).collect::<Vec<_>>().join("\n\n"));
        if name.is_empty() {
            cli.after_help(text)
        } else {
            cli.mut_subcommand(name, |sub| sub.after_help(text))
        }
    })
}

pub fn print_completions(shell: Shell, mut cli: Command) -> Result<()> {
    // The generator panics if a write fails, as on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli, "ringleader", &mut script);
    Ok(terminal::print(String::from_utf8(script)?.trim_end())?)
}
