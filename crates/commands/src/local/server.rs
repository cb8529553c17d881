//! What tools ask about replication, snapshots and modules before they get to work.

use resp::Writer;

use crate::Context;
use crate::failure::Checked;
use crate::parse::Args;

/// Every node takes writes, and none has a replica that a client could use as such.
pub(crate) fn role(_: &mut Context, _: Args, out: &mut Writer) -> Checked {
    out.array(3);
    out.bulk("master");
    out.integer(0);
    out.array(0);
    Ok(())
}

/// For a command whose effect always holds.
pub(crate) fn already_so(_: &mut Context, _: Args, out: &mut Writer) -> Checked {
    out.ok();
    Ok(())
}

pub(crate) fn lastsave(context: &mut Context, _: Args, out: &mut Writer) -> Checked {
    out.integer((context.now_ms() / 1000) as i64);
    Ok(())
}

pub(crate) fn modules(_: &mut Context, _: Args, out: &mut Writer) -> Checked {
    out.array(0);
    Ok(())
}
