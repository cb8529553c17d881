//! The stacks that this thread's transactions run on. Where memory is short, only a few run at once.

use std::cell::RefCell;

pub(super) use corosensei::stack::DefaultStack as Stack;

/// As much as the loop's own stack, so that a command may nest as deeply here as there.
const STACK_BYTES: usize = 8 << 20;

#[derive(Default)]
struct Pool {
    idle: Vec<Stack>,
    taken: usize,
}

thread_local! {
    static POOL: RefCell<Pool> = RefCell::default();
}

pub(crate) fn is_one_free() -> bool {
    POOL.with_borrow(|pool| pool.taken < resp::size_limit(ring::MAX_GROUPS))
}

pub(super) fn take() -> Stack {
    POOL.with_borrow_mut(|pool| {
        pool.taken += 1;
        pool.idle.pop().unwrap_or_else(|| Stack::new(STACK_BYTES).expect("address space for a stack"))
    })
}

pub(super) fn give_back(stack: Stack) {
    POOL.with_borrow_mut(|pool| {
        pool.taken -= 1;
        pool.idle.push(stack);
    });
}
