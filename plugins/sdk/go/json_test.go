package headrace

// These tests hold the SDK's own reader, writer and scanner to encoding/json.

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"unicode/utf8"
)

var samples = []string{
	`{"b":1.50,"a":[true,false,null,{},[]],"b":{"é":"<\u2028>\ud83d\ude00\ud800\n"}}`,
	" { \"a\" : -0.5E+3 ,\n\"\\u0061\" : \"\u2028\x7f\\/\" } ",
	`[0,"",1e400]`, `"text"`, `-12`, `9223372036854775808`, `1.5`, `true`, `null`,
}

// eachText gives the samples with up to two bytes added, replaced or removed.
func eachText(visit func(text []byte)) {
	const alphabet = "{}[]\":,\\ \n\x00\xff0123-+.eEutfn"
	random := rand.New(rand.NewPCG(1, 2))
	for range 30_000 {
		text := []byte(samples[random.IntN(len(samples))])
		for range random.IntN(3) {
			at, from := random.IntN(len(text)), random.IntN(len(alphabet))
			text = slices.Replace(text, at, at+random.IntN(2), []byte(alphabet[from:from+random.IntN(2)])...)
		}
		visit(text)
	}
}

func assertReadsAlike[T any](t *testing.T, text []byte) {
	var got, want T
	err := Bytes(text).JSON(&got)
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	isValid := decoder.Decode(&want) == nil && json.Valid(text)
	if isValid != (err == nil) || !reflect.DeepEqual(got, want) {
		t.Fatalf("%q as %T: got %#v and %v, want %#v", text, got, got, err, want)
	}
}

func TestJSONReadsAsEncodingJSONDoes(t *testing.T) {
	eachText(func(text []byte) {
		assertReadsAlike[any](t, text)
		assertReadsAlike[map[string]any](t, text)
		assertReadsAlike[[]any](t, text)
		assertReadsAlike[string](t, text)
		assertReadsAlike[bool](t, text)
		assertReadsAlike[json.Number](t, text)
		assertReadsAlike[int](t, text)
		assertReadsAlike[int64](t, text)
		assertReadsAlike[float64](t, text)
	})
}

func TestSetJSONWritesAsEncodingJSONDoes(t *testing.T) {
	cycle := map[string]any{}
	cycle["self"] = cycle
	values := []any{cycle, map[string]any(nil), []any(nil), []any{-1, int64(2), 1e21, struct{ A int }{}, []byte("a")}}
	eachText(func(text []byte) {
		var tree any
		_ = Bytes(text).JSON(&tree)
		values = append(values, tree, string(text), json.Number(text))
	})
	for at, value := range values {
		var got Data
		err := got.SetJSON(value)
		want, wantErr := appendEncoded(nil, value)
		if (err == nil) != (wantErr == nil) || !bytes.Equal(got.Bytes, want) {
			t.Fatalf("value %d: got %q and %v, want %q and %v", at, got.Bytes, err, want, wantErr)
		}
	}
}

func TestFieldsAreOnlyInValidObjects(t *testing.T) {
	eachText(func(text []byte) {
		isObject := json.Valid(text) && utf8.Valid(text) && bytes.TrimSpace(text)[0] == '{'
		data := Bytes(text)
		_, err := data.Field("a", new(any))
		for _, err := range []error{err, data.RemoveField("b"), data.SetField("a", 1)} {
			if isObject != (err == nil) {
				t.Fatalf("%q: %v", text, err)
			}
		}
	})
}
