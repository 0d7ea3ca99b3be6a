#![no_main]

use portwise::wire::tunnel::{Header, Reply};

// A tunnel's reply, its header, and what can follow that: a PROXY header and a conversation.
libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&code, rest)) = data.split_first() else {
        return;
    };
    let reply = Reply::read(code);
    assert!(reply.write() == code || reply == Reply::Failed);
    let Some((&header, rest)) = rest.split_first_chunk() else {
        return;
    };
    assert_eq!(Header::read(header).write(), header);
    portwise_fuzz::check(
        &[],
        portwise_fuzz::headers::check_proxy_header(rest).unwrap_or(rest),
    );
});
