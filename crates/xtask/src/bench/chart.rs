//! Charts, as SVG. Texts must hold no markup.

use super::table::count;

const COLOURS: [&str; 2] = ["#0969da", "#bc4c00"];
const LEFT: f64 = 80.0;
const RIGHT: f64 = 620.0;
const TOP: f64 = 50.0;
const BOTTOM: f64 = 330.0;
const LEGEND_TOP: f64 = 390.0;

pub struct Line {
    pub name: String,
    pub is_dashed: bool,
    /// One for each size.
    pub values: Vec<f64>,
}

/// Writes against cluster size. Lines share a colour in pairs.
pub fn lines(title: &str, sizes: &[u16], lines: &[Line]) -> String {
    let highest = lines.iter().flat_map(|line| &line.values).copied().fold(10.0, f64::max);
    let step = grid_step(highest);
    let steps = (highest / step).ceil();
    let x = |index: usize| LEFT + 20.0 + (RIGHT - LEFT - 40.0) * index as f64 / (sizes.len() - 1) as f64;
    let y = |value: f64| BOTTOM - (BOTTOM - TOP) * value / (step * steps);
    let middle = LEFT.midpoint(RIGHT);
    let mut parts = vec![
        text(middle, 24.0, "middle", title),
        text(LEFT - 8.0, TOP - 16.0, "end", "writes/s"),
        text(middle, BOTTOM + 38.0, "middle", "nodes"),
    ];
    for value in (0..=steps as u32).map(|index| f64::from(index) * step) {
        parts.push(polyline([(LEFT, y(value)), (RIGHT, y(value))], r##"stroke="#ddd""##));
        parts.push(text(LEFT - 8.0, y(value) + 4.0, "end", &count(value)));
    }
    parts.extend(
        sizes
            .iter()
            .enumerate()
            .map(|(index, size)| text(x(index), BOTTOM + 20.0, "middle", &size.to_string())),
    );
    for (index, line) in lines.iter().enumerate() {
        let (colour, dashes) =
            (COLOURS[index / 2 % COLOURS.len()], if line.is_dashed { "6 4" } else { "none" });
        let style = format!(r#"stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}""#);
        parts.push(polyline(
            line.values.iter().enumerate().map(|(index, &value)| (x(index), y(value))),
            &style,
        ));
        let (left, top) = (LEFT + 270.0 * (index % 2) as f64, LEGEND_TOP + 20.0 * (index / 2) as f64);
        parts.extend([
            polyline([(left, top), (left + 26.0, top)], &style),
            text(left + 32.0, top + 4.0, "start", &line.name),
        ]);
    }
    document(title, 430.0, &parts)
}

/// A bar for each ratio, to the right of 1 or to its left, on a scale of doublings.
pub fn bars(title: &str, ratios: &[(String, f64)]) -> String {
    const ROW: f64 = 18.0;
    const NAMES_END: f64 = 330.0;
    let x = |ratio: f64| NAMES_END + 130.0 + 45.0 * ratio.log2().clamp(-2.0, 3.3);
    let bottom = TOP + ROW * ratios.len() as f64;
    let mut parts = vec![text(NAMES_END, 24.0, "middle", title)];
    for ratio in [0.25, 0.5, 1.0, 2.0, 4.0, 8.0] {
        parts.push(polyline([(x(ratio), TOP - ROW / 2.0), (x(ratio), bottom)], r##"stroke="#ddd""##));
        parts.push(text(x(ratio), bottom + ROW, "middle", &format!("{ratio}x")));
    }
    for (index, (name, ratio)) in ratios.iter().enumerate() {
        let (y, colour) = (TOP + ROW * index as f64, COLOURS[usize::from(*ratio < 1.0)]);
        parts.extend([
            text(NAMES_END, y + 4.0, "end", name),
            polyline([(x(1.0), y), (x(*ratio), y)], &format!(r#"stroke="{colour}" stroke-width="12""#)),
            text(x(ratio.max(1.0)) + 5.0, y + 4.0, "start", &format!("{ratio:.2}x")),
        ]);
    }
    document(title, bottom + 2.0 * ROW, &parts)
}

fn document(title: &str, height: f64, parts: &[String]) -> String {
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 660 {height}\" font-family=\"sans-serif\" font-size=\"13\">\n\
         <title>{title}</title>\n<rect width=\"660\" height=\"{height}\" fill=\"white\"/>\n{}\n</svg>\n",
        parts.join("\n")
    )
}

/// A round number that divides the axis into at most six parts.
fn grid_step(highest: f64) -> f64 {
    let unit = 10_f64.powf((highest / 6.0).log10().floor());
    [1.0, 2.0, 5.0]
        .map(|factor| factor * unit)
        .into_iter()
        .find(|step| step * 6.0 >= highest)
        .unwrap_or(10.0 * unit)
}

fn text(x: f64, y: f64, anchor: &str, content: &str) -> String {
    format!(r#"<text x="{x:.0}" y="{y:.0}" text-anchor="{anchor}">{content}</text>"#)
}

fn polyline(points: impl IntoIterator<Item = (f64, f64)>, style: &str) -> String {
    let points: Vec<_> = points.into_iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
    format!(r#"<polyline points="{}" fill="none" {style}/>"#, points.join(" "))
}
