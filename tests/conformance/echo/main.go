// A stand-in for the conformance suite's test application. Under the name "client" it makes
// requests, and under any other it serves them. Both print the Key=value lines that the suite reads.
package main

import (
	"log"
	"os"
	"path/filepath"
	"strings"
)

// A flag that may be repeated.
type list []string

func (values *list) String() string { return strings.Join(*values, ",") }

func (values *list) Set(value string) error {
	*values = append(*values, value)
	return nil
}

func main() {
	run := serve
	if filepath.Base(os.Args[0]) == "client" {
		run = call
	}
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}
