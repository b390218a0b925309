package headrace

// This file lets a destination be one plain function.

import (
	"bytes"
	"errors"
	"fmt"
	"time"
)

type writer = func([]Record) error

// configureSink makes the function to run from the connector's config.
var configureSink = func(string) (writer, error) {
	return nil, errors.New("the plugin has no sink; call headrace.Sink in init, since main does not run")
}

// Sink makes f the plugin's sink, and reads the connector's config as TransformWith does. Call it in init, in sink.go.
//
// f returns nil once the records are all stored durably. After an error none counts as stored. One that wraps no
// *Failure counts as NeedsOperator, so it condemns no record.
func Sink[C any](f func([]Record, *C) error) {
	configureSink = func(text string) (writer, error) {
		config, err := readConfig[C](text)
		return func(records []Record) error { return f(records, config) }, err
	}
}

const (
	blameRecord = iota
	blameOutage
	blameOperator
)

// Failure says why records are not stored.
type Failure struct {
	blame      uint8
	cause      error
	index      int
	retryAfter time.Duration
}

func (f *Failure) Error() string { return fmt.Sprint(f.cause) }
func (f *Failure) Unwrap() error { return f.cause }

// BadRecord makes the record with this index a dead letter. With -1 the host finds out which.
func BadRecord(index int, reason error) error { return &Failure{blameRecord, reason, index, 0} }

// Outage passes by itself. The next try comes no sooner than retryAfter.
func Outage(cause error, retryAfter time.Duration) error {
	return &Failure{blameOutage, cause, -1, retryAfter}
}

// NeedsOperator lasts until somebody acts.
func NeedsOperator(cause error) error { return &Failure{blameOperator, cause, -1, 0} }

// Reply is the answer to a request.
type Reply struct {
	Status int
	// The names are in lower case.
	Headers map[string]string
	Body    []byte
	failure error
}

// Check returns what Headrace's own HTTP sink would make of this status.
func (r Reply) Check() error { return r.failure }

// Send makes a request to a host that the connector's `allow` names. It fails only if there is no answer.
func Send(method, url string, headers map[string]string, body []byte) (Reply, error) {
	var pairs []string
	for name, value := range headers {
		pairs = append(pairs, valid(name), valid(value))
	}
	return hostSend(valid(method), valid(url), pairs, body)
}

func (input batch) writeWith(write writer) (err error) {
	defer func() {
		if reason := recover(); reason != nil {
			err = fmt.Errorf("panic: %v", reason)
		}
	}()
	records, data := make([]Record, len(input.offsets)), cursor(bytes.Clone(input.data))
	for index := range records {
		input.read(index, &data, &records[index])
	}
	kept = kept[:0]
	return write(records)
}
