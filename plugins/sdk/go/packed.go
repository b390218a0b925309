package headrace

// This file runs a per-record function behind the interface batch-transform.

import (
	"bytes"
	"fmt"
	"math"
	"time"
	"unsafe"
)

const (
	noTimestamp = math.MinInt64
	unchanged   = -1
)

const (
	actionEmit = iota
	actionDrop
	actionReject
)

type batch struct {
	topics              []string
	shapes              []int32
	offsets, timestamps []int64
	data                []byte
}

type results struct {
	shapes     []int32
	timestamps []int64
	data       []byte
}

// cursor is what is left of some bytes.
type cursor []byte

// What take returns has no spare room, so that an append cannot write over what follows it.
func (c *cursor) take(length int32) []byte {
	taken := (*c)[:length:length]
	*c = (*c)[length:]
	return taken
}

// read sets every part of record, and takes its bytes from data.
func (input *batch) read(index int, data *cursor, record *Record) {
	shape := (*[7]int32)(input.shapes[7*index:])
	record.Topic, record.Partition, record.Offset = input.topics[shape[0]], shape[1], input.offsets[index]
	record.Timestamp = time.Time{}
	if millis := input.timestamps[index]; millis != noTimestamp {
		record.Timestamp = time.UnixMilli(millis).UTC()
	}
	record.Key.Format, record.Key.Bytes = Format(shape[2]), data.take(shape[3])
	record.Value.Format, record.Value.Bytes = Format(shape[4]), data.take(shape[5])
	record.Headers = nil
	if shape[6] > 0 {
		record.Headers = unpackHeaders(data.take(shape[6]))
	}
}

// The function gets a copy of the data, which it may change or keep. The original tells what it has changed.
func (out *results) fill(input *batch, transform function) {
	*out = results{out.shapes[:0], out.timestamps[:0], out.data[:0]}
	at := position{original: input.data, own: bytes.Clone(input.data)}
	for at.index < len(input.offsets) {
		out.fillUntilPanic(input, &at, transform)
	}
}

// kept holds the slices that Record.Keep has returned for the present record.
var kept []Record

// position is the next record of a batch, and the data from there on.
type position struct {
	index         int
	original, own cursor
}

// One deferred call serves all the records up to a panic.
func (out *results) fillUntilPanic(input *batch, at *position, transform function) {
	defer func() {
		if reason := recover(); reason != nil {
			out.emitNothing(at.index, actionReject, valid(fmt.Sprintf("panic: %v", reason)))
			at.index++
		}
	}()
	record := new(Record)
	for ; at.index < len(input.offsets); at.index++ {
		input.read(at.index, &at.own, record)
		shape := (*[7]int32)(input.shapes[7*at.index:])
		key, value, headers := at.original.take(shape[3]), at.original.take(shape[5]), at.original.take(shape[6])

		kept = kept[:0]
		records, err := transform(record)
		switch {
		case err != nil:
			out.emitNothing(at.index, actionReject, valid(err.Error()))
			continue
		case len(records) == 0:
			out.emitNothing(at.index, actionDrop, "")
		case lacksFormat(records):
			out.emitNothing(at.index, actionReject, "a key or value has bytes and no format; make it with headrace.Bytes or headrace.Text")
			continue
		}
		for index := range records {
			result := &records[index]
			described := out.next(at.index, actionEmit, millis(result.Timestamp))
			if result.Topic != record.Topic {
				described[2] = out.add([]byte(valid(result.Topic)))
			}
			if result.Key.Format != record.Key.Format || !sameBytes(result.Key.Bytes, key) {
				described[3], described[4] = int32(result.Key.Format), out.add(result.Key.Bytes)
			}
			if result.Value.Format != record.Value.Format || !sameBytes(result.Value.Bytes, value) {
				described[5], described[6] = int32(result.Value.Format), out.add(result.Value.Bytes)
			}
			if len(result.Headers) > 0 || len(headers) > 0 {
				described[7] = out.addHeaders(result.Headers, headers)
			}
		}
	}
}

func lacksFormat(records []Record) bool {
	for index := range records {
		key, value := &records[index].Key, &records[index].Value
		if key.Format == FormatNull && len(key.Bytes) > 0 || value.Format == FormatNull && len(value.Bytes) > 0 {
			return true
		}
	}
	return false
}

// sameBytes is bytes.Equal, which in WebAssembly takes one byte at a time. So does encoding/binary.
func sameBytes(a, b []byte) bool {
	if len(a) != len(b) {
		return false
	}
	left, right, at := unsafe.Pointer(unsafe.SliceData(a)), unsafe.Pointer(unsafe.SliceData(b)), 0
	for ; at+32 <= len(a); at += 32 {
		x, y := (*[4]uint64)(unsafe.Add(left, at)), (*[4]uint64)(unsafe.Add(right, at))
		if (x[0]^y[0])|(x[1]^y[1])|(x[2]^y[2])|(x[3]^y[3]) != 0 {
			return false
		}
	}
	for ; at+8 <= len(a); at += 8 {
		if *(*uint64)(unsafe.Add(left, at)) != *(*uint64)(unsafe.Add(right, at)) {
			return false
		}
	}
	for ; at < len(a); at++ {
		if a[at] != b[at] {
			return false
		}
	}
	return true
}

func millis(timestamp time.Time) int64 {
	if timestamp.IsZero() {
		return noTimestamp
	}
	return timestamp.UnixMilli()
}

// next adds a result that changes nothing, and returns its shape.
func (out *results) next(index int, action int32, timestamp int64) *[8]int32 {
	out.shapes = append(out.shapes, int32(index), action, unchanged, unchanged, 0, unchanged, 0, unchanged)
	out.timestamps = append(out.timestamps, timestamp)
	return (*[8]int32)(out.shapes[len(out.shapes)-8:])
}

func (out *results) emitNothing(index int, action int32, reason string) {
	out.next(index, action, noTimestamp)[2] = out.add([]byte(reason))
}

// addHeaders returns their length, or unchanged if they are as they were before.
func (out *results) addHeaders(headers Headers, before []byte) int32 {
	start := len(out.data)
	out.data = headers.appendPacked(out.data)
	if sameBytes(out.data[start:], before) {
		out.data = out.data[:start]
		return unchanged
	}
	return int32(len(out.data) - start)
}

func (out *results) add(data []byte) int32 {
	out.data = append(out.data, data...)
	return int32(len(data))
}
