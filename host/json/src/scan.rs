//! Finds where JSON values end, and accepts exactly what serde_json does when it skips one.
//!
//! Every record is scanned several times, and serde_json takes about three times as long for that.

use super::MAX_DEPTH;

/// Each method starts at what it names and moves past it, or returns `None` if that is not JSON.
pub(super) struct Scanner<'a> {
    json: &'a str,
    at: usize,
    depth: usize,
}

/// A field's name as JSON, and whether that has escapes.
pub(super) type Name<'a> = (&'a str, bool);

impl<'a> Scanner<'a> {
    pub fn new(json: &'a str) -> Self {
        let mut scanner = Self { json, at: 0, depth: 0 };
        scanner.space();
        scanner
    }

    pub fn is_too_deep(&self) -> bool {
        self.depth > MAX_DEPTH
    }

    pub fn end(&mut self) -> Option<()> {
        self.space();
        (self.at == self.json.len()).then_some(())
    }

    #[inline(always)]
    pub fn value(&mut self) -> Option<()> {
        match self.peek()? {
            b'"' => self.string().map(drop),
            b'-' | b'0'..=b'9' => self.number(),
            _ => self.other(),
        }
    }

    fn other(&mut self) -> Option<()> {
        match self.peek()? {
            b'{' => self.object(|_, _| Some(())),
            b'[' => self.array(|_| {}),
            _ => {
                let rest = &self.json.as_bytes()[self.at..];
                self.at += [&b"true"[..], b"false", b"null"].iter().find(|word| rest.starts_with(word))?.len();
                Some(())
            }
        }
    }

    pub fn object(&mut self, mut visit: impl FnMut(Name<'a>, &'a str) -> Option<()>) -> Option<()> {
        self.sequence(b'{', b'}', |scanner| {
            let start = scanner.at;
            let has_escapes = scanner.string()?;
            let name = &scanner.json[start..scanner.at];
            scanner.space();
            scanner.take(b':').then(|| scanner.space())?;
            let start = scanner.at;
            scanner.value()?;
            visit((name, has_escapes), &scanner.json[start..scanner.at])
        })
    }

    pub fn array(&mut self, mut visit: impl FnMut(&'a str)) -> Option<()> {
        self.sequence(b'[', b']', |scanner| {
            let start = scanner.at;
            scanner.value().map(|()| visit(&scanner.json[start..scanner.at]))
        })
    }

    #[inline(always)]
    fn sequence(&mut self, open: u8, close: u8, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.depth += 1;
        (!self.is_too_deep() && self.take(open)).then(|| self.space())?;
        if !self.take(close) {
            loop {
                item(self)?;
                self.space();
                if !self.take(b',') {
                    break;
                }
                self.space();
            }
            self.take(close).then_some(())?;
        }
        self.depth -= 1;
        Some(())
    }

    /// Tells whether the string has escapes.
    #[inline(always)]
    fn string(&mut self) -> Option<bool> {
        self.take(b'"').then_some(())?;
        let mut has_escapes = false;
        loop {
            self.plain_characters();
            let byte = self.peek()?;
            self.at += 1;
            match byte {
                b'"' => return Some(has_escapes),
                b'\\' => has_escapes = self.escape().map(|()| true)?,
                ..b' ' => return None,
                _ => {}
            }
        }
    }

    /// Moves eight bytes at a time up to a quote, a backslash or a control character.
    #[inline(always)]
    fn plain_characters(&mut self) {
        const ONES: u64 = u64::MAX / 255;
        let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word & (ONES << 7);
        while let Some(bytes) = self.json.as_bytes()[self.at..].first_chunk() {
            let word = u64::from_le_bytes(*bytes);
            let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
            let found = below(word, b' ') | equal(b'"') | equal(b'\\');
            if found != 0 {
                self.at += found.trailing_zeros() as usize / 8;
                return;
            }
            self.at += 8;
        }
    }

    fn escape(&mut self) -> Option<()> {
        self.at += match self.json.as_bytes()[self.at..] {
            [b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 1,
            [b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => 5,
            _ => return None,
        };
        Some(())
    }

    #[inline(always)]
    fn number(&mut self) -> Option<()> {
        self.take(b'-');
        if !self.take(b'0') {
            self.digits()?;
        }
        if self.take(b'.') {
            self.digits()?;
        }
        if self.take(b'e') || self.take(b'E') {
            _ = self.take(b'+') || self.take(b'-');
            self.digits()?;
        }
        Some(())
    }

    #[inline(always)]
    fn digits(&mut self) -> Option<()> {
        let start = self.at;
        while matches!(self.peek(), Some(b'0'..=b'9')) {
            self.at += 1;
        }
        (self.at > start).then_some(())
    }

    #[inline(always)]
    fn space(&mut self) {
        while matches!(self.peek(), Some(b' ' | b'\t' | b'\n' | b'\r')) {
            self.at += 1;
        }
    }

    #[inline(always)]
    fn take(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        if is_next {
            self.at += 1;
        }
        is_next
    }

    #[inline(always)]
    fn peek(&self) -> Option<u8> {
        self.json.as_bytes().get(self.at).copied()
    }
}
