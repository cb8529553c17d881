//! Redis's glob patterns: `*`, `?`, `[a-z]`, `[^a]` and `\`.

use crate::failure::{Checked, Refusal};

/// Matching can take pattern length times text length, and both are the client's choice. So a pattern
/// gets this many steps, and more for each byte of text, which keeps the total linear.
const FREE_STEPS: usize = 1 << 24;
const STEPS_PER_TEXT_BYTE: usize = 16;

const TOO_COSTLY: Refusal = Refusal::new("ERR pattern takes too long to match, use a simpler one");

pub(crate) struct Glob<'a> {
    pattern: &'a [u8],
    steps_left: usize,
}

impl<'a> Glob<'a> {
    pub fn new(pattern: &'a [u8]) -> Self {
        Self { pattern, steps_left: FREE_STEPS }
    }

    /// On a mismatch only the latest `*` takes another byte: it can absorb whatever an earlier one could.
    pub fn matches(&mut self, mut text: &[u8]) -> Checked<bool> {
        self.steps_left += STEPS_PER_TEXT_BYTE * (text.len() + 1);
        let mut pattern = self.pattern;
        let mut after_star: Option<(&[u8], &[u8])> = None;
        loop {
            let steps = match (pattern, text) {
                ([b'*'], _) | ([], []) => return Ok(true),
                ([b'*', rest @ ..], _) => {
                    pattern = rest;
                    after_star = Some((pattern, text));
                    1
                }
                (_, []) => return Ok(false),
                (_, [byte, later_text @ ..]) => {
                    let (is_match, rest) = match_one(pattern, *byte);
                    let steps = 1 + pattern.len() - rest.len();
                    (pattern, text) = match &mut after_star {
                        _ if is_match => (rest, later_text),
                        Some((retry_pattern, retry_text)) => {
                            *retry_text = &retry_text[1..];
                            (*retry_pattern, *retry_text)
                        }
                        None => return self.spend(steps).map(|()| false),
                    };
                    steps
                }
            };
            self.spend(steps)?;
        }
    }

    fn spend(&mut self, steps: usize) -> Checked {
        self.steps_left = self.steps_left.checked_sub(steps).ok_or(TOO_COSTLY)?;
        Ok(())
    }
}

/// Whether the pattern's first element accepts `byte`, and the pattern after that element.
fn match_one(pattern: &[u8], byte: u8) -> (bool, &[u8]) {
    match pattern {
        [] => (false, pattern),
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', class @ ..] => {
            let (is_member, rest) = match_class(class, byte);
            (!is_member, rest)
        }
        [b'[', class @ ..] => match_class(class, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    }
}

/// A class that is never closed runs to the pattern's end.
fn match_class(mut class: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut is_member = false;
    loop {
        let (from, to, rest) = match class {
            [] => return (is_member, class),
            [b']', rest @ ..] => return (is_member, rest),
            [b'\\', only, rest @ ..] => (only, only, rest),
            [from, b'-', to, rest @ ..] => (from, to, rest),
            [only, rest @ ..] => (only, only, rest),
        };
        is_member |= (from.min(to)..=from.max(to)).contains(&&byte);
        class = rest;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The definition, which takes exponential time.
    fn by_trying_every_split(pattern: &[u8], text: &[u8]) -> bool {
        match (pattern, text) {
            ([b'*', rest @ ..], _) => {
                (0..=text.len()).any(|taken| by_trying_every_split(rest, &text[taken..]))
            }
            (_, []) => pattern.is_empty(),
            (_, [byte, later @ ..]) => {
                matches!(match_one(pattern, *byte), (true, rest) if by_trying_every_split(rest, later))
            }
        }
    }

    #[test]
    fn each_element_means_what_it_does_in_redis() {
        for (pattern, accepted, rejected) in [
            ("h?llo", "hello", "hllo"),
            ("h*llo", "hllo", "hello!"),
            ("h[ae]llo", "hallo", "hillo"),
            ("h[^e]llo", "hallo", "hello"),
            ("[c-a]", "b", "d"),
            (r"a\*", "a*", "ab"),
            (r"[\]]", "]", r"\"),
            ("[ab", "b", "[ab"),
            (r"a\", r"a\", "a"),
        ] {
            let mut glob = Glob::new(pattern.as_bytes());
            assert!(glob.matches(accepted.as_bytes()).unwrap(), "{pattern} on {accepted}");
            assert!(!glob.matches(rejected.as_bytes()).unwrap(), "{pattern} on {rejected}");
        }
    }

    #[test]
    fn many_stars_fit_in_the_linear_budget() {
        let pattern = "a*".repeat(1000) + "b";
        assert!(!Glob::new(pattern.as_bytes()).matches(&[b'a'; 100_000]).unwrap());
    }

    #[test]
    fn quadratic_work_is_refused() {
        let pattern = format!("*{}b", "a".repeat(50_000));
        assert!(Glob::new(pattern.as_bytes()).matches(&[b'a'; 100_000]).is_err());
    }

    fn text_of(alphabet: &'static [u8]) -> impl Strategy<Value = Vec<u8>> {
        prop::collection::vec(prop::sample::select(alphabet), 0..8)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 20_000, ..ProptestConfig::default() })]

        #[test]
        fn agrees_with_the_definition(pattern in text_of(br"aabb***?[]^-\"), text in text_of(b"aaabbb]-")) {
            prop_assert_eq!(Glob::new(&pattern).matches(&text).unwrap(), by_trying_every_split(&pattern, &text));
        }
    }
}
