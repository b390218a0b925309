package headrace

// This file finds where the parts of a JSON text end, and checks them on the way.
//
// Each function takes the position at which a part begins. It returns the position after it, or malformed.

import "unicode/utf8"

const (
	malformed = -1
	// Far beyond the host's own limit for a record.
	maxDepth = 1000
)

// byteAt returns 0, which JSON allows nowhere, outside the text.
func byteAt(text []byte, at int) byte {
	if uint(at) < uint(len(text)) {
		return text[at]
	}
	return 0
}

func isSpace(c byte) bool { return c <= ' ' && (c == ' ' || c == '\n' || c == '\t' || c == '\r') }

func skipSpace(text []byte, at int) int {
	for isSpace(byteAt(text, at)) {
		at++
	}
	return at
}

// skipString also tells whether the string has no escape, and so means what is between its quotes.
func skipString(text []byte, start int) (end int, isLiteral bool) {
	if byteAt(text, start) != '"' {
		return malformed, false
	}
	isLiteral = true
	var bits byte
	for at := start + 1; at < len(text); at++ {
		c := text[at]
		bits |= c
		switch {
		case c == '"':
			if bits >= utf8.RuneSelf && !utf8.Valid(text[start:at]) {
				return malformed, false
			}
			return at + 1, isLiteral
		case c == '\\':
			at++
			if !isEscape(text[at:]) {
				return malformed, false
			}
			isLiteral = false
		case c < ' ':
			return malformed, false
		}
	}
	return malformed, false
}

// isEscape takes the text after a backslash.
func isEscape(text []byte) bool {
	switch byteAt(text, 0) {
	case '"', '\\', '/', 'b', 'f', 'n', 'r', 't':
		return true
	case 'u':
		for at := 1; at <= 4; at++ {
			if c := byteAt(text, at); c-'0' > 9 && (c|0x20)-'a' > 5 {
				return false
			}
		}
		return true
	}
	return false
}

func skipDigits(text []byte, start int) int {
	at := start
	for byteAt(text, at)-'0' <= 9 {
		at++
	}
	if at == start {
		return malformed
	}
	return at
}

func skipNumber(text []byte, at int) int {
	if byteAt(text, at) == '-' {
		at++
	}
	if byteAt(text, at) == '0' {
		at++
	} else {
		at = skipDigits(text, at)
	}
	if byteAt(text, at) == '.' {
		at = skipDigits(text, at+1)
	}
	if byteAt(text, at)|0x20 == 'e' {
		if sign := byteAt(text, at+1); sign == '+' || sign == '-' {
			at++
		}
		at = skipDigits(text, at+1)
	}
	return at
}

func skipWord(text []byte, at int, word string) int {
	if end := at + len(word); end <= len(text) && string(text[at:end]) == word {
		return end
	}
	return malformed
}

// skipColon goes from the end of a name to the start of its value.
func skipColon(text []byte, at int) int {
	if at = skipSpace(text, at); byteAt(text, at) != ':' {
		return malformed
	}
	return skipSpace(text, at+1)
}

// firstItem goes from the opening bracket of an object or array to its first item, or else past the closing bracket.
func firstItem(text []byte, at int, closing byte) (next int, hasItem bool) {
	if at = skipSpace(text, at+1); byteAt(text, at) == closing {
		return at + 1, false
	}
	return at, true
}

// nextItem goes from the end of an item to the next, or else past the closing bracket.
func nextItem(text []byte, at int, closing byte) (next int, hasItem bool) {
	switch at = skipSpace(text, at); byteAt(text, at) {
	case ',':
		return skipSpace(text, at+1), true
	case closing:
		return at + 1, false
	}
	return malformed, false
}

func skipValue(text []byte, at, depth int) int {
	switch byteAt(text, at) {
	case '"':
		end, _ := skipString(text, at)
		return end
	case '{':
		return skipItems(text, at, '}', depth+1)
	case '[':
		return skipItems(text, at, ']', depth+1)
	case 't':
		return skipWord(text, at, "true")
	case 'f':
		return skipWord(text, at, "false")
	case 'n':
		return skipWord(text, at, "null")
	}
	return skipNumber(text, at)
}

func skipItems(text []byte, at int, closing byte, depth int) int {
	if depth > maxDepth {
		return malformed
	}
	at, hasItem := firstItem(text, at, closing)
	for hasItem {
		if closing == '}' {
			at, _ = skipString(text, at)
			at = skipColon(text, at)
		}
		at, hasItem = nextItem(text, skipValue(text, at, depth), closing)
	}
	return at
}
