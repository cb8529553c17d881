//! What all targets have in common.

use std::fs;
use std::path::Path;

/// A parser may hold this much for each byte that it was given, and nothing for a length that is only claimed.
const HEAP_PER_INPUT_BYTE: usize = 1 << 10;
const BASE_HEAP_BYTES: usize = 256 << 10;

pub struct Target {
    pub(crate) name: &'static str,
    /// An input's first byte picks one, which gets the rest.
    pub(crate) harnesses: &'static [Harness],
}

pub(crate) struct Harness {
    /// `None` if the input was refused.
    pub run: fn(&[u8]) -> Option<()>,
    /// Inputs that `run` accepts.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// For what lies behind the parser, and for its documented buffers.
    pub extra_heap_bytes: usize,
}

impl Target {
    pub fn run(&self, input: &[u8]) {
        if let Some((&choice, input)) = input.split_first() {
            self.harnesses[usize::from(choice) % self.harnesses.len()].accepts(input);
        }
    }

    /// Adds the seeds to the directory that cargo-fuzz takes for the corpus.
    pub fn write_seeds(&self) {
        let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(self.name);
        fs::create_dir_all(&corpus).unwrap();
        for (choice, harness) in (0..).zip(self.harnesses) {
            for (number, seed) in (harness.seeds)().into_iter().enumerate() {
                fs::write(corpus.join(format!("seed-{choice}-{number}")), [vec![choice], seed].concat())
                    .unwrap();
            }
        }
    }

    /// A seed that is refused has fallen behind its format, and would leave the fuzzer at the first check.
    pub fn check_seeds(&self) {
        for (choice, harness) in self.harnesses.iter().enumerate() {
            let seeds = (harness.seeds)();
            assert!(!seeds.is_empty(), "harness {choice} has no seeds");
            for (number, seed) in seeds.iter().enumerate() {
                let start = seed[..seed.len().min(200)].escape_ascii();
                assert!(harness.accepts(seed), "harness {choice} refuses seed {number}: {start}");
            }
        }
    }
}

impl Harness {
    fn accepts(&self, input: &[u8]) -> bool {
        let mut is_accepted = false;
        let heap_bytes = allocation_counter::measure(|| is_accepted = (self.run)(input).is_some()).bytes_max;
        let allowed_bytes = BASE_HEAP_BYTES + self.extra_heap_bytes + HEAP_PER_INPUT_BYTE * input.len();
        assert!(
            heap_bytes <= allowed_bytes as u64,
            "{} bytes of input took {heap_bytes} of memory",
            input.len()
        );
        is_accepted
    }
}
