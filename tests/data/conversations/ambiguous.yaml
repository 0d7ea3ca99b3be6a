# Each is refused on a declared port. On a sniffed one every byte is delivered, as opaque.

- name: a length and then an encoding
  handling: opaque
  declared-handling: http1
  fault: length-and-encoding
  steps:
    - bad: "POST / HTTP/1.1\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: an encoding and then a length of 0
  handling: opaque
  declared-handling: http1
  fault: length-and-encoding
  steps:
    - bad: "POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\ncontent-length: 0\r\n\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: two lengths that differ
  handling: opaque
  declared-handling: http1
  fault: bad-length
  steps:
    - bad: "POST / HTTP/1.1\r\nContent-Length: 5\r\nContent-Length: 6\r\n\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: a list of lengths that differ
  handling: opaque
  declared-handling: http1
  fault: bad-length
  steps:
    - bad: "POST / HTTP/1.1\r\nContent-Length: 5, 6\r\n\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: a length with a plus sign
  handling: opaque
  declared-handling: http1
  fault: bad-length
  steps:
    - bad: "POST / HTTP/1.1\r\nContent-Length: +5\r\n\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: a negative length
  handling: opaque
  declared-handling: http1
  fault: bad-length
  steps:
    - bad: "POST / HTTP/1.1\r\nContent-Length: -0\r\n\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: a length in hexadecimal
  handling: opaque
  declared-handling: http1
  fault: bad-length
  steps:
    - bad: "POST / HTTP/1.1\r\nContent-Length: 0x5\r\n\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: a length with a space inside
  handling: opaque
  declared-handling: http1
  fault: bad-length
  steps:
    - bad: "POST / HTTP/1.1\r\nContent-Length: 5 5\r\n\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: an empty length
  handling: opaque
  declared-handling: http1
  fault: bad-length
  steps:
    - bad: "POST / HTTP/1.1\r\nContent-Length:\r\n\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: a length of 2^63
  handling: opaque
  declared-handling: http1
  fault: bad-length
  steps:
    - bad: "POST / HTTP/1.1\r\nContent-Length: 9223372036854775808\r\n\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: a length past 2^64
  handling: opaque
  declared-handling: http1
  fault: bad-length
  steps:
    - bad: "POST / HTTP/1.1\r\nContent-Length: 18446744073709551621\r\n\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: a space before the colon
  handling: opaque
  declared-handling: http1
  fault: bad-field
  steps:
    - bad: "POST / HTTP/1.1\r\nTransfer-Encoding : chunked\r\n\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: a tab before the colon
  handling: opaque
  declared-handling: http1
  fault: bad-field
  steps:
    - bad: "POST / HTTP/1.1\r\nContent-Length\t: 5\r\n\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: a folded field
  handling: opaque
  declared-handling: http1
  fault: bad-field
  steps:
    - bad: "POST / HTTP/1.1\r\nTransfer-Encoding:\r\n chunked\r\n\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: a space before the first field
  handling: opaque
  declared-handling: http1
  fault: bad-field
  steps:
    - bad: "POST / HTTP/1.1\r\n Content-Length: 5\r\n\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: a bare CR inside a field
  handling: opaque
  declared-handling: http1
  fault: bad-field
  steps:
    - bad: "POST / HTTP/1.1\r\nA: b\rContent-Length: 5\r\n\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: a NUL inside a field
  handling: opaque
  declared-handling: http1
  fault: bad-field
  steps:
    - bad: "POST / HTTP/1.1\r\nA: \0\r\n\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: a field with no colon
  handling: opaque
  declared-handling: http1
  fault: bad-field
  steps:
    - bad: "POST / HTTP/1.1\r\nContent-Length 5\r\n\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: a coding after chunked
  handling: opaque
  declared-handling: http1
  fault: bad-encoding
  steps:
    - bad: "POST / HTTP/1.1\r\nTransfer-Encoding: chunked, gzip\r\n\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: a coding after chunked, in a second field
  handling: opaque
  declared-handling: http1
  fault: bad-encoding
  steps:
    - bad: "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\nTransfer-Encoding: identity\r\n\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: chunked twice
  handling: opaque
  declared-handling: http1
  fault: bad-encoding
  steps:
    - bad: "POST / HTTP/1.1\r\nTransfer-Encoding: chunked, chunked\r\n\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: a coding that only looks like chunked
  handling: opaque
  declared-handling: http1
  fault: bad-encoding
  steps:
    - bad: "POST / HTTP/1.1\r\nTransfer-Encoding: xchunked\r\n\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: an empty encoding
  handling: opaque
  declared-handling: http1
  fault: bad-encoding
  steps:
    - bad: "POST / HTTP/1.1\r\nTransfer-Encoding:\r\n\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: chunked in HTTP/1.0
  handling: opaque
  declared-handling: http1
  fault: bad-encoding
  steps:
    - bad: "POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: an empty chunk line
  handling: opaque
  declared-handling: http1
  fault: bad-chunk
  steps:
    - bad: "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: a chunk size that overflows
  handling: opaque
  declared-handling: http1
  fault: bad-chunk
  steps:
    - bad: "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n10000000000000000\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: a chunk size of 2^63
  handling: opaque
  declared-handling: http1
  fault: bad-chunk
  steps:
    - bad: "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n8000000000000000\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: a chunk line ended by LF
  handling: opaque
  declared-handling: http1
  fault: bad-chunk
  steps:
    - bad: "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\na\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: an LF inside a chunk extension
  handling: opaque
  declared-handling: http1
  fault: bad-chunk
  steps:
    - bad: "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1;a\nb\r\nc\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: a chunk size with a prefix
  handling: opaque
  declared-handling: http1
  fault: bad-chunk
  steps:
    - bad: "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0x1\r\na\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: a chunk size with a space inside
  handling: opaque
  declared-handling: http1
  fault: bad-chunk
  steps:
    - bad: "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1 0\r\na\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: a chunk longer than its size
  handling: opaque
  declared-handling: http1
  fault: bad-chunk
  steps:
    - bad: "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nab\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: chunk data ended by LF
  handling: opaque
  declared-handling: http1
  fault: bad-chunk
  steps:
    - bad: "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\n0\r\n\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: trailers ended by LF
  handling: opaque
  declared-handling: http1
  fault: bad-trailer
  steps:
    - bad: "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: a request in place of the trailers
  handling: opaque
  declared-handling: http1
  fault: bad-trailer
  steps:
    - bad: "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: a head past the limit
  handling: opaque
  declared-handling: http1
  fault: head-too-large
  steps:
    - bad: ["GET / HTTP/1.1\r\nA: ", {times: 262144, of: "a"}, "\r\n\r\n"]
    - refused: 431

