- name: the client half-closes, and the reply comes later
  handling: opaque
  ending: client fin
  steps:
    - client: "\0ask"
    - fin: client
    - quiet: client
    - server: "answer"

- name: the server half-closes, and the client goes on
  handling: opaque
  ending: server fin
  steps:
    - server: "bye"
    - fin: server
    - pause: 50
    - client: {times: 100000, of: "still here"}

- name: the client closes with linger 0
  handling: opaque
  ending: client reset
  steps:
    - client: "\0"
    - reset: client

- name: the server closes with linger 0
  handling: opaque
  ending: server reset
  steps:
    - client: "\0"
    - reset: server

- name: the server resets a client that has half-closed
  handling: opaque
  ending: server reset
  steps:
    - client: "\0"
    - fin: client
    - reset: server

- name: a reset before any byte
  handling: undecided
  declared-handling: opaque
  ending: client reset
  steps:
    - reset: client

- name: last words before a reset
  handling: opaque
  steps:
    - client: "\0"
    - server-quits: {times: 2000, of: "fatal: no"}

- name: a reset after bulk
  handling: opaque
  steps:
    - server: {times: 1000000, of: "\0bulk"}
    - reset: server

- name: bulk and small messages by turns, in both directions
  handling: opaque
  steps:
    - client: {times: 1400000, of: "\0ab"}
    - client: "small"
    - server: {times: 600000, of: "1234567"}
    - server: "small"
    - client: {times: 1400000, of: "cde"}
