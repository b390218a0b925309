//go:build !wasm

package headrace

// This file stands in for the host, so that `go test` can call a transform.

import (
	"errors"
	"fmt"
	"os"
)

func hostLog(level uint32, message string) {
	fmt.Fprintf(os.Stderr, "%s: %s\n", [...]string{"debug", "info", "warn", "error"}[level], message)
}

// Tests may call a transform from several goroutines, and keep what it returns.
func sliceOf(record *Record) []Record { return []Record{*record} }

func hostCount(string, uint64) {}

func hostSend(string, string, []string, []byte) (Reply, error) {
	return Reply{}, NeedsOperator(errors.New("only a host can send a request"))
}
