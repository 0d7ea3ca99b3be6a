//! The text of the demo.

use comfy_table::{Table, presets};

use super::scenario::{ADMIN, PORTS, WEB};
use crate::{core::admin::ConnectionRow, tools::output::or_dash};

pub const WHILE_STAYING: &str = "The proxy runs until Ctrl-C. Try plain-web from another terminal";
pub const AFTER_EXIT: &str =
    "To try plain-web yourself, keep the demo running with `portwise demo --stay`, and then";

/// What the proxy recorded of each port's connection, and what the client got.
pub fn findings(connections: &[ConnectionRow], replies: &[String]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header([
        "PORT",
        "APPPROTOCOL",
        "HANDLING",
        "REASON",
        "OBSERVED",
        "CLIENT GOT",
    ]);
    let mut notes = String::new();
    for ((port, connection), reply) in PORTS.iter().zip(connections).zip(replies) {
        let declaration = connection.declarations.first();
        table.add_row([
            port.name,
            &or_dash(declaration.map(|declaration| &declaration.app_protocol)),
            &connection.handling,
            &connection.reason,
            &or_dash(connection.observed.as_ref()),
            if connection.mismatch {
                "refused: mismatch"
            } else {
                reply
            },
        ]);
        for note in &connection.notes {
            notes += &format!(" {}: {}\n", port.name, note.replace(". ", ".\n   "));
        }
    }
    format!(
        "One connection went through the proxy to each port of a Service. It recorded:\n\n{}\n\n\
         Its notes on the wrongly declared ports:\n\n{notes}\n",
        table.trim_fmt()
    )
}

pub fn things_to_try(lead: &str) -> String {
    format!(
        "{lead}:\n\n \
         curl http://{WEB}/\n \
         curl --http2-prior-knowledge http://{WEB}/\n \
         curl http://{ADMIN}/connections\n \
         curl http://{ADMIN}/metrics\n"
    )
}
