package headrace

// This file holds the memory that the host writes a call's arguments into.
//
// It is outside Go's heap. The host allows no call to itself while it allocates, and a garbage collection would read
// the clock. The WASI adapter also allocates here, before Go's runtime has started.

import "unsafe"

//go:linkname sbrk runtime.sbrk
func sbrk(size uintptr) unsafe.Pointer

// Memory from sbrk cannot be given back. A block that is too small is abandoned for one twice its size.
var block struct{ start, next, end uintptr }

// The adapter has its memory by now, and keeps it.
func init() {
	block.start = block.next
}

//go:wasmexport cabi_realloc
//go:nosplit
func allocate(old unsafe.Pointer, oldSize, align, size uint32) uint32 {
	address := (block.next + uintptr(align) - 1) &^ (uintptr(align) - 1)
	if block.end == 0 || address+uintptr(size) > block.end {
		length := max(2*(block.end-block.start), uintptr(size)+1<<16)
		address = uintptr(sbrk(length))
		block.start, block.end = address, address+length
	}
	block.next = address + uintptr(size)
	copy(unsafe.Slice((*byte)(unsafe.Add(nil, address)), size), unsafe.Slice((*byte)(old), oldSize))
	return uint32(address)
}

func releaseArguments() {
	block.next = block.start
}
