use bytes::{Bytes, BytesMut};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ringleader_resp::*;

/// Feeds `input` in pieces, and gives the requests up to the first error.
fn frames(mut framer: Framer, input: &[u8], piece_bytes: usize) -> (Vec<Bytes>, Option<ProtocolError>) {
    let (mut buffer, mut frames) = (BytesMut::new(), Vec::new());
    for piece in input.chunks(piece_bytes) {
        buffer.extend_from_slice(piece);
        while let Some(next) = framer.next(&mut buffer).transpose() {
            match next {
                Ok(frame) => frames.push(frame),
                Err(error) => return (frames, Some(error)),
            }
        }
    }
    (frames, None)
}

#[test]
fn inline_commands_follow_redis_quoting() {
    let input = b"\r\n*0\r\n*-1\r\n  SET a\"b c\" 'it\\'s\\n' \"\\x41\\xZ\\n\\\"\" ''\r\nPING\n";
    let set = encode_request(&[b"SET", b"ab c", b"it's\\n", b"AxZ\n\"", b""]);
    assert_eq!(frames(Framer::default(), input, 1), (vec![set, encode_request(&[b"PING"])], None));
}

#[test]
fn bad_requests_are_refused_without_waiting_for_their_body() {
    use ProtocolError::*;
    for (input, error) in [
        ("*x\r\n".to_owned(), ArgumentCount),
        (format!("*{}\r\n", MAX_ARGUMENTS + 1), ArgumentCount),
        (format!("*{}", "1".repeat(30)), ArgumentCount),
        ("*1\r\n:1\r\n".to_owned(), ExpectedBulk(b':')),
        ("*1\r\n$-1\r\n".to_owned(), BulkLength),
        ("*1\r\n$01\r\n".to_owned(), BulkLength),
        (format!("*1\r\n${}\r\n", MAX_BULK_BYTES + 1), BulkLength),
        ("*1\r\n$1\r\nabc".to_owned(), LineEnding),
        ("GET \"open\n".to_owned(), UnbalancedQuotes),
        ("GET 'a'b\n".to_owned(), UnbalancedQuotes),
        ("x".repeat(MAX_INLINE_BYTES), InlineTooBig),
    ] {
        assert_eq!(frames(Framer::default(), input.as_bytes(), 7), (vec![], Some(error)));
    }
}

#[test]
fn a_request_is_refused_at_the_header_that_makes_it_too_big() {
    let header = format!("${MAX_BULK_BYTES}\r\n");
    let mut buffer = BytesMut::from(format!("*2\r\n{header}").as_bytes());
    let (mut framer, capacity) = (Framer::default(), buffer.capacity());
    assert_eq!((framer.next(&mut buffer), buffer.capacity()), (Ok(None), capacity));
    buffer.resize(buffer.len() + MAX_BULK_BYTES, 0);
    buffer.extend_from_slice(format!("\r\n{header}").as_bytes());
    assert_eq!(framer.next(&mut buffer), Err(ProtocolError::RequestTooBig));
}

#[test]
fn strangers_may_send_only_tiny_requests() {
    for (input, error) in [
        (&b"*11\r\n"[..], Some(ProtocolError::UnauthenticatedArgumentCount)),
        (b"*1\r\n$16385\r\n", Some(ProtocolError::UnauthenticatedBulkLength)),
        (b"*10\r\n$16384\r\n", None),
    ] {
        let mut framer = Framer::default();
        framer.set_authenticated(false);
        assert_eq!(frames(framer, input, 64).1, error);
    }
}

