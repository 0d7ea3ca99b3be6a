//! `--suggest` of `tap` and `sniff`: the patches that declare each port as what it has carried.

mod print;
mod report;

pub use print::print;
pub use report::Suggestions;
