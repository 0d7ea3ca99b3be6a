package main

import (
	"bytes"
	"context"
	"errors"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

var requestBody = bytes.Repeat([]byte("?"), 128)

// serveGRPC answers the one unary method, /bench.Items/Get, until the process is ended.
func serveGRPC(address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	methods := []grpc.MethodDesc{{MethodName: "Get", Handler: get}}
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "bench.Items", Methods: methods}, nil)
	return server.Serve(listener)
}

func get(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
	var request wrapperspb.BytesValue
	if err := decode(&request); err != nil {
		return nil, err
	}
	if !bytes.Equal(request.Value, requestBody) {
		return nil, errors.New("a wrong request")
	}
	return wrapperspb.Bytes(responseBody), nil
}

// A grpcClient may make many calls at once.
type grpcClient struct {
	connection *grpc.ClientConn
}

func dialGRPC(address string) (client, error) {
	plaintext := grpc.WithTransportCredentials(insecure.NewCredentials())
	connection, err := grpc.NewClient("passthrough:///"+address, plaintext, grpc.WithNoProxy())
	return grpcClient{connection}, err
}

func (c grpcClient) request() error {
	call, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	call = metadata.AppendToOutgoingContext(call, "x-request-id", requestID())
	var response wrapperspb.BytesValue
	err := c.connection.Invoke(call, "/bench.Items/Get", wrapperspb.Bytes(requestBody), &response)
	if err != nil {
		return err
	}
	if !bytes.Equal(response.Value, responseBody) {
		return errors.New("a wrong response")
	}
	return nil
}
