//! Builds one key in the cluster, by ordinary commands.

use anyhow::Result;
use commands::MAX_STRING_BYTES;

use crate::transfer::loader::{BATCH_BYTES, CommandBatcher};

/// How the copy of a key ended.
pub enum Outcome {
    Copied,
    /// The source lost the key meanwhile.
    Gone,
    /// Says which limit it is over.
    TooLarge(String),
}

impl Outcome {
    pub fn long_element() -> Self {
        Self::TooLarge(format!("an element over {} MiB", MAX_STRING_BYTES >> 20))
    }
}

pub struct KeyWriter<'a, 'b> {
    pub commands: &'a mut CommandBatcher<'b>,
    pub name: &'a [u8],
    /// Counts the bytes of the elements that were added.
    pub bytes: &'a mut u64,
}

impl KeyWriter<'_, '_> {
    /// The key goes between `command`, which may have a subcommand, and `arguments`.
    pub fn run(&mut self, command: &str, arguments: &[&[u8]]) -> Result<()> {
        let mut words: Vec<_> = command.split(' ').map(str::as_bytes).collect();
        words.push(self.name);
        words.extend(arguments);
        self.commands.add(self.name, &words)
    }

    /// Adds elements by as many commands as their size asks for. Returns false if one is too long.
    pub fn add_elements(
        &mut self,
        command: &str,
        words: &[Vec<u8>],
        words_per_element: usize,
    ) -> Result<bool> {
        let (mut arguments, mut argument_bytes) = (Vec::new(), 0);
        for element in words.chunks(words_per_element) {
            let bytes: usize = element.iter().map(Vec::len).sum();
            if bytes > MAX_STRING_BYTES {
                return Ok(false);
            }
            if argument_bytes + bytes > BATCH_BYTES && !arguments.is_empty() {
                self.run(command, &std::mem::take(&mut arguments))?;
                argument_bytes = 0;
            }
            arguments.extend(element.iter().map(Vec::as_slice));
            argument_bytes += bytes;
            *self.bytes += bytes as u64;
        }
        if !arguments.is_empty() {
            self.run(command, &arguments)?;
        }
        Ok(true)
    }
}
