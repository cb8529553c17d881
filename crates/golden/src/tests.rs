use super::*;

const RELEASE: ProtocolVersion = ProtocolVersion(7);
const NEXT: ProtocolVersion = ProtocolVersion(8);

/// A message, as some build has it.
macro_rules! build {
    ($module:ident, { $($fields:tt)* }, { $($variants:tt)* }) => {
        mod $module {
            use super::*;

            #[derive(Serialize, Deserialize)]
            pub enum Message {
                Ping,
                Ask { $($fields)* },
            }

            #[derive(Serialize, Deserialize)]
            pub enum Kind { $($variants)* }
        }
    };
}

build!(released, { from: u8, to: u8, kinds: Vec<Kind> }, { Read, Write(bool) });
build!(added_field, { from: u8, to: u8, kinds: Vec<Kind>, more: u8 }, { Read, Write(bool) });
build!(swapped_fields, { to: u8, from: u8, kinds: Vec<Kind> }, { Read, Write(bool) });
build!(wider_field, { from: u8, to: u16, kinds: Vec<Kind> }, { Read, Write(bool) });
build!(inserted_variant, { from: u8, to: u8, kinds: Vec<Kind> }, { Read, Scan, Write(bool) });
build!(appended_variant, { from: u8, to: u8, kinds: Vec<Kind> }, { Read, Write(bool), Scan });

const PINNED: &str = "\
7 Kind::Read = 00
7 Kind::Write(bool) = 0101
7 Message::Ask { from: u8, to: u8, kinds: [Kind] } = 0180800100
7 Message::Ping = 00
7 message: Message = 00
";

fn update<T: Serialize + Deserialize<'static>>(since: fn(&T) -> ProtocolVersion) -> Result<String, String> {
    let lines = Golden::default().with_gated("message", since).with_versions_of(&parse(PINNED), RELEASE)?;
    Ok(render(&lines))
}

#[test]
fn every_nested_variant_has_a_line() {
    assert_eq!(update::<released::Message>(|_| RELEASE).as_deref(), Ok(PINNED));
}

#[test]
fn no_version_excuses_a_change_to_what_is_released() {
    let ask = Err(PINNED.lines().nth(2).unwrap()[2..].to_owned());
    assert_eq!(update::<added_field::Message>(|_| NEXT), ask);
    assert_eq!(update::<swapped_fields::Message>(|_| NEXT), ask);
    assert_eq!(update::<wider_field::Message>(|_| NEXT), ask);
    assert_eq!(update::<inserted_variant::Message>(|_| NEXT), Err("Kind::Write(bool) = 0101".into()));
}

#[test]
fn a_new_variant_needs_a_new_version() {
    assert_eq!(update::<appended_variant::Message>(|_| RELEASE), Err("Kind::Scan = 02".into()));
    let with_line = PINNED.replace("7 Kind::Write", "8 Kind::Scan = 02\n7 Kind::Write");
    assert_eq!(update::<appended_variant::Message>(|_| NEXT), Ok(with_line));
}
