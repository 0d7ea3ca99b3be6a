- name: h2c offered and declined
  handling: http1
  requests: [GET /1 200, GET /2 204]
  steps:
    - client: "GET /1 HTTP/1.1\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n\r\n"
    - server: "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
    - client: "GET /2 HTTP/1.1\r\n\r\n"
    - server: "HTTP/1.1 204 No Content\r\n\r\n"

- name: h2c offered and agreed
  port: http
  handling: h2c
  requests: [GET /1 200, GET / 404]
  steps:
    - client: "GET /1 HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n"
    - server:
        - "HTTP/1.1 101 Switching Protocols\r\nUpgrade: h2c\r\n\r\n"
        - {frame: SETTINGS}
        - {frame: HEADERS, flags: 5, stream: 1, payload: "\x88"}
    - client:
        - "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
        - {frame: SETTINGS}
        - {frame: HEADERS, flags: 5, stream: 3, payload: "\x82\x84"}
    - server: {frame: HEADERS, flags: 5, stream: 3, payload: "\x8d"}

- name: a request pipelined behind a declined offer
  handling: http1
  requests: [GET /1 204, GET /2 200]
  steps:
    - client: "GET /1 HTTP/1.1\r\nUpgrade: websocket\r\n\r\n"
    - begin: "GET /2 HTTP/1.1\r\n\r\n"
    - server: "HTTP/1.1 204 No Content\r\n\r\n"
    - client: ""
    - server: "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"

- name: offer after offer, all declined
  needs-pinning: true
  handling: http1
  requests: [GET /1 204, GET /2 204, GET /3 204]
  steps:
    - client: "GET /1 HTTP/1.1\r\nUpgrade: x\r\n\r\n"
    - begin: "GET /2 HTTP/1.1\r\nUpgrade: x\r\n\r\nGET /3 HTTP/1.1\r\n\r\n"
    - quiet: server
    - server: {times: 2, of: "HTTP/1.1 204 No Content\r\n\r\n"}
    - client: ""
    - server: "HTTP/1.1 204 No Content\r\n\r\n"

- name: WebSocket, with the server's first frame in the same write as the 101
  handling: websocket
  requests: [GET /chat 101]
  steps:
    - client: "GET /chat HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
    - server: "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n\x81\x02hi"
    - client: ["\x82\xfe\x01\0mask", {times: 256, of: "m"}]
    - server: "\x88\x02\x03\xe8"

- name: WebSocket on a port declared http, with the client's first frame before the 101
  port: http
  handling: websocket
  steps:
    - client: "GET /chat HTTP/1.1\r\nUpgrade: WebSocket\r\n\r\n\x81\x82maskhi"
    - server: "HTTP/1.1 101 Switching Protocols\r\nupgrade: WEBSOCKET\r\n\r\n"
    - client: "\x89\x80mask"

- name: a WebSocket that carries no frames
  port: kubernetes.io/ws
  handling: opaque
  fault: bad-websocket-frame
  steps:
    - client: "GET / HTTP/1.1\r\nUpgrade: websocket\r\n\r\n"
    - server: "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n"
    - client: "SSH-2.0-x\r\n"
    - server: "SSH-2.0-y\r\n"

- name: SPDY, with the first frame in the same write
  handling: http1
  requests: [POST /exec 101]
  steps:
    - client: "POST /exec HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\nContent-Length: 0\r\n\r\n"
    - server: "HTTP/1.1 101 Switching Protocols\r\nUpgrade: SPDY/3.1\r\n\r\n\x80\x03\0\x04\0\0\0\0"
    - client: "\x80\x03\0\x01\0\0\0\0"

- name: a 101 that nobody asked for
  handling: http1
  steps:
    - client: "GET / HTTP/1.1\r\n\r\n"
    - server: "HTTP/1.1 101 Switching Protocols\r\n\r\n\0raw"
    - client: "\0raw"

- name: CONNECT, with credentials, after a 407
  handling: http1
  requests: [CONNECT far.test:443 407, CONNECT far.test:443 200]
  steps:
    - client: "CONNECT far.test:443 HTTP/1.1\r\n\r\n"
    - server: "HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n"
    - client: "CONNECT far.test:443 HTTP/1.1\r\nProxy-Authorization: Basic YTpi\r\n\r\n\x16\x03\x01"
    - server: "HTTP/1.1 200 Connection established\r\nContent-Length: 0\r\n\r\n\x16\x03\x03"
    - client: "\x17\x03\x03"
    - fin: client
    - server: "\x15\x03\x03"

- name: text sent into a tunnel ahead of the 200
  handling: http1
  steps:
    - client: "CONNECT far.test:22 HTTP/1.1\r\n\r\n"
    - begin: "SSH-2.0-x\r\n"
    - server: "HTTP/1.1 200 OK\r\n\r\n"
    - client: ""

- name: a raw stream after a 200 with no length, as Docker's attach has
  handling: http1
  steps:
    - client: "POST /attach HTTP/1.1\r\n\r\n"
    - server: "HTTP/1.1 200 OK\r\nContent-Type: application/vnd.docker.raw-stream\r\n\r\n"
    - client: "ls -l\n\0"
    - server: "total 0\n"
