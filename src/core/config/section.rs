//! One mapping of the config file, read key by key.

use std::fmt::Display;

use crate::core::{model::Problem, yaml::Node};

/// A mapping that remembers which keys were asked for, so that any other can be refused. A section
/// that is absent from the file reads as an empty one.
pub struct Section<'a> {
    node: Option<&'a Node>,
    known_keys: Vec<&'static str>,
}

impl<'a> Section<'a> {
    pub fn new(node: Option<&'a Node>) -> Self {
        Self {
            node,
            known_keys: Vec::new(),
        }
    }

    /// The value under `key`, unless it is absent or null.
    pub fn get(&mut self, key: &'static str) -> Result<Option<&'a Node>, Problem> {
        self.known_keys.push(key);
        match self.node {
            Some(node) => node.get(key),
            None => Ok(None),
        }
    }

    /// The section under `key`.
    pub fn section(&mut self, key: &'static str) -> Result<Self, Problem> {
        self.get(key).map(Self::new)
    }

    /// The items of the list under `key`.
    pub fn list(&mut self, key: &'static str) -> Result<&'a [Node], Problem> {
        self.known_keys.push(key);
        match self.node {
            Some(node) => node.list(key),
            None => Ok(&[]),
        }
    }

    /// The scalar under `key`, if there is one.
    pub fn text(&mut self, key: &'static str) -> Result<Option<&'a str>, Problem> {
        match self.get(key)? {
            Some(node) => node.scalar_text(key).map(Some),
            None => Ok(None),
        }
    }

    /// Parses the scalar under `key`, if there is one.
    pub fn read<T, E: Display>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Problem> {
        match self.get(key)? {
            Some(node) => node.parse(key, parse).map(Some),
            None => Ok(None),
        }
    }

    /// Replaces the default in `setting` with the scalar under `key`, if there is one.
    pub fn set<T, E: Display>(
        &mut self,
        key: &'static str,
        setting: &mut T,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<(), Problem> {
        if let Some(value) = self.read(key, parse)? {
            *setting = value;
        }
        Ok(())
    }

    /// Refuses the first key that nobody has asked for, and lists the keys that are allowed.
    pub fn refuse_unknown_keys(self) -> Result<(), Problem> {
        let Some(node) = self.node else { return Ok(()) };
        for (key, value) in node.pairs("this section")? {
            if !self.is_known(key) {
                let known = self.known_keys.join(", ");
                return Err(
                    value.problem(format!("unknown key {key:?}; the keys here are {known}"))
                );
            }
        }
        Ok(())
    }

    fn is_known(&self, key: &str) -> bool {
        self.known_keys
            .iter()
            .any(|known| known.eq_ignore_ascii_case(key))
    }
}
