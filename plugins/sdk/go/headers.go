package headrace

import (
	"encoding/binary"
	"slices"
)

// Header is one name and its value. A nil Value is null, which is not the same as empty.
type Header struct {
	Name  string
	Value []byte
}

// Headers are in their order, and a name may repeat. The methods leave the headers of a record's copies alone.
type Headers []Header

// Get returns the value of the last header with this name, or nil.
func (h Headers) Get(name string) []byte {
	for _, header := range slices.Backward(h) {
		if header.Name == name {
			return header.Value
		}
	}
	return nil
}

// Set replaces all headers with this name by one.
func (h *Headers) Set(name, value string) {
	h.Remove(name)
	h.Append(name, []byte(value))
}

// Append adds a header after the others.
func (h *Headers) Append(name string, value []byte) {
	*h = append(slices.Clip(*h), Header{name, value})
}

// Remove removes all headers with this name.
func (h *Headers) Remove(name string) {
	*h = slices.DeleteFunc(slices.Clone(*h), func(header Header) bool { return header.Name == name })
}

func unpackHeaders(packed cursor) (headers Headers) {
	part := func() []byte {
		if length := int32(binary.LittleEndian.Uint32(packed.take(4))); length >= 0 {
			return packed.take(length)
		}
		return nil
	}
	for len(packed) > 0 {
		headers = append(headers, Header{string(part()), part()})
	}
	return headers
}

func (h Headers) appendPacked(packed []byte) []byte {
	for _, header := range h {
		name, length := valid(header.Name), int32(len(header.Value))
		if header.Value == nil {
			length = -1
		}
		packed = append(binary.LittleEndian.AppendUint32(packed, uint32(len(name))), name...)
		packed = append(binary.LittleEndian.AppendUint32(packed, uint32(length)), header.Value...)
	}
	return packed
}
