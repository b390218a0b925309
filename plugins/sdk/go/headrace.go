// Package headrace lets a Headrace transform be one plain function.
//
// The function returns the records that take its input's place: none drops it, and several split it. An error or a
// panic rejects that one record, and its message goes into the dead letter. For a destination of your own, see Sink.
package headrace

import (
	"encoding/json"
	"errors"
	"strings"
)

// It takes a pointer, since copying a Record is slow in WebAssembly.
type function = func(*Record) ([]Record, error)

// configure makes the function to run from the connector's config.
var configure = func(string) (function, error) {
	return nil, errors.New("the plugin has no transform; call headrace.Transform in init, since main does not run")
}

// Transform makes f the plugin's transform, and warns of any config. Call it in init.
func Transform(f func(Record) ([]Record, error)) {
	configure = func(text string) (function, error) {
		if text != "{}" {
			Log(Warn, "its config is not used; headrace.TransformWith would read it")
		}
		return func(record *Record) ([]Record, error) { return f(*record) }, nil
	}
}

// TransformWith makes f the plugin's transform, and reads the connector's config into a C. Call it in init.
//
// A field that C lacks fails `headrace check`. So does an error from the method Validate() error, if C has one.
func TransformWith[C any](f func(Record, *C) ([]Record, error)) {
	configure = func(text string) (function, error) {
		config, err := readConfig[C](text)
		return func(record *Record) ([]Record, error) { return f(*record, config) }, err
	}
}

func readConfig[C any](text string) (*C, error) {
	config, decoder := new(C), json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	decoder.DisallowUnknownFields()
	err := decoder.Decode(config)
	if validator, ok := any(config).(interface{ Validate() error }); ok && err == nil {
		err = validator.Validate()
	}
	return config, err
}

// Level is the importance of a line in the log.
type Level uint32

// The levels, from the least important.
const (
	Debug Level = iota
	Info
	Warn
	Error
)

// Log writes a line to the host's log, or outside the host to standard error.
func Log(level Level, message string) {
	hostLog(uint32(level), valid(message))
}

// Count adds to the metric headrace_plugin_events_total of this event. Outside the host it does nothing.
func Count(event string, by uint64) {
	hostCount(valid(event), by)
}

// The host ends an instance that hands it a string which is not UTF-8.
func valid(text string) string {
	return strings.ToValidUTF8(text, "\uFFFD")
}
