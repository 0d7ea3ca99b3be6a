//! A route's regular expression, which is checked when it is read and compiled where it runs.
//!
//! A short expression can compile to megabytes, and every process that watches routes reads all of
//! them. So reading only parses, and estimates the cost from the syntax tree.

use std::sync::{Arc, OnceLock};

use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::{
    ParserBuilder,
    hir::{Class, Hir, HirKind, Literal},
};

/// The most that one expression may cost. The unit is about one state of its automaton, which
/// takes some 50 bytes to run.
const MAX_COST: usize = 16_000;
/// What every expression costs, however short.
const BASE_COST: usize = 100;

/// An expression that must match a whole value, as in Envoy. Clones share the compiled form.
#[derive(Clone, Debug)]
pub struct LazyRegex {
    shared: Arc<Shared>,
}

/// Why an expression is refused, in a few words.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RegexError {
    #[error("{cause}")]
    Syntax { cause: String },
    #[error("it would compile to more than {MAX_COST} states")]
    TooLarge,
}

#[derive(Debug)]
struct Shared {
    anchored: Box<str>,
    cost: usize,
    /// `None` if the library has refused what its parser took. Such an expression matches nothing.
    compiled: OnceLock<Option<Regex>>,
}

impl LazyRegex {
    /// Checks `text` without compiling it.
    pub(crate) fn new(text: &str) -> Result<Self, RegexError> {
        let anchored = format!("^(?:{text})$");
        // The text is parsed alone first, since `a)(b` would pass between the brackets.
        parse(text)?;
        let tree = parse(&anchored)?;
        // A search keeps the position of every group for every state.
        let groups = tree.properties().explicit_captures_len();
        let cost = (states(&tree).saturating_mul(4 + groups) / 4).saturating_add(BASE_COST);
        if cost > MAX_COST {
            return Err(RegexError::TooLarge);
        }
        let shared = Shared {
            anchored: anchored.into(),
            cost,
            compiled: OnceLock::new(),
        };
        Ok(Self {
            shared: shared.into(),
        })
    }

    pub fn cost(&self) -> usize {
        self.shared.cost
    }

    pub fn is_match(&self, value: &[u8]) -> bool {
        matches!(self.compile(), Some(regex) if regex.is_match(value))
    }

    /// Compiles the expression, unless that has been done.
    pub fn compile(&self) -> Option<&Regex> {
        let build = || {
            RegexBuilder::new(&self.shared.anchored)
                .unicode(false)
                .build()
                .ok()
        };
        self.shared.compiled.get_or_init(build).as_ref()
    }

    /// Takes over the compiled form of `earlier`, which must have the same text.
    pub(crate) fn inherit(&self, earlier: &Self) {
        if let Some(compiled) = earlier.shared.compiled.get() {
            self.shared.compiled.get_or_init(|| compiled.clone());
        }
    }
}

fn parse(text: &str) -> Result<Hir, RegexError> {
    let mut parser = ParserBuilder::new().unicode(false).utf8(false).build();
    parser.parse(text).map_err(|error| {
        // The whole error has several lines, with a drawing of the place.
        let cause = match error {
            regex_syntax::Error::Parse(error) => error.kind().to_string(),
            regex_syntax::Error::Translate(error) => error.kind().to_string(),
            other => other.to_string(),
        };
        RegexError::Syntax { cause }
    })
}

/// An estimate of the states that `tree` compiles to. The parser has bounded its depth.
fn states(tree: &Hir) -> usize {
    let sum = |parts: &[Hir]| parts.iter().map(states).fold(0, usize::saturating_add);
    match tree.kind() {
        HirKind::Empty | HirKind::Look(_) => 1,
        HirKind::Literal(Literal(bytes)) => bytes.len(),
        HirKind::Class(Class::Bytes(class)) => 1 + class.ranges().len() / 6,
        HirKind::Class(Class::Unicode(class)) => 1 + class.ranges().len(),
        HirKind::Capture(capture) => states(&capture.sub).saturating_add(2),
        HirKind::Concat(parts) => sum(parts),
        HirKind::Alternation(parts) => sum(parts).saturating_add(1),
        HirKind::Repetition(repetition) => {
            let copies = repetition.max.unwrap_or(repetition.min).max(1);
            let choices = match repetition.max {
                Some(max) => max.saturating_sub(repetition.min),
                None => 1,
            };
            states(&repetition.sub)
                .saturating_mul(copies as usize)
                .saturating_add(choices as usize)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_compiled_by_its_first_use_and_not_before() {
        let regex = LazyRegex::new("/v[0-9]+/(?i:users)").unwrap();
        assert!(regex.shared.compiled.get().is_none());
        assert!(regex.is_match(b"/v12/Users"));
        assert!(!regex.is_match(b"/v12/users/7"));
        let again = LazyRegex::new("/v[0-9]+/(?i:users)").unwrap();
        again.inherit(&regex);
        assert!(again.shared.compiled.get().is_some());
    }

    #[test]
    fn what_would_be_huge_or_is_malformed_is_refused_unbuilt() {
        for text in [
            "((a{1000}){1000}){1000}",
            r"(?u)\w{500}",
            "a)(b",
            "(?x)a#",
            "[z-a]",
        ] {
            assert!(LazyRegex::new(text).is_err(), "{text}");
        }
        for text in [
            "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
            ".{0,2000}",
            r"(?u)\w+",
        ] {
            assert!(LazyRegex::new(text).unwrap().compile().is_some(), "{text}");
        }
    }
}
