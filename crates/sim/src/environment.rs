//! Lets the clients of `workload` run in the simulation.

use std::future::poll_fn;
use std::task::Poll;

use fastrand::Rng;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use futures::task::LocalSpawnExt;
use resp::Value;

use crate::{Connection, Sim};

impl workload::Environment for Sim {
    fn now_ms(&self) -> u64 {
        Sim::now_ms(self)
    }

    fn rng(&self) -> Rng {
        Sim::rng(self)
    }

    fn stamp(&self) -> u64 {
        self.world().serial()
    }

    fn sleep_ms(&self, duration_ms: u64) -> LocalBoxFuture<'_, ()> {
        Sim::sleep_ms(self, duration_ms).boxed_local()
    }

    fn rest(&self, longest_ms: u64) -> LocalBoxFuture<'_, ()> {
        self.sleep_between_ms(0..=longest_ms).boxed_local()
    }

    fn detach(&self, mut task: LocalBoxFuture<'static, ()>) {
        let has_ended = self.has_ended.clone();
        let task =
            poll_fn(move |context| if has_ended.get() { Poll::Ready(()) } else { task.poll_unpin(context) });
        self.spawner.spawn_local(task).expect("the pool outlives scripts");
    }

    fn connect(&self) -> LocalBoxFuture<'_, Option<Box<dyn workload::Connection>>> {
        Box::pin(async {
            let machine = self.any_machine();
            self.world().has_joined(machine).then_some(())?;
            Some(Box::new(Sim::connect(self, machine)) as _)
        })
    }

    fn until_settled(&self) -> LocalBoxFuture<'_, ()> {
        Sim::until_settled(self).map(drop).boxed_local()
    }
}

impl workload::Connection for Connection {
    fn send(&mut self, commands: &[String]) {
        Connection::send(self, commands);
    }

    fn receive(&mut self) -> LocalBoxFuture<'_, Option<Value>> {
        Connection::receive(self).boxed_local()
    }
}
