//! Which writes still pass while a disk is full.

use commands::Command;
use protocol::Operation;
use resp::Writer;

use crate::staged::Staged;

/// Why writes are refused.
#[derive(Clone)]
pub struct WriteRefusal {
    pub cause: String,
    /// How much commands that free room may write all the same.
    pub spare_bytes: usize,
}

impl WriteRefusal {
    pub(crate) fn reply_to(&self, command: &Command) -> Option<String> {
        let is_spared = self.spare_bytes > 0 && command.frees_room();
        (command.is_write() && !is_spared).then(|| format!("ERR {}", self.cause))
    }

    /// Undoes a request that has written more than can be spared. Its reply begins at `start`, and counts
    /// because a receipt will hold it. Returns whether the request stands.
    pub(crate) fn charge(&mut self, staged: &mut Staged, out: &mut Writer, start: usize) -> bool {
        let bytes = staged.written_bytes() + out.position() - start;
        if let Some(left_bytes) = self.spare_bytes.checked_sub(bytes) {
            self.spare_bytes = left_bytes;
            return true;
        }
        staged.undo();
        out.rewind(start);
        out.error(&format!("ERR {}; until then, delete less at a time", self.cause));
        false
    }
}

/// Whether the operation has no write that a full disk would refuse.
pub fn only_frees_room(operation: &Operation) -> bool {
    let mut only_frees_room = true;
    if let Some(requests) = operation.client_requests() {
        requests.for_each_request(&mut |_, command, _| {
            only_frees_room &= !command.is_write() || command.frees_room()
        });
    }
    only_frees_room
}
