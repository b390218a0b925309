package headrace

import "time"

// Record is what a transform takes and returns.
type Record struct {
	// Changing Topic sends the record to another topic or table.
	Topic string
	// Partition and Offset say where the source record was read. A change to them has no effect.
	Partition int32
	Offset    int64
	// Timestamp is kept to the millisecond. The zero time stands for none.
	Timestamp time.Time
	Key       Data
	// Value is null in a tombstone.
	Value   Data
	Headers Headers
}

// Keep returns a slice of this one record for a transform to return, and allocates nothing. The slice must not be used
// after the transform has returned.
func (r *Record) Keep() []Record { return sliceOf(r) }

// Format says how the bytes of a key or value are to be read.
type Format int32

// The formats. FormatNull has no bytes.
const (
	FormatNull Format = iota
	FormatBytes
	FormatText
	FormatJSON
)

// Data is a key or a value. Its zero value is null, which is not the same as empty.
type Data struct {
	Format Format
	Bytes  []byte
}

// Bytes makes a key or value of any bytes.
func Bytes(data []byte) Data { return Data{FormatBytes, data} }

// Text makes a key or value of UTF-8 text.
func Text(text string) Data { return Data{FormatText, []byte(text)} }

// IsNull tells whether there is no key or value.
func (d Data) IsNull() bool { return d.Format == FormatNull }

// String returns the bytes as text.
func (d Data) String() string { return string(d.Bytes) }

// JSON parses the bytes, whatever their format, and leaves into as it is if they are null.
//
// A number that goes into an interface value is a json.Number, and so keeps every digit.
func (d Data) JSON(into any) error {
	if d.IsNull() {
		return nil
	}
	return readJSON(d.Bytes, into)
}

// SetJSON makes d the JSON of value.
func (d *Data) SetJSON(value any) error {
	// The new text is often about as long as the old. The limit is for the small parts of a large value that is split.
	text, err := appendJSON(make([]byte, 0, min(len(d.Bytes), 448)+64), value, 0)
	if err == nil {
		*d = Data{FormatJSON, text}
	}
	return err
}
