//! Progress bars, which show only on a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub fn progress_bar(doing: &'static str, keys: u64) -> ProgressBar {
    bar("{msg} {bar:30} {human_pos} of {human_len} keys, {eta} left", doing, keys)
}

pub fn byte_progress_bar(doing: &'static str, bytes: u64) -> ProgressBar {
    bar("{msg} {bar:30} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left", doing, bytes)
}

fn bar(template: &str, doing: &'static str, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are fixed");
    ProgressBar::new(length).with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear)
}
