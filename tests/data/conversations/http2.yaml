# Flags: 1 END_STREAM, 4 END_HEADERS, 8 PADDED, 32 PRIORITY.
# HPACK: \x82 GET, \x83 POST, \x84 /, \x88 200, \x8d 404, \xbe the newest entry.

- name: a PING to a frozen server goes unanswered
  handling: h2c
  steps:
    - client: &hello ["PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", {frame: SETTINGS}]
    - client: {frame: PING, payload: "abcdefgh"}
    - quiet: client
    - quiet: server

- name: the server's SETTINGS come before the preface
  handling: h2c
  requests: [GET / 200]
  steps:
    - server: [{frame: SETTINGS, payload: "\0\x03\0\0\0\x64"}, {frame: WINDOW_UPDATE, payload: "\0\x0f\0\0"}]
    - client: [*hello, {frame: HEADERS, flags: 5, stream: 1, payload: "\x82\x84"}]
    - server: {frame: HEADERS, flags: 5, stream: 1, payload: "\x88"}

- name: GOAWAY with a last stream and debug data
  handling: h2c
  requests: [POST / 0, GET / 200]
  steps:
    - client: [*hello, {frame: HEADERS, flags: 5, stream: 1, payload: "\x82\x84"}, {frame: HEADERS, flags: 5, stream: 3, payload: "\x83\x84"}]
    - server: [{frame: SETTINGS}, {frame: GOAWAY, payload: "\0\0\0\x01\0\0\0\x0btoo_many_pings"}]
    - server: {frame: HEADERS, flags: 5, stream: 1, payload: "\x88"}

- name: RST_STREAM with any code, from either side
  handling: h2c
  requests: [GET / 0, POST / 200]
  steps:
    - client: [*hello, {frame: HEADERS, flags: 5, stream: 1, payload: "\x82\x84"}, {frame: HEADERS, flags: 4, stream: 3, payload: "\x83\x84"}]
    - server: [{frame: SETTINGS}, {frame: RST_STREAM, stream: 1, payload: "\xde\xad\xbe\xef"}, {frame: HEADERS, flags: 4, stream: 3, payload: "\x88"}]
    - client: {frame: RST_STREAM, stream: 3, payload: "\0\0\0\x08"}

- name: the headers of a reset stream still fill the table
  handling: h2c
  requests: [GET / 0, GET / 418]
  steps:
    - client: [*hello, {frame: HEADERS, flags: 5, stream: 1, payload: "\x82\x84"}, {frame: RST_STREAM, stream: 1, payload: "\0\0\0\x08"}]
    - server: [{frame: SETTINGS}, {frame: HEADERS, flags: 5, stream: 1, payload: "\x48\x03418"}]
    - client: {frame: HEADERS, flags: 5, stream: 3, payload: "\x82\x84"}
    - server: {frame: HEADERS, flags: 5, stream: 3, payload: "\xbe"}

- name: one stream stalls on its window, and another goes on
  handling: h2c
  requests: [GET /quick 404, GET /slow 200]
  steps:
    - client: [*hello, {frame: HEADERS, flags: 5, stream: 1, payload: "\x82\x04\x05/slow"}]
    - server: [{frame: SETTINGS}, {frame: HEADERS, flags: 4, stream: 1, payload: "\x88"}, {times: 5, of: {frame: DATA, stream: 1, payload: {times: 13107, of: "d"}}}]
    - quiet: server
    - client: {frame: HEADERS, flags: 5, stream: 3, payload: "\x82\x04\x06/quick"}
    - server: {frame: HEADERS, flags: 5, stream: 3, payload: "\x8d"}
    - client: {frame: WINDOW_UPDATE, stream: 1, payload: "\0\0\0\x01"}
    - server: {frame: DATA, flags: 1, stream: 1, payload: "d"}

- name: thousands of 20-byte messages
  handling: h2c
  requests: [POST / 200 0]
  steps:
    - client: [*hello, {frame: HEADERS, flags: 5, stream: 1, payload: "\x83\x84"}]
    - server:
        - {frame: SETTINGS}
        - {frame: HEADERS, flags: 4, stream: 1, payload: "\x88"}
        - {times: 50000, of: {frame: DATA, stream: 1, payload: "\0\0\0\0\x0fa small message"}}
        - {frame: HEADERS, flags: 5, stream: 1, payload: "\0\x0bgrpc-status\x010"}

