#![no_main]

use portwise::{
    model::Side,
    wire::http2::{Original, PREFACE, RequestNote, Restorer, Scanner, Target},
};

/// The bytes as the h2 crate would get them, and the notes, when `piece` bytes arrive at a time.
fn scan(data: &[u8], piece: usize) -> (Vec<u8>, Vec<RequestNote>) {
    let mut scanner = Scanner::new(Side::Client, 400);
    let mut bytes = Vec::new();
    let mut cleared = 0;
    for piece in [&PREFACE[..]].into_iter().chain(data.chunks(piece)) {
        bytes.extend_from_slice(piece);
        cleared += scanner.scan(&mut bytes[cleared..]);
    }
    bytes.truncate(cleared);
    (bytes, scanner.requests.into())
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (bytes, notes) = scan(data, usize::MAX);
    assert_eq!((bytes, notes.clone()), scan(data, 1 + data.len() % 7));

    let mut restorer = Restorer::default();
    let plain = |text: &[u8]| Original {
        value: text.into(),
        is_sensitive: false,
    };
    for RequestNote {
        stream,
        authority,
        path,
    } in notes
    {
        for original in authority.iter().chain(&path) {
            assert!(!original.value.iter().any(|byte| b"\0\r\n".contains(byte)));
        }
        let path = path.unwrap_or_else(|| plain(b"/"));
        restorer.expect(
            stream,
            Target {
                scheme: plain(b"http"),
                authority,
                path,
            },
        );
    }
    restorer.restore(&mut data.to_vec(), 0);
});
