#![no_main]

use portwise::wire::name::Namer;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    for piece in [1, 5, usize::MAX] {
        let mut namer = Namer::default();
        for (from, bytes) in portwise_fuzz::turns(data) {
            for bytes in bytes.chunks(piece) {
                namer.feed(from, bytes, &mut drop);
            }
        }
    }
});
