#![no_main]

use portwise::model::Side::{Client, Server};

const OFFER: &[u8] = b"GET / HTTP/1.1\r\nUpgrade: websocket\r\n\r\n";
const AGREEMENT: &[u8] = b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\n\r\n";

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    portwise_fuzz::check(&[(Client, OFFER), (Server, AGREEMENT)], data);
});
