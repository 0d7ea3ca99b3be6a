- name: letter case, order, repeats and spacing of fields
  handling: http1
  requests: [POST /soap 200]
  steps:
    - client: "POST /soap HTTP/1.1\r\nSOAPAction: a\r\nx-a: 1\r\nX-B:2\r\nX-A:   3  \r\nunder_score:\r\nConnection: X-B\r\nX-Name: caf\xe9\r\ncontent-LENGTH: 2\r\n\r\nhi"
    - server: "HTTP/1.1 200 Fine, thanks\r\nSet-Cookie: a\r\nETag: x\r\nset-cookie: b\r\nKeep-Alive: timeout=5\r\nContent-Length: 0\r\n\r\n"

- name: HTTP/1.0 with no Host, and a reply ended by close
  handling: http1
  requests: [GET / 200]
  ending: server fin
  steps:
    - client: "GET / HTTP/1.0\r\n\r\n"
    - server: "HTTP/1.0 200 OK\r\n\r\nuntil"
    - server: " the close"
    - fin: server

- name: heads with bare LF line ends
  handling: http1
  requests: [POST / 200, GET /2 204]
  steps:
    - client: "POST / HTTP/1.1\nContent-Length: 2\n\nhi"
    - server: "HTTP/1.1 200 OK\nContent-Length: 2\n\nok"
    - client: "GET /2 HTTP/1.1\r\nA: b\n\r\n"
    - server: "HTTP/1.1 204\n\n"

- name: a token of 20 KiB, and a thousand fields
  handling: http1
  requests: [GET / 204]
  steps:
    - client: ["GET / HTTP/1.1\r\nAuthorization: Bearer ", {times: 20480, of: "t"}, "\r\n", {times: 1000, of: "A: b\r\n"}, "\r\n"]
    - server: ["HTTP/1.1 204 No Content\r\n", {times: 1000, of: "Set-Cookie: a=b\r\n"}, "\r\n"]

- name: 100-continue, agreed
  handling: http1
  requests: [PUT / 201]
  steps:
    - client: "PUT / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n"
    - server: "HTTP/1.1 100 Continue\r\n\r\n"
    - client: "hi"
    - server: "HTTP/1.1 201 Created\r\nContent-Length: 0\r\n\r\n"

- name: 100-continue, answered with 401
  handling: http1
  requests: [PUT / 401]
  steps:
    - client: "PUT / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 9999\r\n\r\n"
    - quiet: client
    - server: "HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n"

- name: an early answer, and then the body all the same
  handling: http1
  requests: [PUT / 401, GET /next 204]
  steps:
    - client: "PUT / HTTP/1.1\r\nContent-Length: 4\r\n\r\nbo"
    - server: "HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n"
    - client: "dyGET /next HTTP/1.1\r\n\r\n"
    - server: "HTTP/1.1 204 No Content\r\n\r\n"

- name: an answer from a server that closes without reading the body
  handling: http1
  requests: [POST / 413]
  ending: server reset
  steps:
    - client: "POST / HTTP/1.1\r\nContent-Length: 9999\r\n\r\n"
    - server-quits: "HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n"

- name: two 103s, a pause, then 200
  handling: http1
  requests: [GET / 200]
  steps:
    - client: "GET / HTTP/1.1\r\n\r\n"
    - server: "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"
    - server: "HTTP/1.1 103 Early Hints\r\nLink: </b>\r\n\r\n"
    - quiet: client
    - server: "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"

- name: unannounced trailers and chunk extensions in each direction
  handling: http1
  requests: [POST / 200, GET /2 204]
  steps:
    - client: "POST / HTTP/1.1\r\nTransfer-Encoding: gzip, Chunked\r\n\r\n002 ;sig=\"a b\"\r\nhi\r\n0\r\nX-Sum: 1\r\n\r\n"
    - server: "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nA\r\n0\r\n\r\n56789\r\n0;last\r\nX-Sum: 2\r\nX-Sum: 3\r\n\r\n"
    - client: "GET /2 HTTP/1.1\r\n\r\n"
    - server: "HTTP/1.1 204 No Content\r\n\r\n"

- name: small chunks, each delivered at once, in both directions together
  handling: http1
  requests: [POST /events 200]
  steps:
    - client: "POST /events HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
    - server: "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
    - server: "1\r\na\r\n"
    - client: "1\r\nb\r\n"
    - quiet: client
    - server: "1"
    - server: "\r\nc\r\n"

