package main

import (
	"context"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
)

// serve listens on the HTTP and gRPC ports. No mesh test calls the TCP and TLS ones.
func serve(arguments []string) error {
	var httpPorts, grpcPorts, tlsPorts, unused list
	flags := flag.NewFlagSet("server", flag.ExitOnError)
	flags.Var(&httpPorts, "port", "an HTTP port")
	flags.Var(&grpcPorts, "grpc", "a gRPC port")
	flags.Var(&tlsPorts, "tls", "a port that is left closed")
	for _, name := range []string{"tcp", "crt", "key"} {
		flags.Var(&unused, name, "ignored")
	}
	if err := flags.Parse(arguments); err != nil {
		return err
	}
	if len(httpPorts) == 0 {
		httpPorts = list{"8080"}
	}
	hostname, err := os.Hostname()
	if err != nil {
		return err
	}
	failures := make(chan error)
	for _, port := range httpPorts {
		if !slices.Contains(tlsPorts, port) {
			go func() { failures <- http.ListenAndServe(":"+port, echo(hostname, port)) }()
		}
	}
	for _, port := range grpcPorts {
		go func() { failures <- serveGRPC(hostname, port) }()
	}
	return <-failures
}

func echo(hostname, port string) http.HandlerFunc {
	return func(response http.ResponseWriter, request *http.Request) {
		fmt.Fprintf(response, "ServicePort=%s\nHost=%s\nURL=%s\n", port, request.Host, request.RequestURI)
		fmt.Fprintf(response, "Method=%s\nProto=%s\nHostname=%s\n", request.Method, request.Proto, hostname)
		for name, values := range request.Header {
			for _, value := range values {
				fmt.Fprintf(response, "RequestHeader=%s:%s\n", name, value)
			}
		}
	}
}

// serveGRPC answers health checks, with the pod's name in a header.
func serveGRPC(hostname, port string) error {
	listener, err := net.Listen("tcp", ":"+port)
	if err != nil {
		return err
	}
	sign := func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		if err := grpc.SetHeader(ctx, metadata.Pairs("hostname", hostname)); err != nil {
			return nil, err
		}
		return handle(ctx, request)
	}
	server := grpc.NewServer(grpc.UnaryInterceptor(sign))
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	return server.Serve(listener)
}
