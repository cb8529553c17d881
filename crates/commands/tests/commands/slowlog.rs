use crate::support::{Node, show};

fn record(node: &mut Node, request: &str) {
    let args: Vec<_> = request.split(' ').map(str::as_bytes).collect();
    node.server.slowlog.record(&args, &node.connection, 5_000_000, 12_345);
}

#[test]
fn the_newest_entries_are_kept() {
    let mut node = Node::new();
    node.check("CLIENT SETNAME me => OK");
    (0..200).for_each(|key| record(&mut node, &format!("GET {key}")));
    node.check(
        "SLOWLOG LEN => 128
        SLOWLOG GET 1 => [[199 5 12345 ['GET' '199'] '127.0.0.1:1' 'me']]
        SLOWLOG GET -2 => -ERR count should be greater than or equal to -1",
    );
    let counts = ["SLOWLOG GET", "SLOWLOG GET -1"].map(|line| node.run(line).as_elements().unwrap().len());
    assert_eq!(counts, [10, 128]);
    node.check("SLOWLOG RESET => OK\nSLOWLOG GET => []");
}

#[test]
fn large_requests_are_cut_short() {
    let mut node = Node::new();
    record(&mut node, &format!("DEL {}{}", "k".repeat(130), " k".repeat(40)));
    let shown = show(&node.run("SLOWLOG GET"));
    assert!(shown.contains("k... (2 more bytes)' 'k'"), "{shown}");
    assert!(shown.contains("'k' '... (11 more arguments)']"), "{shown}");
}

#[test]
fn passwords_stay_out() {
    let mut node = Node::new();
    for request in ["AUTH pw", "AUHT pw", "HELLO 3 AUTH u pw", "ACL SETUSR u >pw", "ACL SETUSER u >pw"] {
        record(&mut node, request);
    }
    node.check("SLOWLOG GET 1 => [[2 5 12345 ['ACL' 'SETUSER' '(redacted)' '(redacted)'] ...");
    assert!(!show(&node.run("SLOWLOG GET")).contains("pw"));
}
