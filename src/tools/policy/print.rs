//! Prints suggested policies, ready for `kubectl apply`.

use std::io::Write;

use anyhow::{Result, anyhow};
use serde_json::json;

use super::report::SuggestedPolicy;
use crate::{
    core::{model::named_enum, yaml},
    tools::output,
};

named_enum! {
    ManifestFormat {
        Yaml = "yaml",
        Json = "json",
    }
}

pub fn print(policies: &[SuggestedPolicy], format: ManifestFormat) -> Result<()> {
    let out = &mut output::stdout();
    match format {
        ManifestFormat::Json => {
            let items: Vec<_> = policies.iter().map(|policy| &policy.manifest).collect();
            output::pretty_json(
                out,
                &json!({"apiVersion": "v1", "kind": "List", "items": items}),
            )?;
        }
        ManifestFormat::Yaml => {
            for policy in policies {
                writeln!(out, "---")?;
                for note in &policy.notes {
                    output::comment(out, note)?;
                }
                let text = yaml::write(&policy.manifest).map_err(|cause| anyhow!("{cause}"))?;
                write!(out, "{text}")?;
            }
        }
    }
    Ok(out.flush()?)
}
