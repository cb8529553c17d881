//! `LCS`: the longest common subsequence of two strings.

use resp::Writer;

use crate::database::Database;
use crate::failure::{Checked, Outcome, Refusal, SYNTAX, ensure};
use crate::parse::{self, Args, Options};

/// Bounds time and memory. The shorter string then has under 4,096 bytes, so lengths fit a `u16`.
const MAX_TABLE_CELLS: usize = 1 << 24;

#[derive(Default)]
struct LcsOptions {
    length_only: bool,
    indexes: bool,
    with_run_lengths: bool,
    min_run_length: i64,
}

/// Consecutive bytes of the subsequence that are consecutive in both strings too.
struct Run {
    starts: [usize; 2],
    length: usize,
}

pub(crate) fn lcs(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (first, second) = (db.find(args[1])?, db.find(args[2])?);
    let (Ok(a), Ok(b)) = (first.string_or_empty(), second.string_or_empty()) else {
        return Err(Refusal::new("ERR The specified keys must contain string values").into());
    };
    let options = parse_options(Options(&args[3..]))?;
    // A longer string is refused, whatever the other one is.
    let (a, b) = (a.read(db, 0..MAX_TABLE_CELLS)?, b.read(db, 0..MAX_TABLE_CELLS)?);
    let runs = common_runs(&a, &b)?;
    let length = runs.iter().map(|run| run.length as i64).sum();
    if options.indexes {
        out.map(2);
        out.bulk("matches");
        write_runs(&runs, &options, out);
        out.bulk("len");
        out.integer(length);
    } else if options.length_only {
        out.integer(length);
    } else {
        out.bulk(runs.iter().rev().map(|run| &a[run.starts[0]..][..run.length]).collect::<Vec<_>>().concat());
    }
    Ok(())
}

fn parse_options(mut options: Options) -> Checked<LcsOptions> {
    let mut parsed = LcsOptions::default();
    while let Some(keyword) = options.keyword() {
        match keyword.bytes() {
            b"len" => parsed.length_only = true,
            b"idx" => parsed.indexes = true,
            b"withmatchlen" => parsed.with_run_lengths = true,
            b"minmatchlen" => parsed.min_run_length = parse::integer(options.value()?)?,
            _ => return Err(SYNTAX),
        }
    }
    let both = Refusal::new("ERR If you want both the length and indexes, please just use IDX.");
    ensure(!(parsed.length_only && parsed.indexes), both)?;
    Ok(parsed)
}

/// From the last run to the first. Among equally long subsequences it picks the one that Redis does.
fn common_runs(a: &[u8], b: &[u8]) -> Checked<Vec<Run>> {
    let (lengths, width) = (prefix_table(a, b)?, b.len() + 1);
    let mut runs: Vec<Run> = Vec::new();
    let (mut i, mut j) = (a.len(), b.len());
    while i > 0 && j > 0 {
        if a[i - 1] == b[j - 1] {
            let later = runs.pop_if(|run| run.starts == [i, j]).map_or(0, |run| run.length);
            (i, j) = (i - 1, j - 1);
            runs.push(Run { starts: [i, j], length: later + 1 });
        } else if lengths[(i - 1) * width + j] > lengths[i * width + j - 1] {
            i -= 1;
        } else {
            j -= 1;
        }
    }
    Ok(runs)
}

/// Row `i`, column `j` is the length of the answer for `a[..i]` and `b[..j]`.
fn prefix_table(a: &[u8], b: &[u8]) -> Checked<Vec<u16>> {
    let width = b.len() + 1;
    let cells = width.saturating_mul(a.len() + 1);
    if cells > MAX_TABLE_CELLS {
        return Err(format!(
            "ERR strings too long for LCS: their lengths multiply to over {MAX_TABLE_CELLS}"
        )
        .into());
    }
    let mut lengths = vec![0; cells];
    for (i, byte) in a.iter().enumerate() {
        let (above, row) = lengths[i * width..].split_at_mut(width);
        for (j, other) in b.iter().enumerate() {
            row[j + 1] = if byte == other { above[j] + 1 } else { above[j + 1].max(row[j]) };
        }
    }
    Ok(lengths)
}

fn write_runs(runs: &[Run], options: &LcsOptions, out: &mut Writer) {
    let long_enough = runs.iter().filter(|run| run.length as i64 >= options.min_run_length);
    out.array(long_enough.clone().count());
    for run in long_enough {
        out.array(2 + usize::from(options.with_run_lengths));
        for start in run.starts {
            out.array(2);
            out.integer(start as i64);
            out.integer((start + run.length - 1) as i64);
        }
        if options.with_run_lengths {
            out.integer(run.length as i64);
        }
    }
}
