//! Megabytes a second of keys that are written once and deleted once, so that real storage has work to do.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;

use fastrand::Rng;
use futures::channel::oneshot;
use resp::Value;

use crate::client::{Client, Fate, Shared};
use crate::{Environment, Weather};

pub(super) const DATABASE: usize = 15;
const WRITERS: usize = 2;
/// Together about 32 MiB, which is more than the smallest node can cache.
const KEYS_PER_WRITER: usize = 500;
const MAX_VALUE_BYTES: usize = 64 << 10;

/// Writers at work. They can run beside a [`crate::Load`].
pub struct Ledger {
    shared: Rc<Shared>,
    writers: Vec<oneshot::Receiver<Book>>,
    books: Vec<Book>,
    acknowledged: Rc<Cell<u64>>,
}

/// The keys of one writer whose state is certain.
#[derive(Default)]
struct Book {
    kept: VecDeque<u64>,
    deleted: Vec<u64>,
}

/// It does not compress, and holds no space.
fn value(number: u64) -> String {
    let mut rng = Rng::with_seed(number);
    let mut bytes = vec![0; rng.usize(1..=MAX_VALUE_BYTES)];
    rng.fill(&mut bytes);
    bytes.iter_mut().for_each(|byte| *byte = b'0' + *byte % 64);
    String::from_utf8(bytes).expect("ASCII")
}

fn client(shared: &Rc<Shared>) -> Client {
    let mut client = Client::new(shared.clone());
    client.database = DATABASE;
    client
}

#[track_caller]
fn assert_intact(number: u64, stored: &Value) {
    assert!(*stored != Value::Null, "an acknowledged write is lost: ledger{number}");
    assert!(stored.as_bytes() == Some(value(number).as_bytes()), "ledger{number} has changed");
}

impl Ledger {
    pub fn start(world: &(impl Environment + Clone + 'static)) -> Self {
        let (shared, acknowledged) = (Shared::new(world, Weather::Stormy), Rc::<Cell<u64>>::default());
        let writer = |_| shared.world.spawn(keep_writing(client(&shared), acknowledged.clone()));
        Self { writers: (0..WRITERS).map(writer).collect(), books: Vec::new(), shared, acknowledged }
    }

    /// How many values have been stored so far.
    pub fn acknowledged(&self) -> u64 {
        self.acknowledged.get()
    }

    /// Stops the writers if they still run, and reads every key. Faults must be over.
    pub async fn check(&mut self) {
        self.books.extend(self.shared.stop(std::mem::take(&mut self.writers)).await);
        let mut client = client(&self.shared);
        for Book { kept, deleted } in &self.books {
            for &number in kept {
                assert_intact(number, &client.insist(&format!("GET ledger{number}")).await);
            }
            for numbers in deleted.chunks(100) {
                let command = numbers
                    .iter()
                    .fold("EXISTS".to_owned(), |command, number| format!("{command} ledger{number}"));
                assert_eq!(
                    client.insist(&command).await,
                    Value::Integer(0),
                    "a deleted key is back: {command}"
                );
            }
        }
    }
}

async fn keep_writing(mut client: Client, acknowledged: Rc<Cell<u64>>) -> Book {
    let mut book = Book::default();
    while client.rest(20).await {
        let numbers: Vec<_> = (0..client.rng.usize(1..=4)).map(|_| client.stamp()).collect();
        let commands: Vec<_> =
            numbers.iter().map(|&number| format!("SET ledger{number} {}", value(number))).collect();
        for (number, fate) in numbers.into_iter().zip(client.pipeline(&commands).await) {
            if let Fate::Answered(_, reply) = fate {
                assert_eq!(reply, Value::Simple("OK".into()), "SET ledger{number}");
                book.kept.push_back(number);
                acknowledged.update(|count| count + 1);
            }
        }
        if let Some(&number) = client.rng.choice(&book.kept)
            && let Fate::Answered(_, stored) = client.call(&format!("GET ledger{number}")).await
        {
            assert_intact(number, &stored);
        }
        book.delete_oldest(&mut client).await;
    }
    book
}

impl Book {
    async fn delete_oldest(&mut self, client: &mut Client) {
        let numbers: Vec<_> = self.kept.drain(..self.kept.len().saturating_sub(KEYS_PER_WRITER)).collect();
        let commands: Vec<_> = numbers.iter().map(|number| format!("DEL ledger{number}")).collect();
        for (number, fate) in numbers.into_iter().zip(client.pipeline(&commands).await) {
            match fate {
                Fate::Answered(_, reply) => {
                    assert_eq!(reply, Value::Integer(1), "an acknowledged write is lost: ledger{number}");
                    self.deleted.push(number);
                }
                Fate::NeverRan => self.kept.push_front(number),
                Fate::Unknown => {}
            }
        }
    }
}
