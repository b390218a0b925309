package headrace

// This file is the contract's functions in the component model's canonical ABI. A list is an address and a length.

import (
	"strings"
	"unsafe"
)

//go:wasmimport headrace:plugin/host@1.0.0 log
func hostLog(level uint32, message string)

//go:wasmimport headrace:plugin/host@1.0.0 count
func hostCount(event string, by uint64)

type list struct{ address, length uint32 }

func listOf[T any](items []T) list {
	return list{uint32(uintptr(unsafe.Pointer(unsafe.SliceData(items)))), uint32(len(items))}
}

func view[T any](address unsafe.Pointer, length uint32) []T {
	return unsafe.Slice((*T)(address), length)
}

func (l list) bytes() []byte {
	return view[byte](unsafe.Add(nil, l.address), l.length)
}

// names copies a list of strings.
func names(address unsafe.Pointer, length uint32) (all []string) {
	for _, name := range view[list](address, length) {
		all = append(all, string(name.bytes()))
	}
	return all
}

func sliceOf(record *Record) []Record {
	at := len(kept)
	kept = append(kept, *record)
	return kept[at : at+1 : at+1]
}

// The host reads what a function returns after the call, so all of that stays reachable from here.
var (
	transform  function
	objection  []byte
	configured struct {
		failed  uint32
		message list
	}
	output  results
	applied [3]list
)

//go:wasmexport headrace:plugin/batch-transform@1.0.0#configure
func exportConfigure(config unsafe.Pointer, length uint32) unsafe.Pointer {
	defer releaseArguments()
	var err error
	transform, err = configure(string(view[byte](config, length)))
	return answerConfigure(err)
}

func answerConfigure(err error) unsafe.Pointer {
	if err != nil {
		objection = []byte(valid(strings.TrimPrefix(err.Error(), "json: ")))
		configured.failed, configured.message = 1, listOf(objection)
	}
	return unsafe.Pointer(&configured)
}

//go:wasmexport headrace:plugin/batch-transform@1.0.0#apply
func exportApply(
	topics unsafe.Pointer, topicCount uint32,
	shapes unsafe.Pointer, shapeCount uint32,
	offsets unsafe.Pointer, offsetCount uint32,
	timestamps unsafe.Pointer, timestampCount uint32,
	data unsafe.Pointer, size uint32,
) unsafe.Pointer {
	defer releaseArguments()
	input := batch{
		topics:     names(topics, topicCount),
		shapes:     view[int32](shapes, shapeCount),
		offsets:    view[int64](offsets, offsetCount),
		timestamps: view[int64](timestamps, timestampCount),
		data:       view[byte](data, size),
	}
	output.fill(&input, transform)
	applied = [3]list{listOf(output.shapes), listOf(output.timestamps), listOf(output.data)}
	return unsafe.Pointer(&applied)
}