- name: a long grpc-message over CONTINUATION, with the status cut in two
  handling: h2c
  requests: [POST / 200 13]
  steps:
    - client: [*hello, {frame: HEADERS, flags: 5, stream: 1, payload: "\x83\x84"}]
    - server:
        - {frame: SETTINGS}
        - {frame: HEADERS, flags: 4, stream: 1, payload: "\x88"}
        - {frame: HEADERS, flags: 1, stream: 1, payload: ["\0\x0cgrpc-message\x7f\xb1\xe9\x01", {times: 16000, of: "m"}]}
        - {frame: CONTINUATION, stream: 1}
        - {frame: CONTINUATION, stream: 1, payload: [{times: 14000, of: "m"}, "\0\x0bgrpc-status\x021"]}
        - {frame: CONTINUATION, flags: 4, stream: 1, payload: "3"}

- name: padding, priority, an interim response, request trailers and an unknown frame
  handling: h2c
  requests: [POST / 404]
  steps:
    - client:
        - *hello
        - {frame: PRIORITY, stream: 7, payload: "\0\0\0\0\x10"}
        - {frame: HEADERS, flags: 44, stream: 1, payload: "\x03\0\0\0\0\x10\x83\x84\0\0\0"}
        - {frame: HEADERS, flags: 5, stream: 1, payload: "\0\x01a\x01b"}
    - server:
        - {frame: SETTINGS}
        - {frame: ALTSVC, flags: 255, stream: 1, payload: "anything"}
        - {frame: HEADERS, flags: 4, stream: 1, payload: "\x08\x03103"}
        - {frame: HEADERS, flags: 12, stream: 1, payload: "\x01\x8d\0"}
        - {frame: DATA, flags: 9, stream: 1, payload: "\x02data\0\0"}

- name: the HPACK table shrinks to nothing and grows to 64 KiB
  handling: h2c
  requests: [GET /a 0, GET /a 0, GET /b 0, GET /b 0]
  steps:
    - client: [*hello, {frame: HEADERS, flags: 5, stream: 1, payload: "\x82\x44\x02/a"}, {frame: HEADERS, flags: 5, stream: 3, payload: "\x82\xbe"}]
    - server: {frame: SETTINGS, payload: "\0\x01\0\x01\0\0"}
    - client:
        - {frame: HEADERS, flags: 5, stream: 5, payload: ["\x20\x3f\xe1\xff\x03\x82\x44\x02/b\x40\x01x\x7f\x91\x4d", {times: 10000, of: "v"}]}
        - {frame: HEADERS, flags: 5, stream: 7, payload: "\x82\xbf"}

- name: a pushed response is no request, but fills the table
  handling: h2c
  requests: [GET / 418]
  steps:
    - client: [*hello, {frame: HEADERS, flags: 5, stream: 1, payload: "\x82\x84"}]
    - server:
        - {frame: SETTINGS}
        - {frame: HEADERS, flags: 5, stream: 2, payload: "\x48\x03418"}
        - {frame: PUSH_PROMISE, flags: 4, stream: 1, payload: "\0\0\0\x04\x82\x44\x02/p"}
        - {frame: HEADERS, flags: 5, stream: 1, payload: "\xbf"}

- name: broken HPACK is the server's to judge
  port: kubernetes.io/h2c
  handling: opaque
  fault: bad-hpack
  steps:
    - client: [*hello, {frame: HEADERS, flags: 5, stream: 1, payload: "\xff\xff\xff\xff\xff\xff\xff"}, "and more"]
    - server: [{frame: SETTINGS}, {frame: GOAWAY, payload: "\0\0\0\0\0\0\0\x09"}]

- name: a frame inside a header block is too
  port: kubernetes.io/h2c
  handling: opaque
  fault: bad-http2-frame
  steps:
    - client: [*hello, {frame: HEADERS, stream: 1, payload: "\x82"}, {frame: PING, payload: "abcdefgh"}]

- name: a server that knows only HTTP/1
  needs-pinning: true
  port: http
  handling: opaque
  fault: bad-http2-frame
  steps:
    - client: *hello
    - server: "HTTP/1.1 505 HTTP Version Not Supported\r\n\r\n"
