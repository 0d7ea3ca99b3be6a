//! Tests of the `portwise` binary, over loopback.

#[path = "../common/openings.rs"]
mod openings;

mod access;
mod admin;
mod balanced;
mod check;
mod cluster;
mod cni;
mod command;
mod command_line;
mod conversations;
mod cors;
mod dials;
mod drain;
mod equivalence;
mod explain;
mod filters;
mod h2c;
mod harness;
mod held_requests;
mod mesh;
mod mismatches;
mod other_meshes;
mod pressure;
mod probes;
mod replay;
mod resilience;
mod routes;
mod script;
mod services;
mod sniff;
mod tap;
mod tunnel_peers;
mod tunnels;
mod web;
