#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    portwise_fuzz::channel::check_script(data);
    portwise_fuzz::channel::check_input(data);
});
