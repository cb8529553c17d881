use std::collections::BTreeMap;

use super::*;
use crate::Edit;

#[derive(Clone, Default)]
struct Model(BTreeMap<Vec<u8>, Vec<u8>>);

impl Model {
    fn apply(&mut self, effect: Effect) {
        match effect {
            Effect::Put { key, value } => drop(self.0.insert(key.to_vec(), value.to_vec())),
            Effect::Delete { key } => drop(self.0.remove(key)),
            Effect::DeleteRange(range) => self.0.retain(|key, _| !range.contains(&key.as_slice())),
        }
    }

    /// Returns how many patches the entry had.
    fn apply_entry(&mut self, data: &[u8]) -> usize {
        let (mut patches, mut value) = (0, Vec::new());
        for edit in EntryHeader::decode(data).unwrap().1 {
            match edit.unwrap() {
                Edit::Effect(effect) => self.apply(effect),
                Edit::Patch(patch) => {
                    patch.apply(self.0.get(patch.key).map(Vec::as_slice), &mut value).unwrap();
                    self.apply(Effect::Put { key: patch.key, value: &value });
                    patches += 1;
                }
            }
        }
        patches
    }
}

impl ReadRows for Model {
    fn get(&mut self, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.0.get(key).cloned().map(Bytes::from))
    }

    fn scan(&mut self, range: Range<&[u8]>, direction: Direction, visit: &mut Visitor) -> Result<()> {
        let mut rows: Vec<_> = self.0.iter().filter(|(key, _)| range.contains(&key.as_slice())).collect();
        if direction == Direction::Backward {
            rows.reverse();
        }
        rows.into_iter().take_while(|(key, value)| visit(key, value)).for_each(drop);
        Ok(())
    }
}

fn page(rows: &mut dyn ReadRows, range: Range<&[u8]>, direction: Direction, limit: usize) -> Vec<Vec<u8>> {
    let mut found = Vec::new();
    let mut visit = |key: &[u8], value: &[u8]| {
        found.push([key, value].concat());
        found.len() < limit
    };
    rows.scan(range, direction, &mut visit).unwrap();
    found
}

#[test]
fn an_overlay_reads_like_the_rows_with_its_effects_applied() {
    let mut patches = 0;
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut pending, mut applied, mut expected) =
            (PendingEffects::default(), Model::default(), Model::default());
        let mut proposed = VecDeque::new();
        for step in 1..200u8 {
            let (a, b) = (Bytes::from(vec![rng.u8(..16)]), Bytes::from(vec![rng.u8(..16)]));
            let mut overlay = Overlay {
                pending: &mut pending,
                applied: &mut applied,
                last_index: LogIndex::ZERO,
                is_cold: false,
                may_wait: true,
            };
            let direction = if rng.bool() { Direction::Forward } else { Direction::Backward };
            let limit = rng.usize(1..10);
            assert_eq!(overlay.get(&a).unwrap(), expected.get(&a).unwrap(), "seed {seed}");
            assert_eq!(
                page(&mut overlay, &a[..]..&b[..], direction, limit),
                page(&mut expected, &a[..]..&b[..], direction, limit),
                "seed {seed}"
            );
            match rng.u8(..12) {
                0..6 => {
                    let mut value = expected.0.get(&a[..]).cloned().unwrap_or_else(|| vec![step; 320]);
                    let at = rng.usize(..=value.len());
                    value.splice(at..value.len().min(at + rng.usize(..20)), vec![step; rng.usize(..20)]);
                    expected.apply(Effect::Put { key: &a, value: &value });
                    overlay.put(a, value.into());
                }
                6 => {
                    expected.apply(Effect::Delete { key: &a });
                    overlay.delete(a);
                }
                7 => {
                    expected.apply(Effect::DeleteRange(&a[..]..&b[..]));
                    overlay.delete_range(a..b);
                }
                8..10 => {
                    let at_hand =
                        |key: &[u8]| applied.0.get(key).filter(|_| key != a).cloned().map(Bytes::from);
                    let index = LogIndex(step.into());
                    proposed.push_back((index, pending.seal(index, 0, at_hand), expected.clone()));
                }
                _ => {
                    if let Some((index, data, sealed)) = proposed.pop_front() {
                        patches += applied.apply_entry(&data);
                        assert!(applied.0 == sealed.0, "seed {seed}");
                        pending.forget_through(index);
                    }
                }
            }
        }
    }
    assert!(patches > 1000, "{patches}");
}
