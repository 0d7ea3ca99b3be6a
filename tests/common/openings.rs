//! The recorded openings of `tests/data/openings.jsonl`.

use portwise::model::{Handling, Protocol, Side};
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Opening {
    pub id: String,
    pub protocol: String,
    pub handling: Handling,
    pub chunks: Vec<Chunk>,
    #[serde(default)]
    pub client_closes: bool,
}

#[derive(Deserialize)]
pub struct Chunk {
    pub from: Side,
    #[serde(rename = "hex", with = "hex")]
    pub bytes: Vec<u8>,
}

pub fn all() -> Vec<Opening> {
    let lines = include_str!("../data/openings.jsonl").lines();
    let all: Vec<Opening> = lines
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(all.len(), 184);
    all
}

impl Opening {
    /// The label, except where the bytes could still begin HTTP: two empty lines.
    pub fn expected(&self) -> Handling {
        if self.id == "sip-spec-crlf-keepalive" {
            Handling::Undecided
        } else {
            self.handling
        }
    }

    /// Whether `observed` must have a value. It must be the right one in any case.
    pub fn must_be_named(&self) -> bool {
        self.name().parse::<Protocol>().is_ok() && self.id != "sip-spec-crlf-keepalive"
    }

    /// These gRPC openings hold no HEADERS frame.
    pub fn name(&self) -> &str {
        if self.protocol == "grpc" {
            "h2c"
        } else {
            &self.protocol
        }
    }
}
