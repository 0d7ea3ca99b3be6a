#![no_main]

use portwise::model::OnMismatch;
use portwise_fuzz::balanced::check;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    check(data, usize::MAX, OnMismatch::Refuse);
    check(data, 1 + data.len() % 7, OnMismatch::Passthrough);
});
