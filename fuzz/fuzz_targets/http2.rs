#![no_main]

use portwise::{
    model::Side::{Client, Server},
    wire::http2::PREFACE,
};

const SETTINGS: &[u8] = b"\0\0\0\x04\0\0\0\0\0";

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    portwise_fuzz::check(
        &[(Server, SETTINGS), (Client, PREFACE), (Client, SETTINGS)],
        data,
    );
});
