//! The Lua states of this thread.

use std::cell::RefCell;
use std::rc::Rc;

use crate::Kind;
use crate::meter::{Meter, Stop};
use crate::state::State;

const MAX_IDLE_STATES: usize = 8;

#[derive(Default)]
struct Pool {
    idle: Vec<State>,
    running: Vec<(Kind, Rc<Meter>)>,
}

thread_local! {
    static POOL: RefCell<Pool> = RefCell::default();
}

pub(crate) fn with_state<T>(kind: Kind, work: impl FnOnce(&mut State) -> T) -> T {
    let mut state = POOL.with_borrow_mut(|pool| {
        let state = pool.idle.pop().unwrap_or_else(|| State::new().expect("the sandbox's own code runs"));
        pool.running.push((kind, state.meter.clone()));
        state
    });
    let result = work(&mut state);
    POOL.with_borrow_mut(|pool| {
        pool.running.retain(|(_, meter)| !Rc::ptr_eq(meter, &state.meter));
        if state.is_worth_keeping() && pool.idle.len() < MAX_IDLE_STATES {
            pool.idle.push(state);
        }
    });
    result
}

/// Ends the long scripts or functions that are suspended on this thread. Returns whether there were any.
pub fn kill(kind: Kind) -> bool {
    POOL.with_borrow(|pool| {
        let mut has_killed = false;
        for (_, meter) in
            pool.running.iter().filter(|(running, meter)| *running == kind && meter.has_run_long())
        {
            meter.stop(Stop::Killed);
            has_killed = true;
        }
        has_killed
    })
}

/// Whether a long script is suspended on this thread.
pub fn is_busy() -> bool {
    POOL.with_borrow(|pool| pool.running.iter().any(|(_, meter)| meter.has_run_long()))
}

/// Garbage from earlier scripts sways what the meter counts. A simulation must start without it.
pub fn forget_states() {
    POOL.with_borrow_mut(|pool| pool.idle.clear());
}
