//! Finding a cycle of negative cost, by the Bellman-Ford algorithm.
//!
//! Each edge stands for a small change, and a cycle for changes that fit together. A flow is the cheapest
//! when no negative cycle is left.

use std::array;

/// Costs compare by their first level, then by the second, and so on.
pub(crate) struct Edge<const LEVELS: usize, Change> {
    pub from: usize,
    pub to: usize,
    pub cost: [i32; LEVELS],
    /// `None` for an edge that only carries a cost.
    pub change: Option<Change>,
}

impl<const LEVELS: usize, Change> Edge<LEVELS, Change> {
    /// Charges, at one level, for each pair among the `count` units that pass from `from` to `to`. One more
    /// unit makes `count` more pairs, and one less undoes `count - 1`. So even counts are the cheapest.
    pub fn for_pairs(from: usize, to: usize, level: usize, count: i32) -> impl Iterator<Item = Self> {
        let edge = |from, to, pairs| {
            let cost = array::from_fn(|at| if at == level { pairs } else { 0 });
            Self { from, to, cost, change: None }
        };
        [Some(edge(from, to, count)), (count > 0).then(|| edge(to, from, 1 - count))].into_iter().flatten()
    }
}

/// Returns the changes along one such cycle.
pub(crate) fn negative_cycle<'a, const LEVELS: usize, Change: Copy + 'a>(
    vertex_count: usize,
    edges: impl Iterator<Item = &'a Edge<LEVELS, Change>> + Clone,
) -> Option<Vec<Change>> {
    let mut distances = vec![[0; LEVELS]; vertex_count];
    let mut arrivals: Vec<Option<&Edge<LEVELS, Change>>> = vec![None; vertex_count];
    loop {
        let mut last_improved = None;
        for edge in edges.clone() {
            let distance = array::from_fn(|level| distances[edge.from][level] + edge.cost[level]);
            if distance < distances[edge.to] {
                (distances[edge.to], arrivals[edge.to], last_improved) =
                    (distance, Some(edge), Some(edge.to));
            }
        }
        // A way back with as many steps as there are vertices ends within a cycle.
        let way_back = |vertex: usize| std::iter::successors(arrivals[vertex], |edge| arrivals[edge.from]);
        if let Some(start) = way_back(last_improved?).nth(vertex_count) {
            let rest = way_back(start.from).take_while(|edge| edge.to != start.to);
            return Some([start].into_iter().chain(rest).filter_map(|edge| edge.change).collect());
        }
    }
}
