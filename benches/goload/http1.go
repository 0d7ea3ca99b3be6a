package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"
)

// requestHead has the ten fields that benches/load sends, with a place for the request's id.
const requestHead = "GET /item HTTP/1.1\r\n" +
	"host: bench\r\n" +
	"user-agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko)\r\n" +
	"accept: application/json, text/plain, */*\r\n" +
	"accept-language: en-GB,en;q=0.9\r\n" +
	"accept-encoding: identity\r\n" +
	"cache-control: no-cache\r\n" +
	"cookie: session=8f14e45fceea167a5a36dedd4bea2543; theme=dark\r\n" +
	"x-forwarded-for: 192.0.2.1\r\n" +
	"x-request-id: %[1]s\r\n" +
	"traceparent: 00-%[1]s-%.16[1]s-01\r\n\r\n"

// An http1Client makes one request at a time. Unlike http.Client, it never opens another
// connection or sends a request again.
type http1Client struct {
	connection net.Conn
	reader     *bufio.Reader
}

func dialHTTP1(address string) (client, error) {
	connection, err := net.DialTimeout("tcp", address, requestTimeout)
	if err != nil {
		return nil, err
	}
	return http1Client{connection, bufio.NewReader(connection)}, nil
}

func (c http1Client) request() error {
	if err := c.connection.SetDeadline(time.Now().Add(requestTimeout)); err != nil {
		return err
	}
	if _, err := fmt.Fprintf(c.connection, requestHead, requestID()); err != nil {
		return err
	}
	response, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK || !bytes.Equal(body, responseBody) {
		return fmt.Errorf("a wrong response: %s", response.Status)
	}
	return nil
}
