#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| portwise_fuzz::balanced::check_every_way(data));
