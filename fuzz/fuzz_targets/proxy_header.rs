#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    portwise_fuzz::headers::check_proxy_header(data);
});
