package headrace

// This file reads JSON. The usual types need no reflection. All others, and all errors, are left to encoding/json.

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strconv"
)

func readJSON(text []byte, into any) error {
	if readUsual(text, into) {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(into); err != nil {
		return err
	}
	if _, err := decoder.Token(); err != io.EOF {
		return errors.New("there is more after the JSON")
	}
	return nil
}

// readUsual changes nothing if it returns false. It passes over a target that encoding/json would add to.
func readUsual(text []byte, into any) bool {
	switch into := into.(type) {
	case *any:
		return into != nil && *into == nil && readAs(text, into)
	case *map[string]any:
		return into != nil && *into == nil && readAs(text, into)
	case *[]any:
		return into != nil && *into == nil && readAs(text, into)
	case *string:
		return into != nil && readAs(text, into)
	case *bool:
		return into != nil && readAs(text, into)
	case *json.Number:
		return into != nil && readAs(text, into)
	case *int:
		return into != nil && readNumber(text, into, strconv.Atoi)
	case *int64:
		return into != nil && readNumber(text, into, func(s string) (int64, error) { return strconv.ParseInt(s, 10, 64) })
	case *float64:
		return into != nil && readNumber(text, into, func(s string) (float64, error) { return strconv.ParseFloat(s, 64) })
	}
	return false
}

func readNumber[T any](text []byte, into *T, parse func(string) (T, error)) bool {
	if skipNumber(text, 0) != len(text) {
		return false
	}
	number, err := parse(string(text))
	if err == nil {
		*into = number
	}
	return err == nil
}

func readAs[T any](text []byte, into *T) bool {
	reader := newTreeReader(text)
	tree, end := reader.value(skipSpace(text, 0), 0)
	value, ok := tree.(T)
	if !ok || skipSpace(text, end) != len(text) {
		return false
	}
	*into = value
	return true
}

// treeReader makes what encoding/json puts into an interface value. Its methods count as those of json_scan.go do.
type treeReader struct {
	text []byte
	// If the text is short, the tree's strings are all slices of this one copy of it.
	copied string
}

// maxSharedBytes bounds how much memory a plugin holds by keeping one string of a tree.
const maxSharedBytes = 512

func newTreeReader(text []byte) treeReader {
	if len(text) > maxSharedBytes {
		return treeReader{text: text}
	}
	return treeReader{text, string(text)}
}

func (r *treeReader) slice(start, end int) string {
	if r.copied == "" {
		return string(r.text[start:end])
	}
	return r.copied[start:end]
}

func (r *treeReader) value(at, depth int) (any, int) {
	if depth > maxDepth {
		return nil, malformed
	}
	switch byteAt(r.text, at) {
	case '"':
		return r.string(at)
	case '{':
		return r.object(at, depth+1)
	case '[':
		return r.array(at, depth+1)
	case 't':
		return true, skipWord(r.text, at, "true")
	case 'f':
		return false, skipWord(r.text, at, "false")
	case 'n':
		return nil, skipWord(r.text, at, "null")
	}
	end := skipNumber(r.text, at)
	if end == malformed {
		return nil, malformed
	}
	return json.Number(r.slice(at, end)), end
}

func (r *treeReader) string(at int) (string, int) {
	end, isLiteral := skipString(r.text, at)
	switch {
	case end == malformed:
		return "", malformed
	case isLiteral:
		return r.slice(at+1, end-1), end
	}
	return unquote(r.text[at:end]), end
}

// unquote takes a string that skipString has checked.
func unquote(quoted []byte) (text string) {
	_ = json.Unmarshal(quoted, &text)
	return text
}

type entry struct {
	name  string
	value any
}

// The entries are gathered first, so that the map is made once at its full size.
func (r *treeReader) object(at, depth int) (map[string]any, int) {
	entries := make([]entry, 0, 16)
	at, hasItem := firstItem(r.text, at, '}')
	for hasItem {
		name, nameEnd := r.string(at)
		value, end := r.value(skipColon(r.text, nameEnd), depth)
		entries = append(entries, entry{name, value})
		at, hasItem = nextItem(r.text, end, '}')
	}
	object := make(map[string]any, len(entries))
	for _, entry := range entries {
		object[entry.name] = entry.value
	}
	return object, at
}

func (r *treeReader) array(at, depth int) ([]any, int) {
	array := []any{}
	at, hasItem := firstItem(r.text, at, ']')
	for hasItem {
		value, end := r.value(at, depth)
		array = append(array, value)
		at, hasItem = nextItem(r.text, end, ']')
	}
	return array, at
}
