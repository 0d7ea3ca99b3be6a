// An h2c server with Node's defaults: node server.js PORT.
const server = require("node:http2").createServer((request, response) => {
  if (request.url !== "/unread") request.on("end", () => response.end("hello\n")).resume();
});
server.listen(Number(process.argv[2]), "127.0.0.1");
