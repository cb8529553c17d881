//! Markdown output.

use std::fmt;
use std::time::Duration;

pub struct Table {
    title: String,
    columns: Vec<&'static str>,
    rows: Vec<Vec<String>>,
    /// For the chart: each load, with Ringleader's rate divided by the best peer's.
    pub ratios: Vec<(String, f64)>,
}

impl Table {
    pub fn new(title: impl Into<String>, columns: &[&'static str]) -> Self {
        Self { title: title.into(), columns: columns.to_vec(), rows: Vec::new(), ratios: Vec::new() }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "### {}\n\n| {} |", self.title, self.columns.join(" | "))?;
        writeln!(f, "|{}", " --- |".repeat(self.columns.len()))?;
        self.rows.iter().try_for_each(|row| writeln!(f, "| {} |", row.join(" | ")))
    }
}

/// Rounded, with thousands separators.
pub fn count(number: f64) -> String {
    let mut text = format!("{number:.0}");
    for index in (1..=text.len().saturating_sub(3)).rev().step_by(3) {
        text.insert(index, ',');
    }
    text
}

pub fn millis(duration: Duration) -> String {
    format!("{:.2} ms", duration.as_secs_f64() * 1e3)
}

pub fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

/// Empty where there is nothing to compare.
pub fn ratio(ours: Option<f64>, theirs: f64) -> String {
    ours.map(|ours| format!("{:.2}x", ours / theirs)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    #[test]
    fn counts_have_thousands_separators() {
        let counts = [0.0, 999.4, 999.6, 123_456.0, 1_234_567.0].map(super::count);
        assert_eq!(counts, ["0", "999", "1,000", "123,456", "1,234,567"]);
    }
}
