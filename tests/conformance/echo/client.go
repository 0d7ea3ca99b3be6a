package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
)

const timeout = 10 * time.Second

// call takes a URL and then flags. All its requests share one connection.
func call(arguments []string) error {
	if len(arguments) == 0 {
		return errors.New("usage: client URL [--method METHOD] [-H NAME:VALUE]... [--count N]")
	}
	url := arguments[0]
	var headers list
	flags := flag.NewFlagSet("client", flag.ExitOnError)
	method := flags.String("method", http.MethodGet, "the method")
	count := flags.Int("count", 1, "how many requests to make")
	flags.Var(&headers, "H", "a header")
	if err := flags.Parse(arguments[1:]); err != nil {
		return err
	}
	once := func() error { return callHTTP(*method, url, headers) }
	if address, isGRPC := strings.CutPrefix(url, "grpc://"); isGRPC {
		plaintext := grpc.WithTransportCredentials(insecure.NewCredentials())
		connection, err := grpc.NewClient("passthrough:///"+address, plaintext)
		if err != nil {
			return err
		}
		once = func() error { return callGRPC(connection) }
	}
	for range *count {
		if err := once(); err != nil {
			return err
		}
		fmt.Println()
	}
	return nil
}

func callHTTP(method, url string, headers list) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return err
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ":")
		if strings.EqualFold(name, "host") {
			request.Host = value
		} else {
			request.Header.Add(name, value)
		}
	}
	// A transport follows no redirect.
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	fmt.Printf("StatusCode=%d\n", response.StatusCode)
	for name, values := range response.Header {
		fmt.Printf("ResponseHeader=%s:%s\n", name, strings.Join(values, ","))
	}
	_, err = io.Copy(os.Stdout, response.Body)
	return err
}

func callGRPC(connection *grpc.ClientConn) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	var header metadata.MD
	client := grpc_health_v1.NewHealthClient(connection)
	if _, err := client.Check(ctx, &grpc_health_v1.HealthCheckRequest{}, grpc.Header(&header)); err != nil {
		return err
	}
	fmt.Printf("StatusCode=200\nHostname=%s\n", strings.Join(header.Get("hostname"), ","))
	return nil
}
