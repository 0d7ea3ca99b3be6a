// The comparison's gRPC server and client, both with grpc-go's defaults, and its generator of
// fixed rates. It checks every response.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"net/netip"
	"os"
	"runtime/debug"
)

const usage = `usage: goload serve grpc ADDRESS
       goload run grpc|http1 ADDRESS [FLAGS]
       goload pace grpc|http1 ADDRESS [FLAGS]`

// benchmarkRange is the range that RFC 2544 keeps for benchmarks.
var benchmarkRange = netip.MustParsePrefix("198.18.0.0/15")

// options holds the command line.
type options struct {
	protocol     string
	address      string
	connections  int
	streams      int
	warmUp       int
	milliseconds int
	rate         int
	cpuOf        []string
}

func main() {
	log.SetFlags(0)
	// With the default of a collection for every 4 MiB, the tail of the latencies would be Go's own.
	debug.SetGCPercent(-1)
	debug.SetMemoryLimit(64 << 20)
	if len(os.Args) < 4 {
		log.Fatal(usage)
	}
	chosen, err := parse(os.Args[2], os.Args[3], os.Args[4:])
	if err != nil {
		log.Fatal(err)
	}
	switch command := os.Args[1]; {
	case command == "serve" && chosen.protocol == "grpc":
		err = serveGRPC(chosen.address)
	case command == "run":
		err = saturate(chosen)
	case command == "pace":
		err = pace(chosen)
	default:
		err = errors.New(usage)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func parse(protocol, address string, arguments []string) (options, error) {
	chosen := options{protocol: protocol, address: address}
	flags := flag.NewFlagSet("goload", flag.ExitOnError)
	flags.IntVar(&chosen.connections, "connections", 1, "the number of connections")
	flags.IntVar(&chosen.warmUp, "warm-up", 1, "untimed requests on each connection")
	flags.IntVar(&chosen.streams, "streams", 1, "run: concurrent calls on each gRPC connection")
	flags.IntVar(&chosen.milliseconds, "milliseconds", 100, "run: for how long to send")
	flags.Func("cpu-of", "run: a `PID` whose CPU time to print", func(pid string) error {
		chosen.cpuOf = append(chosen.cpuOf, pid)
		return nil
	})
	flags.IntVar(&chosen.rate, "rate", 1, "pace: requests a second, over all connections")
	if err := flags.Parse(arguments); err != nil {
		return chosen, err
	}
	if min(chosen.connections, chosen.streams, chosen.milliseconds, chosen.rate) < 1 {
		return chosen, errors.New("--connections, --streams, --milliseconds and --rate must be positive")
	}
	if chosen.streams > 1 && protocol != "grpc" {
		return chosen, errors.New("only gRPC has streams")
	}
	parsed, err := netip.ParseAddrPort(address)
	if err != nil {
		return chosen, fmt.Errorf("%s: %w", address, err)
	}
	if !parsed.Addr().IsLoopback() && !benchmarkRange.Contains(parsed.Addr()) {
		return chosen, errors.New("load goes only to loopback, or to the addresses of RFC 2544")
	}
	return chosen, nil
}