#[test]
fn each_type_has_a_form_in_both_protocols() {
    type Write = fn(&mut Writer);
    let cases: [(Write, &str, &str, Value); 8] = [
        (|out| out.null(), "$-1\r\n", "_\r\n", Value::Null),
        (|out| out.null_array(), "*-1\r\n", "_\r\n", Value::Null),
        (|out| out.boolean(true), ":1\r\n", "#t\r\n", Value::Boolean(true)),
        (|out| out.double(1.5), "$3\r\n1.5\r\n", ",1.5\r\n", Value::Double(1.5)),
        (|out| out.verbatim("hi"), "$2\r\nhi\r\n", "=6\r\ntxt:hi\r\n", Value::Verbatim("hi".into())),
        (|out| out.map(0), "*0\r\n", "%0\r\n", Value::Map(vec![])),
        (|out| out.set(0), "*0\r\n", "~0\r\n", Value::Set(vec![])),
        (|out| out.error("ERR a\r\nb"), "-ERR a  b\r\n", "-ERR a  b\r\n", Value::Error("ERR a  b".into())),
    ];
    for (write, resp2, resp3, value) in cases {
        for (protocol, expected) in [(Protocol::Resp2, resp2), (Protocol::Resp3, resp3)] {
            let mut encoded = Vec::new();
            write(&mut Writer::new(&mut encoded, protocol));
            assert_eq!(encoded, expected.as_bytes());
        }
        assert_eq!(parse_reply(resp3.as_bytes()), Ok(Some((value, resp3.len()))));
    }
}

#[test]
fn a_cut_reply_is_incomplete_and_a_bottomless_one_is_malformed() {
    let reply = b"%1\r\n+key\r\n*2\r\n:-9223372036854775808\r\n$2\r\n\r\n\r\n";
    (0..reply.len()).for_each(|length| assert_eq!(parse_reply(&reply[..length]), Ok(None)));
    let elements = Value::Array(vec![Value::Integer(i64::MIN), Value::Bulk("\r\n".into())]);
    let map = Value::Map(vec![(Value::Simple("key".into()), elements)]);
    assert_eq!(parse_reply(reply), Ok(Some((map, reply.len()))));
    assert_eq!(parse_reply(b"*9223372036854775807\r\n"), Ok(None));
    assert!(parse_reply(&b"*1\r\n".repeat(100_000)).is_err());
}

fn garbage() -> impl Strategy<Value = Vec<u8>> {
    let pieces = "*1\r\n|*2\r\n|$1\r\n|$0\r\n|\r\n|\r\n|a\r\n|*|$|%|=|-|1|9223372036854775807|\r|\n| |\"|'|\\|x|\u{ff}";
    let piece = prop::sample::select(pieces.split('|').collect::<Vec<_>>());
    prop::collection::vec(piece, 0..16).prop_map(|pieces| pieces.concat().into_bytes())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 5000, ..ProptestConfig::default() })]

    #[test]
    fn requests_survive_any_split(
        requests in prop::collection::vec(prop::collection::vec(garbage(), 1..4), 0..4),
        piece_bytes in 1..60usize,
    ) {
        let requests: Vec<Vec<&[u8]>> = requests.iter().map(|words| words.iter().map(Vec::as_slice).collect()).collect();
        let input = requests.iter().map(|words| encode_request(words)).collect::<Vec<_>>().concat();
        let (frames, error) = frames(Framer::default(), &input, piece_bytes);
        let opened: Vec<_> = frames.iter().map(|frame| arguments(frame).unwrap().to_vec()).collect();
        prop_assert_eq!((opened, error), (requests, None));
    }

    #[test]
    fn garbage_means_the_same_however_it_is_split(input in garbage(), piece_bytes in 1..9usize) {
        let whole = frames(Framer::default(), &input, usize::MAX);
        prop_assert_eq!(&frames(Framer::default(), &input, piece_bytes), &whole);
        for frame in whole.0 {
            prop_assert_eq!(&encode_request(&arguments(&frame).unwrap()), &frame);
        }
    }

    #[test]
    fn parsers_never_read_past_garbage(input in garbage()) {
        prop_assert!(arguments(&input).is_none_or(|words| encode_request(&words) == input));
        prop_assert!(parse_reply(&input).ok().flatten().is_none_or(|(_, length)| length <= input.len()));
    }
}
