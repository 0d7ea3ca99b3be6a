#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    match data {
        [0..128, script @ ..] => _ = portwise_fuzz::switch::check_script(script),
        [_, input @ ..] => portwise_fuzz::switch::check_input(input),
        [] => {}
    }
});
