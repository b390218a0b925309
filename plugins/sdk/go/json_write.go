package headrace

// This file writes JSON as encoding/json does. The usual types need no reflection. All others are left to that package.

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// What lies deeper goes to encoding/json, which finds a value that contains itself.
const maxWriteDepth = 100

func appendJSON(text []byte, value any, depth int) ([]byte, error) {
	switch value := value.(type) {
	case nil:
		return append(text, "null"...), nil
	case string:
		return appendString(text, value), nil
	case bool:
		return strconv.AppendBool(text, value), nil
	case int:
		return strconv.AppendInt(text, int64(value), 10), nil
	case int64:
		return strconv.AppendInt(text, value, 10), nil
	case json.Number:
		if longer := append(text, value...); skipNumber(longer, len(text)) == len(longer) {
			return longer, nil
		}
	case map[string]any:
		if value != nil && depth < maxWriteDepth {
			return appendObject(text, value, depth+1)
		}
	case []any:
		if value != nil && depth < maxWriteDepth {
			return appendArray(text, value, depth+1)
		}
	}
	return appendEncoded(text, value)
}

func appendEncoded(text []byte, value any) ([]byte, error) {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return append(text, bytes.TrimSpace(encoded.Bytes())...), err
}

func appendString(text []byte, value string) []byte {
	for _, c := range value {
		if c < ' ' || c == '"' || c == '\\' || c == '\u2028' || c == '\u2029' || c == utf8.RuneError {
			// No string fails to encode.
			text, _ = appendEncoded(text, value)
			return text
		}
	}
	return append(append(append(text, '"'), value...), '"')
}

func appendObject(text []byte, object map[string]any, depth int) (_ []byte, err error) {
	entries := make([]entry, 0, 16)
	for name, value := range object {
		entries = append(entries, entry{name, value})
	}
	slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.name, b.name) })
	text = append(text, '{')
	for at, entry := range entries {
		if at > 0 {
			text = append(text, ',')
		}
		text = append(appendString(text, entry.name), ':')
		if text, err = appendJSON(text, entry.value, depth); err != nil {
			return nil, err
		}
	}
	return append(text, '}'), nil
}

func appendArray(text []byte, array []any, depth int) (_ []byte, err error) {
	text = append(text, '[')
	for at, value := range array {
		if at > 0 {
			text = append(text, ',')
		}
		if text, err = appendJSON(text, value, depth); err != nil {
			return nil, err
		}
	}
	return append(text, ']'), nil
}
