package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"time"
)

// requestTimeout ends a run whose proxy has stopped answering.
const requestTimeout = 30 * time.Second

// responseBody is what every backend serves.
var responseBody = bytes.Repeat([]byte("x"), 1024)

// A client has one connection.
type client interface {
	// request sends one request, and checks its response.
	request() error
}

// connect opens the connections, and sends the untimed requests that pay for the proxies' dials.
func connect(chosen options) ([]client, error) {
	var clients []client
	for range chosen.connections {
		connected, err := dial(chosen.protocol, chosen.address)
		if err != nil {
			return nil, err
		}
		for range chosen.warmUp {
			if err := connected.request(); err != nil {
				return nil, err
			}
		}
		clients = append(clients, connected)
	}
	return clients, nil
}

func dial(protocol, address string) (client, error) {
	switch protocol {
	case "grpc":
		return dialGRPC(address)
	case "http1":
		return dialHTTP1(address)
	default:
		return nil, fmt.Errorf("%s is neither grpc nor http1", protocol)
	}
}

// requestID returns a header value that no compression table has seen.
func requestID() string {
	return fmt.Sprintf("%016x%016x", rand.Uint64(), rand.Uint64())
}
