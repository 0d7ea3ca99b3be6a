//! Adds the plugin to a network's configuration list, or takes it out.
//!
//! The text is spliced and never written anew, so taking the plugin out gives the original bytes.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{json, value::RawValue};

use crate::cni::plugin::{PLUGIN, POD_ANNOTATIONS};

/// A network's configuration list, with the position of each plugin in its text.
pub struct Conflist<'a> {
    text: &'a str,
    plugins: Vec<Entry>,
}

/// One plugin of the list.
struct Entry {
    program: String,
    span: Range<usize>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawList<'a> {
    #[serde(default)]
    cni_version: String,
    #[serde(borrow)]
    plugins: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
struct RawEntry {
    r#type: String,
}

impl<'a> Conflist<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let list: RawList = serde_json::from_str(text).context("it is no list of plugins")?;
        ensure!(
            !["0.1.0", "0.2.0"].contains(&&*list.cni_version),
            "its cniVersion is older than chaining"
        );
        let mut plugins = Vec::new();
        for raw in list.plugins {
            let entry: RawEntry =
                serde_json::from_str(raw.get()).context("a plugin has no type")?;
            let start = raw.get().as_ptr().addr() - text.as_ptr().addr();
            plugins.push(Entry {
                program: entry.r#type,
                span: start..start + raw.get().len(),
            });
        }
        ensure!(
            matches!(plugins.first(), Some(first) if first.program != PLUGIN),
            "it does not begin with a plugin that makes the network"
        );
        Ok(Self { text, plugins })
    }

    /// The programs that the runtime calls, besides ours.
    pub fn other_programs(&self) -> impl Iterator<Item = &str> {
        self.plugins
            .iter()
            .map(|entry| &*entry.program)
            .filter(|program| *program != PLUGIN)
    }

    /// The text with the plugin at the end. A plugin that is listed already stays where it is, since
    /// others too want to be last.
    pub fn chained(&self) -> String {
        let mut text = self.text.to_owned();
        let is_chained = self.plugins.iter().any(|entry| entry.program == PLUGIN);
        if !is_chained && let Some(last) = self.plugins.last() {
            let entry = json!({"type": PLUGIN, "capabilities": {POD_ANNOTATIONS: true}});
            text.insert_str(last.span.end, &format!(", {entry}"));
        }
        text
    }

    /// The text without the plugin.
    pub fn unchained(&self) -> String {
        let mut text = self.text.to_owned();
        for [before, entry] in self.plugins.array_windows().rev() {
            if entry.program == PLUGIN {
                text.replace_range(before.span.end..entry.span.end, "");
            }
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    const FLANNEL: &str = r#"{
  "name": "cbr0 \u00e9 é", "cniVersion": "0.3.1",
  "plugins": [
    {"type": "flannel", "delegate": {"plugins": [], "mtu": 1.50e3}},
    {"type": "portmap", "capabilities": {"portMappings": true}}
  ]
}
"#;

    fn programs(text: &str) -> Vec<String> {
        Conflist::parse(text)
            .unwrap()
            .plugins
            .into_iter()
            .map(|entry| entry.program)
            .collect()
    }

    #[test]
    fn chaining_is_done_once_and_undone_to_the_byte() {
        let squeezed = FLANNEL.replace(['\n', ' '], "");
        for original in [FLANNEL, &FLANNEL.replace('\n', "\r\n"), &squeezed] {
            let chained = Conflist::parse(original).unwrap().chained();
            assert_eq!(programs(&chained), ["flannel", "portmap", PLUGIN]);
            assert_eq!(Conflist::parse(&chained).unwrap().chained(), chained);
            assert_eq!(Conflist::parse(&chained).unwrap().unchained(), original);
            assert_eq!(Conflist::parse(original).unwrap().unchained(), original);
        }
    }

    #[test]
    fn a_plugin_that_came_later_keeps_its_place() {
        let chained = Conflist::parse(FLANNEL).unwrap().chained();
        let mut list: Value = serde_json::from_str(&chained).unwrap();
        list["plugins"]
            .as_array_mut()
            .unwrap()
            .push(json!({"type": "later"}));
        let text = format!("{list:#}");
        let list = Conflist::parse(&text).unwrap();
        assert_eq!(list.chained(), text);
        assert_eq!(programs(&list.unchained()), ["flannel", "portmap", "later"]);
    }

    #[test]
    fn what_cannot_be_chained_to_is_refused_with_the_cause() {
        for (text, cause) in [
            ("", "no list of plugins"),
            (&FLANNEL[..60], "no list of plugins"),
            (&format!("\u{feff}{FLANNEL}"), "no list of plugins"),
            (r#"{"type": "multus"}"#, "no list of plugins"),
            (r#"{"plugins": []}"#, "does not begin"),
            (
                r#"{"plugins": [{"type": "portwise-cni"}]}"#,
                "does not begin",
            ),
            (r#"{"plugins": [7]}"#, "has no type"),
            (&FLANNEL.replace("0.3.1", "0.2.0"), "older than chaining"),
        ] {
            let error = Conflist::parse(text).err().unwrap().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
