use std::collections::BTreeMap;

use super::*;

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
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut pending, mut applied, mut expected) =
            (PendingEffects::default(), Model::default(), Model::default());
        let mut proposed = VecDeque::new();
        for step in 1..200u8 {
            let (a, b) = (Bytes::from(vec![rng.u8(..16)]), Bytes::from(vec![rng.u8(..16)]));
            let mut overlay = Overlay { pending: &mut pending, applied: &mut applied };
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
                    expected.apply(Effect::Put { key: &a, value: &[step] });
                    overlay.put(a, vec![step].into());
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
                    let index = LogIndex(step.into());
                    proposed.push_back((index, pending.seal(index, 0)));
                }
                _ => {
                    if let Some((index, data)) = proposed.pop_front() {
                        EntryHeader::decode(&data)
                            .unwrap()
                            .1
                            .for_each(|effect| applied.apply(effect.unwrap()));
                        pending.forget_through(index);
                    }
                }
            }
        }
    }
}
