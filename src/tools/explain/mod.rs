//! `portwise explain`: finds the ports that are asked about, and how each is decided.

mod access;
mod find;
mod meshes;
mod ports;
mod print;
mod question;
mod read;
mod report;
mod request;
mod subject;

pub use find::explain;
pub use meshes::{compare, print_comparison};
pub use print::print;
pub use question::{CallerRef, MeshChoice, Question};
pub use read::read;
pub use request::{RequestLine, SampleField, SampleRequest};
pub use subject::Subject;
