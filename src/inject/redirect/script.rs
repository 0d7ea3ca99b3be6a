//! Puts the parts of the table together into one script for nft.

use super::{rules::Rules, table::Table};
use crate::core::{
    config::sidecar_spec::Installer,
    model::{RedirectFeature, mark::Mark},
};

/// The script that deletes the table. Naming the table first makes the delete succeed whether or not
/// it was there. nft applies one text as one transaction, so no packet meets half of the rules.
pub const REMOVAL: &str = "table inet portwise\ndelete table inet portwise\n";

impl Rules {
    /// Writes the script that installs the redirect and these `features`.
    pub fn script(&self, features: &[RedirectFeature]) -> String {
        let mut table = Table::new(self, features);
        if table.has(RedirectFeature::Knocks) {
            table.remember_knocks();
        }
        table.redirect_inbound();
        table.redirect_outbound();
        table.stop_inbound_bypasses();
        table.stop_outbound_bypasses();
        if self.installer == Installer::Cni {
            // The init container sends this probe until it is dropped.
            let answer = format!("{} drop", table.rule_probe(Mark::Redirect));
            table.postrouting_filter("installed", [answer]);
        }
        if table.has(RedirectFeature::SourceAddress) {
            table.keep_source_address();
        }
        if table.has(RedirectFeature::TrueRefusals) {
            table.refuse_closed_ports();
            if self.is_injected {
                table.hold_while_proxy_restarts();
            }
        }
        if table.has(RedirectFeature::PortTunnels) {
            table.mark_tunnels();
        }
        table.guard_mesh_port();
        format!("{REMOVAL}{}", table.finish())
    }
}