- name: too many fields
  handling: opaque
  declared-handling: http1
  fault: too-many-fields
  steps:
    - bad: ["GET / HTTP/1.1\r\n", {times: 1025, of: "A: b\r\n"}, "\r\n"]
    - refused: 431

- name: a chunk line past the limit
  handling: opaque
  declared-handling: http1
  fault: chunk-line-too-long
  steps:
    - bad: ["POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1;", {times: 16384, of: "a"}]
    - refused: 400

- name: trailers past the limit
  handling: opaque
  declared-handling: http1
  fault: trailers-too-large
  steps:
    - bad: ["POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n", {times: 45000, of: "A: b\r\n"}]
    - refused: 431

- name: another protocol after a good exchange
  handling: opaque
  declared-handling: http1
  fault: bad-request-line
  steps:
    - client: "GET / HTTP/1.1\r\n\r\n"
    - server: "HTTP/1.1 204 No Content\r\n\r\n"
    - bad: "\0\0\0\x0a\0\x12"
    - refused: 400

- name: a bad request behind a good one is answered in its turn
  handling: opaque
  declared-handling: http1
  fault: bad-length
  steps:
    - client: "GET / HTTP/1.1\r\n\r\n"
    - bad: "POST / HTTP/1.1\r\nContent-Length: x\r\n\r\n"
    - quiet: client
    - server: "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\no"
    - quiet: client
    - server: "k"
    - refused: 400

- name: a bad request hidden behind an upgrade offer
  handling: opaque
  declared-handling: http1
  fault: bad-length
  steps:
    - client: "GET / HTTP/1.1\r\nUpgrade: h2c\r\n\r\n"
    - bad: "POST / HTTP/1.1\r\nContent-Length: x\r\n\r\n"
    - quiet: client
    - server: "HTTP/1.1 204 No Content\r\n\r\n"
    - refused: 400

- name: a bad chunk after good ones
  handling: opaque
  declared-handling: http1
  fault: bad-chunk
  steps:
    - client: "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n"
    - bad: "z\r\nGET /smuggled HTTP/1.1\r\n\r\n"
    - refused: 400

- name: a bad chunk once the response has begun gets no second response
  handling: opaque
  declared-handling: http1
  fault: bad-chunk
  steps:
    - client: "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
    - server: "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"
    - bad: "z\r\n"
    - refused: 0

- name: a bad request behind an upgrade offer and a byte that is no text
  handling: opaque
  declared-handling: http1
  fault: bad-request-line
  steps:
    - client: "GET / HTTP/1.1\r\nUpgrade: x\r\n\r\n\xa0POST /bad HTTP/1.1"
    - bad: "\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n"
    - quiet: server
    - server: "HTTP/1.1 204 No Content\r\n\r\n"
    - refused: 400
