//! Random scripts through the fuzzer's model of the HTTP/2 switch.

use fastrand::Rng;

use crate::switch_model::{check_input, check_script};

#[test]
fn no_script_overdraws_a_window_changes_a_byte_or_leaves_a_stream_behind() {
    let mut whole_responses = 0;
    for seed in 0..1500 {
        let mut script = [0; 900];
        Rng::with_seed(seed).fill(&mut script);
        whole_responses += check_script(&script);
    }
    assert!(whole_responses > 5000, "{whole_responses}");
}

#[test]
fn whatever_frames_the_peers_send_the_switch_sends_sound_ones() {
    const PAYLOADS: [&[u8]; 12] = [
        b"",
        b"\x82\x86\x84",
        b"\x83\x86\x85",
        b"\x83\x86\x84\x5c\x013",
        b"\x82\x86\x84\x40\x01a\x03b\r\n",
        b"\x88",
        b"\x48\x03103",
        b"\x40\x01x\x01y\xbe",
        b"abc",
        b"\0\0\0\x07",
        b"\0\x04\0\0\0\x01",
        b"\0\0\0\x01\0\0\0\0",
    ];
    for seed in 0..20_000 {
        let mut rng = Rng::with_seed(seed);
        let mut input = Vec::new();
        for _ in 0..rng.usize(1..12) {
            let payload = rng.choice(PAYLOADS).unwrap();
            let kind = rng.choice([0, 0, 1, 1, 1, 1, 1, 3, 4, 7, 8, 9]).unwrap();
            let flags = rng.choice([0, 1, 4, 4, 4, 5, 5, 5, 12]).unwrap();
            let stream = rng.choice([0, 1, 1, 1, 3, 5]).unwrap();
            input.extend([0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream]);
            input.extend(payload);
            if rng.bool() {
                input.extend(b"<>");
            }
        }
        check_input(&input);
    }
}
