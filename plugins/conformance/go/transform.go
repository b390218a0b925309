// Does what a record's key says, as cases.yaml and fields.yaml expect.
package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"headrace"
)

type config struct {
	Label string `json:"label"`
}

func (c *config) Validate() error {
	if c.Label == "" {
		return errors.New("label is missing")
	}
	return nil
}

func transform(record headrace.Record, config *config) ([]headrace.Record, error) {
	var err error
	switch record.Key.String() {
	case "edit":
		err = record.Value.SetField("label", config.Label)
	case "rewrite":
		err = assign(&record.Value, "label", config.Label)
	case "fields":
		return followSteps(record)
	case "drop":
		return nil, nil
	case "split":
		return split(record)
	case "route":
		record.Topic += "-routed"
	case "reject":
		err = errors.New("told to reject")
	case "panic":
		panic("told to panic")
	case "describe":
		record.Value = headrace.Text(describe(record))
	case "stamp":
		record.Key = headrace.Text("stamped by " + string(record.Headers.Get("set")))
		record.Timestamp = record.Timestamp.Add(time.Millisecond)
		record.Headers.Set("set", "new")
		record.Headers.Append("kept", nil)
		record.Headers.Remove("gone")
	case "clear":
		record = headrace.Record{Topic: record.Topic}
	case "reverse":
		slices.Reverse(record.Value.Bytes)
		record.Value.Format = headrace.FormatBytes
	case "speak":
		headrace.Log(headrace.Error, "logged this")
		fmt.Println("printed this")
		headrace.Count("spoken", 2)
	}
	return record.Keep(), err
}

func assign(data *headrace.Data, name string, value any) error {
	var object map[string]any
	if err := data.JSON(&object); err != nil {
		return err
	}
	object[name] = value
	return data.SetJSON(object)
}

// followSteps does what the header `steps` lists. The key becomes a list of what each `get` found.
func followSteps(record headrace.Record) ([]headrace.Record, error) {
	var steps []struct {
		Do, Name string
		Value    any
	}
	err := headrace.Bytes(record.Headers.Get("steps")).JSON(&steps)
	found := []any{}
	for _, step := range steps {
		switch step.Do {
		case "get":
			var value any
			var isThere bool
			if isThere, err = record.Value.Field(step.Name, &value); isThere {
				found = append(found, []any{value})
			} else {
				found = append(found, []any{})
			}
		case "set":
			err = record.Value.SetField(step.Name, step.Value)
		case "remove":
			err = record.Value.RemoveField(step.Name)
		case "assign":
			err = assign(&record.Value, step.Name, step.Value)
		case "copy":
			original := record
			err = original.Value.SetField(step.Name, "must not land")
		case "text":
			record.Value.Format = headrace.FormatText
		case "bytes":
			record.Value.Format = headrace.FormatBytes
		}
		if err != nil {
			return nil, err
		}
	}
	err = errors.Join(err, record.Key.SetJSON(found))
	record.Key.Format = headrace.FormatText
	return []headrace.Record{record}, err
}

func split(record headrace.Record) (parts []headrace.Record, err error) {
	var items []any
	err = record.Value.JSON(&items)
	for _, item := range items {
		err = errors.Join(err, record.Value.SetJSON(item))
		parts = append(parts, record)
	}
	return parts, err
}

func describe(record headrace.Record) string {
	timestamp, value := "none", "null"
	if !record.Timestamp.IsZero() {
		timestamp = fmt.Sprint(record.Timestamp.UnixMilli())
	}
	if record.Value.Format == headrace.FormatJSON {
		value = fmt.Sprint("json:", len(record.Value.Bytes))
	}
	text := fmt.Sprintf("%s %d %d %s %s", record.Topic, record.Partition, record.Offset, timestamp, value)
	for _, header := range record.Headers {
		if header.Value == nil {
			text += fmt.Sprintf(" %s:null", header.Name)
		} else {
			text += fmt.Sprintf(" %s:%d", header.Name, len(header.Value))
		}
	}
	return text
}

func init() { headrace.TransformWith(transform) }

func main() {}
