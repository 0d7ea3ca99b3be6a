- name: Kafka ApiVersions
  handling: opaque
  steps:
    - client: "\0\0\0\x0a\0\x12\0\0\0\0\0\x01\xff\xff"
    - server: "\0\0\0\x0a\0\0\0\x01\0\0\0\0\0\0"

- name: Kafka that carries an HTTP request as its payload
  handling: opaque
  steps:
    - client: "\0"
    - client: "GET / HTTP/1.1\r\n\r\n"

- name: an SMTP greeting to a client that only reads
  handling: opaque
  steps:
    - server: "220 hi\r\n"

- name: a MySQL greeting, then a client that sounds like HTTP
  handling: opaque
  steps:
    - server: "\x0c\0\0\0\n8.4.0-test\0"
    - client: "GET / HTTP/1.1\r\n\r\n"

- name: silence decides nothing and closes nothing
  handling: http1
  requests: [GET / 204]
  steps:
    - quiet: client
    - quiet: server
    - client: "GET / HTTP/1.1\r\n\r\n"
    - server: "HTTP/1.1 204 No Content\r\n\r\n"

- name: a connection that never speaks
  handling: undecided
  declared-handling: opaque
  steps:
    - fin: client

- name: ruok with no newline
  handling: opaque
  steps:
    - client: "ruok"
    - server: "imok"

- name: srvr with a half-close
  handling: opaque
  steps:
    - client: "srvr"
    - fin: client
    - server: "Zookeeper version: 3.8.0\n"

- name: Java RMI
  handling: opaque
  steps:
    - client: "JRMI\0\x02K"
    - server: "N\0\x09127.0.0.1\0\0\xec\xd4"

- name: three binary bytes
  handling: opaque
  steps:
    - client: "\x05\x01\0"
    - server: "\x05\0"

- name: GE, a pause, then the rest
  handling: http1
  requests: [GET / 204]
  steps:
    - begin: "GE"
    - pause: 50
    - client: "T / HTTP/1.1\r\n\r\n"
    - server: "HTTP/1.1 204 No Content\r\n\r\n"

- name: a request line of 20 KiB
  handling: http1
  steps:
    - client: ["GET /", {times: 20480, of: "a"}, " HTTP/1.1\r\n\r\n"]
    - server: "HTTP/1.1 414 URI Too Long\r\nContent-Length: 0\r\n\r\n"

- name: empty lines before the request line
  handling: http1
  requests: [GET / 204]
  steps:
    - client: "\r\n\nGET / HTTP/1.1\r\n\r\n"
    - server: "HTTP/1.1 204 No Content\r\n\r\n"

- name: an inline Redis GET
  handling: opaque
  steps:
    - client: "GET /key\r\n"
    - server: "$-1\r\n"

- name: RTSP
  handling: opaque
  steps:
    - client: "OPTIONS * RTSP/1.0\r\nCSeq: 1\r\n\r\n"

- name: SIP
  handling: opaque
  steps:
    - client: "OPTIONS sip:a SIP/2.0\r\n\r\n"

- name: STOMP
  handling: opaque
  steps:
    - client: "CONNECT\n"

- name: empty lines and a word
  handling: opaque
  steps:
    - client: "\r\n\r\nLS"

- name: HTTP behind a PROXY header
  handling: opaque
  steps:
    - client: "PROXY TCP4 127.0.0.1 127.0.0.1 1 2\r\nGET / HTTP/1.1\r\n\r\n"

- name: gRPC on a port declared http
  needs-pinning: true
  port: http
  handling: h2c
  requests: [POST / 200 0]
  steps:
    - client:
        - "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
        - {frame: SETTINGS}
        - {frame: HEADERS, flags: 5, stream: 1, payload: "\x83\x84\x5f\x10application/grpc"}
    - server:
        - {frame: SETTINGS}
        - {frame: HEADERS, flags: 5, stream: 1, payload: "\x88\0\x0bgrpc-status\x010"}

- name: HTTP/1 on a port declared h2c
  port: kubernetes.io/h2c
  handling: http1
  requests: [GET /healthz 204]
  steps:
    - client: "GET /healthz HTTP/1.1\r\n\r\n"
    - server: "HTTP/1.1 204 No Content\r\n\r\n"

- name: a plain GET on a port declared ws
  port: kubernetes.io/ws
  handling: http1
  requests: [GET / 204]
  steps:
    - client: "GET / HTTP/1.1\r\n\r\n"
    - server: "HTTP/1.1 204 No Content\r\n\r\n"
