// An HTTP/1 and h2c server with Go's defaults: server PORT.
package main

import (
	"io"
	"log"
	"net/http"
	"os"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/h2c"
)

func main() {
	http.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if _, err := io.Copy(io.Discard, r.Body); err != nil {
			w.WriteHeader(http.StatusBadRequest)
		}
		io.WriteString(w, "hello\n")
	})
	http.HandleFunc("/unread", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	handler := h2c.NewHandler(http.DefaultServeMux, &http2.Server{})
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Args[1], handler))
}
