#![no_main]

use portwise::{
    model::Side,
    wire::{
        http2::PREFACE,
        sniff::{SniffVerdict, Sniffer},
    },
};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut whole = Sniffer::new(200);
    let mut bytewise = Sniffer::new(200);
    let mut client = Vec::new();
    for (from, bytes) in portwise_fuzz::turns(data) {
        for byte in bytes {
            bytewise.feed(from, &[*byte]);
        }
        assert_eq!(whole.feed(from, bytes), bytewise.verdict());
        if from == Side::Client {
            client.extend_from_slice(bytes);
        }
    }
    // HTTP needs proof.
    let line = client
        .trim_ascii_start()
        .split(|byte| *byte == b'\n')
        .next()
        .unwrap()
        .trim_ascii_end();
    match whole.verdict() {
        SniffVerdict::Http1 => {
            assert!(line.ends_with(b" HTTP/1.0") || line.ends_with(b" HTTP/1.1"))
        }
        SniffVerdict::H2c => assert!(client.starts_with(PREFACE)),
        SniffVerdict::Opaque | SniffVerdict::Undecided => {}
    }
});
