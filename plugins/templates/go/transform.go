package main

import "headrace"

// Return the record to keep it, none to drop it, or several to split it. An error rejects it.
//
// record.Value.Field, SetField and RemoveField reach one field, and are the quickest. record.Value.JSON parses the whole
// value, and record.Value.SetJSON replaces it.
func transform(record headrace.Record) ([]headrace.Record, error) {
	record.Headers.Set("processed-by", "my-plugin")
	return record.Keep(), nil
}

func init() { headrace.Transform(transform) }

// A plugin's main does not run.
func main() {}
