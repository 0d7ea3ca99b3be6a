//! Tests of the `portwise` binary, over loopback.

#[path = "../common/openings.rs"]
mod openings;

mod admin;
mod check;
mod command;
mod command_line;
mod conversations;
mod drain;
mod explain;
mod harness;
mod mismatches;
mod pressure;
mod replay;
mod script;
mod services;
mod sniff;
mod tap;
