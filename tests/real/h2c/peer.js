// An h2c server and client with Node's defaults: `serve PORT`, or `download URL`.
const assert = require("node:assert");
const { once } = require("node:events");
const http2 = require("node:http2");
const { Readable } = require("node:stream");

const PIECES = Array(30).fill(Buffer.alloc(10_000));

function serve(port) {
  const server = http2.createServer((request, response) => {
    if (request.url === "/large") Readable.from(PIECES).pipe(response);
    else if (request.url !== "/unread") request.on("end", () => response.end("hello\n")).resume();
  });
  server.listen(Number(port), "127.0.0.1");
}

async function download(url) {
  const session = http2.connect(url);
  await once(session, "remoteSettings");
  const streams = Array.from({ length: 300 }, () => session.request({ ":path": "/large" }));
  for (const stream of streams) {
    let length = 0;
    for await (const chunk of stream) length += chunk.length;
    assert.equal(length, 300_000);
  }
  session.close();
}

({ serve, download })[process.argv[2]](process.argv[3]);
