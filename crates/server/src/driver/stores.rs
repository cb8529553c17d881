//! Lets the driver ask about the disk while the node owns the stores.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

use storage::{Builder, LsmStores, Result, Store, StoreId, Stores};

#[derive(Clone)]
pub struct SharedStores(pub Rc<RefCell<LsmStores>>);

impl SharedStores {
    pub fn is_disk_full(&self) -> bool {
        self.0.borrow().is_disk_full()
    }

    /// In how many milliseconds slowed writers may go on.
    pub fn pause_ms(&self) -> Option<u64> {
        Some(self.0.borrow().paused_until()?.saturating_duration_since(Instant::now()).as_millis() as u64)
    }
}

impl Stores for SharedStores {
    fn list(&self) -> Result<Vec<StoreId>> {
        self.0.borrow().list()
    }

    fn open(&mut self, id: StoreId) -> Result<Box<dyn Store>> {
        Stores::open(&mut *self.0.borrow_mut(), id)
    }

    fn builder(&mut self, id: StoreId) -> Box<dyn Builder> {
        self.0.borrow_mut().builder(id)
    }

    fn install(&mut self, id: StoreId, builder: Box<dyn Builder>) -> Result<Box<dyn Store>> {
        self.0.borrow_mut().install(id, builder)
    }

    fn destroy(&mut self, id: StoreId) -> Result<()> {
        self.0.borrow_mut().destroy(id)
    }

    fn poll(&mut self) -> Result<()> {
        self.0.borrow_mut().poll()
    }

    fn is_backlogged(&self) -> bool {
        self.0.borrow().is_backlogged()
    }
}
