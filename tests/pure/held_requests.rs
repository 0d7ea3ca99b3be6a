//! Random HTTP/1 conversations through the fuzzer's model of a gate, in which a decision must move
//! one request and no more.

use fastrand::Rng;

use crate::balanced_model;

const CLIENT: &[&str] = &[
    "GET / HTTP/1.1\r\n\r\n",
    "GET /a HTTP/1.1\r\n\r\n",
    "GET /ab HTTP/1.1\r\n\r\n",
    "DELETE /admin HTTP/1.1\r\n\r\n",
    "DELETE /admin HTTP/1.1\r\n",
    " DELETE /admin HTTP/1.1",
    "HEAD / HTTP/1.0\r\n\r\n",
    "PUT / HTTP/1.1\r\nContent-Length: 3\r\n\r\na",
    "PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n",
    "GET / HTTP/1.1\r\nUpgrade: websocket\r\n\r\n",
    "CONNECT a:1 HTTP/1.1\r\n\r\n",
    "0\r\n\r\n",
    "bc",
    "\r\n",
    "\0",
];

const SERVER: &[&str] = &[
    "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n",
    "HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n",
    "HTTP/1.1 403 No\r\n\r\nno length",
    "HTTP/1.1 200 OK\r\nContent-Length: x\r\n\r\n",
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nx\r\n",
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip\r\n\r\n",
    "HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\n\r\n",
    "HTTP/1.1 101 Switching\r\nUpgrade: h2c\r\n\r\n",
    "HTTP/1.1 100 Continue\r\n\r\n",
    "HTTP/1.1 abc\r\n\r\n",
    "220 mail\r\n",
];

#[test]
fn no_response_lets_a_request_past_the_gate() {
    for seed in 0..10_000 {
        let mut rng = Rng::with_seed(seed);
        // The model has sent the first request's line.
        let mut script = format!("a:{}\r\n\r\n", "b".repeat(rng.usize(..6)));
        for pieces in [CLIENT, SERVER].iter().cycle().take(rng.usize(2..8)) {
            for _ in 0..rng.usize(..3) {
                script += rng.choice(*pieces).unwrap();
            }
            script += "<>";
        }
        balanced_model::check_every_way(script.as_bytes());
    }
}
