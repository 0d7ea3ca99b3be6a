// An h2c server and client with Go's defaults: `serve PORT`, or `upload URL`.
package main

import (
	"bytes"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"sync"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/h2c"
)

func serve(port string) {
	http.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if _, err := io.Copy(io.Discard, r.Body); err != nil {
			w.WriteHeader(http.StatusBadRequest)
		}
		io.WriteString(w, "hello\n")
	})
	http.HandleFunc("/large", func(w http.ResponseWriter, _ *http.Request) { w.Write(make([]byte, 300_000)) })
	http.HandleFunc("/unread", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	log.Fatal(http.ListenAndServe("127.0.0.1:"+port, h2c.NewHandler(http.DefaultServeMux, &http2.Server{})))
}

func upload(url string) {
	dial := func(network, address string, _ *tls.Config) (net.Conn, error) { return net.Dial(network, address) }
	client := http.Client{Transport: &http2.Transport{AllowHTTP: true, DialTLS: dial}}
	body := make([]byte, 500_000)
	var uploads sync.WaitGroup
	for count := 0; count < 200; count++ {
		uploads.Add(1)
		go func() {
			defer uploads.Done()
			response, err := client.Post(url, "text/plain", bytes.NewReader(body))
			if err != nil || response.StatusCode != http.StatusOK {
				log.Fatal(response, err)
			}
			response.Body.Close()
		}()
	}
	uploads.Wait()
}

func main() {
	map[string]func(string){"serve": serve, "upload": upload}[os.Args[1]](os.Args[2])
}
