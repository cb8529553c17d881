//! Connections over the lab's device.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use ringleader_verbs::{
    Completion, Connection, Event, Listener, Operation, Options, Remote, Request, Route, Work,
};

const OPTIONS: Options = Options { send_depth: 4, receive_depth: 64, peer_retries_when_not_ready: false };

fn until<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < Duration::from_secs(30), "gave up waiting");
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn call() -> (Connection, Request) {
    let address = SocketAddr::new(std::env::var("FABRIC_ADDR").unwrap().parse().unwrap(), 0);
    let mut listener = Listener::bind(address, None).unwrap();
    let mut route = Route::resolve(Some(address.ip()), listener.local_address(), Some(104)).unwrap();
    until(|| route.advance().unwrap().then_some(()));
    let mut caller = route.open(OPTIONS).unwrap();
    caller.give_up_after(Duration::from_secs(1)).unwrap();
    caller.connect(b"question").unwrap();
    let request = until(|| listener.next_request().unwrap());
    assert!(request.private_data().starts_with(b"question"));
    assert_eq!(request.peer_address(), caller.local_address());
    (caller, request)
}

fn event(connection: &mut Connection) -> Event {
    until(|| connection.next_event().unwrap())
}

fn pair(receives: usize) -> (Connection, Connection) {
    let (mut caller, request) = call();
    let mut callee = request.open(OPTIONS).unwrap();
    callee.allocate(64, 4096).unwrap().into_iter().take(receives).for_each(|buffer| callee.receive(buffer));
    callee.give_up_after(Duration::from_secs(1)).unwrap();
    callee.accept(b"answer").unwrap();
    assert!(
        matches!(event(&mut caller), Event::Established { private_data } if private_data.starts_with(b"answer"))
    );
    assert!(matches!(event(&mut callee), Event::Established { .. }));
    (caller, callee)
}

fn failure_of(operation: Operation, receives: usize) -> String {
    let (mut caller, _callee) = pair(receives);
    let buffer = caller.allocate(1, 8192).unwrap().remove(0);
    caller.queue(Work { operation, buffer, range: 0..8192, is_signalled: false, tag: 0 });
    caller.post().unwrap();
    until(|| caller.poll().err()).to_string()
}

#[test]
#[ignore = "needs the lab"]
fn more_work_than_the_queue_holds_arrives_and_finishes_in_order() {
    let (mut caller, mut callee) = pair(41);
    for (tag, mut buffer) in (0..).zip(caller.allocate(41, 4096).unwrap()) {
        buffer.fill(tag as u8);
        let range = 0..tag as usize * 100;
        caller.queue(Work { operation: Operation::Send, buffer, range, is_signalled: tag == 40, tag });
    }
    for tag in 0..41 {
        let finished = until(|| caller.post().and_then(|()| caller.poll()).unwrap());
        assert!(matches!(finished, Completion::Finished(work) if work.tag == tag));
        let Completion::Received { buffer, bytes } = until(|| callee.poll().unwrap()) else { panic!() };
        assert_eq!(buffer[..bytes], vec![tag as u8; tag as usize * 100]);
    }
    drop(caller);
    assert_eq!(event(&mut callee), Event::Disconnected);
}

#[test]
#[ignore = "needs the lab"]
fn either_side_gives_up_on_a_send_that_nothing_acknowledges() {
    for side in ["caller", "callee"] {
        let (caller, callee) = pair(1);
        let (mut sender, peer) = if side == "caller" { (caller, callee) } else { (callee, caller) };
        drop(peer);
        let (buffer, start) = (sender.allocate(1, 4096).unwrap().remove(0), Instant::now());
        sender.queue(Work { operation: Operation::Send, buffer, range: 0..4096, is_signalled: true, tag: 0 });
        sender.post().unwrap();
        let failure = until(|| sender.poll().err()).to_string();
        println!("the {side} gave up after {:?}", start.elapsed());
        assert!(failure.contains("transport retry"), "{failure}");
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_rejection_carries_its_reason() {
    let (mut caller, request) = call();
    request.reject(b"full").unwrap();
    assert!(
        matches!(event(&mut caller), Event::Rejected { private_data } if private_data.starts_with(b"full"))
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_failed_queue_pair_names_the_cause() {
    let nowhere = Remote { address: 4096, key: 1 };
    for (operation, receives, cause) in [
        (Operation::Send, 0, "RNR retry"),
        (Operation::Send, 1, "remote"),
        (Operation::Write(nowhere), 1, "remote"),
    ] {
        let failure = failure_of(operation, receives);
        assert!(failure.contains(cause), "{operation:?}: {failure}");
    }
}
