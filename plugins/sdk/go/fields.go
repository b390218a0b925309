package headrace

// This file reads and changes one field of a JSON object in its text.

import (
	"bytes"
	"errors"
)

var (
	errNoObject  = errors.New("the value is not a JSON object, so it has no fields")
	errTombstone = errors.New("the value is null, so no field can be set in it")
)

// Field parses one top-level field as [Data.JSON] does, and tells whether it is there. Null data has no fields.
//
// Like SetField and RemoveField, it fails unless the bytes are a JSON object, whatever their format. If the name repeats,
// the last counts.
func (d Data) Field(name string, into any) (found bool, err error) {
	if d.IsNull() {
		return false, nil
	}
	fields, err := findFields(d.Bytes, name, make([]field, 0, 1))
	if len(fields) == 0 {
		return false, err
	}
	last := fields[len(fields)-1]
	return true, readJSON(d.Bytes[last.value:last.end], into)
}

// SetField gives every top-level field of this name the JSON of value, or else adds one at the end. Null data fails.
//
// The rest of the text stays as it is. The bytes are replaced and not written to, so copies of d do not change.
func (d *Data) SetField(name string, value any) error {
	if d.IsNull() {
		return errTombstone
	}
	text := d.Bytes
	fields, err := findFields(text, name, make([]field, 0, 1))
	if err != nil {
		return err
	}
	written, err := appendJSON(make([]byte, 0, 64), value, 0)
	if err != nil {
		return err
	}
	changed, copied := make([]byte, 0, len(text)+len(name)+len(written)+len(`,"":`)), 0
	for _, field := range fields {
		changed = append(append(changed, text[copied:field.value]...), written...)
		copied = field.end
	}
	if len(fields) == 0 {
		copied = len(trimEnd(text[:bytes.LastIndexByte(text, '}')]))
		changed = append(changed, text[:copied]...)
		if text[copied-1] != '{' {
			changed = append(changed, ',')
		}
		changed = append(append(appendString(changed, valid(name)), ':'), written...)
	}
	*d = Data{FormatJSON, append(changed, text[copied:]...)}
	return nil
}

// RemoveField removes every top-level field of this name. It does nothing to null data, or if there is no such field.
//
// The rest of the text stays as it is. The bytes are replaced and not written to, so copies of d do not change.
func (d *Data) RemoveField(name string) error {
	if d.IsNull() {
		return nil
	}
	text := d.Bytes
	fields, err := findFields(text, name, make([]field, 0, 1))
	if len(fields) == 0 {
		return err
	}
	changed, copied := make([]byte, 0, len(text)), 0
	for _, field := range fields {
		changed = append(changed, text[copied:field.start]...)
		if next, isFollowed := nextItem(text, field.end, '}'); isFollowed {
			copied = next
		} else {
			changed, copied = bytes.TrimSuffix(trimEnd(changed), []byte(",")), field.end
		}
	}
	*d = Data{FormatJSON, append(changed, text[copied:]...)}
	return nil
}

// field is where a name starts, where its value starts, and where that ends.
type field struct{ start, value, end int }

// findFields appends the fields of this name to found. It checks the whole text, since anybody may have made or changed
// the bytes, and returns no fields with an error.
func findFields(text []byte, name string, found []field) ([]field, error) {
	at := skipSpace(text, 0)
	if byteAt(text, at) != '{' {
		return nil, errNoObject
	}
	name = valid(name)
	at, hasItem := firstItem(text, at, '}')
	for hasItem {
		nameEnd, isLiteral := skipString(text, at)
		value := skipColon(text, nameEnd)
		end := skipValue(text, value, 1)
		if end == malformed {
			return nil, errNoObject
		}
		if isLiteral && string(text[at+1:nameEnd-1]) == name || !isLiteral && unquote(text[at:nameEnd]) == name {
			found = append(found, field{at, value, end})
		}
		at, hasItem = nextItem(text, end, '}')
	}
	if skipSpace(text, at) != len(text) {
		return nil, errNoObject
	}
	return found, nil
}

func trimEnd(text []byte) []byte {
	for isSpace(byteAt(text, len(text)-1)) {
		text = text[:len(text)-1]
	}
	return text
}