- name: odd targets and methods
  handling: http1
  requests: [GET /a//b/%2F/../c 204, 'PROPFIND /caf\xe9|{x} 204', OPTIONS * 204, get http://a.test/ 204]
  steps:
    - client: "GET /a//b/%2F/../c?q=1 HTTP/1.1\r\n\r\n"
    - server: "HTTP/1.1 204 No Content\r\n\r\n"
    - client: "PROPFIND /caf\xe9|{x} HTTP/1.1\r\n\r\n"
    - server: "HTTP/1.1 204 No Content\r\n\r\n"
    - client: "OPTIONS * HTTP/1.1\r\n\r\n"
    - server: "HTTP/1.1 204 No Content\r\n\r\n"
    - client: "get http://me:secret@a.test/ HTTP/1.1\r\nHost: b\r\nHost: c\r\n\r\n"
    - server: "HTTP/1.1 204 No Content\r\n\r\n"

- name: pipelined requests, with HEAD and 304 that give a length and no body
  handling: http1
  requests: [HEAD /1 200, POST /2 304, GET /3 999]
  steps:
    - client: "HEAD /1 HTTP/1.1\r\n\r\nPOST /2 HTTP/1.1\r\nContent-Length: 2, 2\r\nContent-Length: 02\r\n\r\nhi\r\nGET /3 HTTP/1.1\r\n\r\n"
    - server: "HTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\nHTTP/1.1 304 Not Modified\r\nContent-Length: 500\r\n\r\nHTTP/1.1 999 \r\nContent-Length: 1\r\n\r\n!"

- name: a stray CRLF after a body is not held back
  handling: http1
  requests: [POST / 204]
  steps:
    - client: "POST / HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi\r\n"
    - server: "HTTP/1.1 204 No Content\r\n\r\n\r\n"

- name: NTLM, which authenticates the connection
  handling: http1
  requests: [GET / 401, GET / 401, GET / 200]
  steps:
    - client: "GET / HTTP/1.1\r\n\r\n"
    - server: "HTTP/1.1 401 Unauthorized\r\nWWW-Authenticate: NTLM\r\nContent-Length: 0\r\n\r\n"
    - client: "GET / HTTP/1.1\r\nAuthorization: NTLM one\r\n\r\n"
    - server: "HTTP/1.1 401 Unauthorized\r\nWWW-Authenticate: NTLM two\r\nContent-Length: 0\r\n\r\n"
    - client: "GET / HTTP/1.1\r\nAuthorization: NTLM three\r\n\r\n"
    - server: "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"

- name: the server closes an idle connection, with a 408
  needs-pinning: true
  handling: http1
  requests: [GET / 204]
  ending: server fin
  steps:
    - client: "GET / HTTP/1.1\r\n\r\n"
    - server: "HTTP/1.1 204 No Content\r\n\r\n"
    - server: "HTTP/1.1 408 Request Timeout\r\nContent-Length: 0\r\n\r\n"
    - fin: server

- name: a 408 before any request
  needs-pinning: true
  handling: opaque
  declared-handling: http1
  requests: []
  steps:
    - server: "HTTP/1.1 408 Request Timeout\r\nConnection: close\r\n\r\n"
    - fin: server

- name: the server closes after reading a POST
  handling: http1
  requests: [POST /pay 0]
  ending: server fin
  steps:
    - client: "POST /pay HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi"
    - fin: server

- name: the client half-closes after its request
  handling: http1
  requests: [GET / 200]
  ending: client fin
  steps:
    - client: "GET / HTTP/1.1\r\n\r\n"
    - fin: client
    - pause: 50
    - server: "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"

- name: a response body cut short
  handling: http1
  requests: [GET / 200]
  steps:
    - client: "GET / HTTP/1.1\r\n\r\n"
    - server: "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n9\r\nhalf"
    - fin: server

- name: a response that a reset cuts short does not look whole
  handling: http1
  ending: server reset
  steps:
    - client: "GET / HTTP/1.0\r\n\r\n"
    - server: "HTTP/1.0 200 OK\r\n\r\nhalf"
    - reset: server

- name: a reset in the middle of a head is no fault
  handling: http1
  requests: []
  ending: client reset
  steps:
    - begin: "GET / HTTP/1.1\r\nHo"
    - pause: 20
    - reset: client

- name: a request body cut short
  handling: http1
  requests: [POST / 400]
  steps:
    - client: "POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf"
    - fin: client
    - server: "HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n"

- name: large bodies of each framing, and a request after them
  handling: http1
  requests: [PUT /1 200, PUT /2 200, GET /3 200]
  steps:
    - client: ["PUT /1 HTTP/1.1\r\nContent-Length: 3000000\r\n\r\n", {times: 1000000, of: "abc"}, "PUT /2 HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"]
    - client: [{times: 5, of: ["100000\r\n", {times: 262144, of: "wxyz"}, "\r\n"]}, "0\r\n\r\nGET /3 HTTP/1.1\r\n\r\n"]
    - server: ["HTTP/1.1 200 OK\r\nContent-Length: 3000000\r\n\r\n", {times: 1000000, of: "def"}, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"]
    - server: [{times: 5, of: ["100000\r\n", {times: 262144, of: "stuv"}, "\r\n"]}, "0\r\n\r\nHTTP/1.1 200 OK\r\n\r\n", {times: 1000000, of: "ghi"}]

- name: a sloppy response whose framing is still clear
  handling: http1
  requests: [GET /1 200, GET /2 200]
  steps:
    - client: "GET /1 HTTP/1.1\r\n\r\nGET /2 HTTP/1.1\r\n\r\n"
    - server: "HTTP/1.1  200  OK\r\nX-Folded: a\r\n b\r\nX-Space : c\r\nno colon\r\nContent-Length: 2\r\n\r\nok"
    - server: "HTTP/1.1 200 OK\r\nContent-Length: 99\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"

- name: a response with two lengths is the client's to judge
  port: http
  handling: opaque
  fault: bad-length
  requests: [GET / 200]
  steps:
    - client: "GET / HTTP/1.1\r\n\r\n"
    - server: "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Length: 3\r\n\r\nok"

- name: a body that HEAD should not have had
  needs-pinning: true
  port: http
  handling: opaque
  fault: bad-status-line
  steps:
    - client: "HEAD / HTTP/1.1\r\n\r\n"
    - server: "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nbody"
    - client: "GET / HTTP/1.1\r\n\r\n"
