//! Reads the scalars of a manifest with parsers that have typed errors.

use std::fmt::Display;

use crate::core::{model::Problem, yaml::Node};

// BRIDGE: once `Node::read` takes any `E: Display`, replace `.parse_field(` with `.read(` and
// `.parse_scalar(` with `.parse(` in core/catalog, and delete this file.
impl Node {
    pub(super) fn parse_field<'a, T, E: Display>(
        &'a self,
        key: &str,
        parse: impl FnOnce(&'a str) -> Result<T, E>,
    ) -> Result<Option<T>, Problem> {
        self.read(key, |text| parse(text).map_err(|error| error.to_string()))
    }

    pub(super) fn parse_scalar<'a, T, E: Display>(
        &'a self,
        what: &str,
        parse: impl FnOnce(&'a str) -> Result<T, E>,
    ) -> Result<T, Problem> {
        self.scalar(what, |text| parse(text).map_err(|error| error.to_string()))
    }
}
