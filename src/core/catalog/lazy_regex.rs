//! A route's regular expression, which is checked when it is read and compiled where it runs.
//!
//! A short expression can compile to megabytes, and every process that watches routes reads all of
//! them. So reading only parses, and estimates the cost from the syntax tree.

use std::sync::{Arc, OnceLock};

use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::{
    ParserBuilder,
    hir::{Class, Hir, HirKind},
};

/// The most that one expression may cost. The unit is about one state of its automaton, which
/// takes some 50 bytes to run.
const MAX_COST: usize = 16_000;
/// What every expression costs, however short.
const BASE_COST: usize = 100;

/// An expression that must match a whole value, as in Envoy. Clones share the compiled form.
#[derive(Clone, Debug)]
pub struct LazyRegex(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    anchored: Box<str>,
    cost: usize,
    /// `None` if the library has refused what its parser took. That matches nothing.
    compiled: OnceLock<Option<Regex>>,
}

impl LazyRegex {
    /// Checks `text`. The error is its cause, in a few words.
    pub(super) fn new(text: &str) -> Result<Self, String> {
        let anchored = format!("^(?:{text})$");
        // Alone first, since `a)(b` would pass between the brackets.
        parse(text)?;
        let tree = parse(&anchored)?;
        // A search keeps the position of every group for every state.
        let groups = tree.properties().explicit_captures_len();
        let cost = (states(&tree).saturating_mul(4 + groups) / 4).saturating_add(BASE_COST);
        if cost > MAX_COST {
            return Err(format!("it would compile to more than {MAX_COST} states"));
        }
        Ok(Self(Arc::new(Inner {
            anchored: anchored.into(),
            cost,
            compiled: OnceLock::new(),
        })))
    }

    pub fn cost(&self) -> usize {
        self.0.cost
    }

    pub fn is_match(&self, value: &[u8]) -> bool {
        self.compile().is_some_and(|regex| regex.is_match(value))
    }

    /// Compiles it, unless that has been done.
    pub fn compile(&self) -> Option<&Regex> {
        let build = || {
            RegexBuilder::new(&self.0.anchored)
                .unicode(false)
                .build()
                .ok()
        };
        self.0.compiled.get_or_init(build).as_ref()
    }

    /// Takes over the compiled form of `earlier`, which must have the same text.
    pub(crate) fn inherit(&self, earlier: &Self) {
        if let Some(compiled) = earlier.0.compiled.get() {
            self.0.compiled.get_or_init(|| compiled.clone());
        }
    }
}

fn parse(text: &str) -> Result<Hir, String> {
    ParserBuilder::new()
        .unicode(false)
        .utf8(false)
        .build()
        .parse(text)
        .map_err(|error| {
            let message = error.to_string();
            message
                .lines()
                .last()
                .unwrap_or_default()
                .trim_start_matches("error: ")
                .to_owned()
        })
}

/// An estimate of the states that `tree` compiles to. The parser has bounded its depth.
fn states(tree: &Hir) -> usize {
    let sum = |parts: &[Hir]| parts.iter().map(states).fold(0, usize::saturating_add);
    match tree.kind() {
        HirKind::Empty | HirKind::Look(_) => 1,
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Class(Class::Bytes(class)) => 1 + class.ranges().len() / 6,
        HirKind::Class(Class::Unicode(class)) => 1 + class.ranges().len(),
        HirKind::Capture(capture) => states(&capture.sub).saturating_add(2),
        HirKind::Concat(parts) => sum(parts),
        HirKind::Alternation(parts) => sum(parts).saturating_add(1),
        HirKind::Repetition(repetition) => {
            let copies = repetition.max.unwrap_or(repetition.min).max(1);
            let choices = repetition
                .max
                .map_or(1, |max| max.saturating_sub(repetition.min));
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
        assert!(regex.0.compiled.get().is_none());
        assert!(regex.is_match(b"/v12/Users"));
        assert!(!regex.is_match(b"/v12/users/7"));
        let again = LazyRegex::new("/v[0-9]+/(?i:users)").unwrap();
        again.inherit(&regex);
        assert!(again.0.compiled.get().is_some());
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
