//! Reads one object after another. Where a field begins just as it did in the last, its name is not
//! scanned again.

use crate::scan;

/// The most that is remembered of the text before a value, of a name, and of an object.
const LEAD_WORDS: usize = 6;
pub(super) const MAX_NAME_BYTES: usize = 256;
pub(super) const MAX_FIELDS: usize = 2000;
/// Learning costs more than scanning, so this many objects are only scanned after two that were
/// mostly new.
const REST: usize = 50;

/// The text between a value and the one before, such as `, "name": `.
#[derive(Default)]
pub(super) struct Lead {
    /// Each with its mask.
    words: [(u64, u64); LEAD_WORDS],
    /// Zero if it is too long. Then nothing begins with it.
    length: usize,
}

impl Lead {
    pub fn new(text: &[u8]) -> Self {
        if text.len() > 8 * LEAD_WORDS {
            return Self::default();
        }
        let words = std::array::from_fn(|at| {
            let bits = 8 * text.len().saturating_sub(8 * at).min(8) as u32;
            (scan::word(text, 8 * at), u64::MAX.unbounded_shr(64 - bits))
        });
        Self {
            words,
            length: text.len(),
        }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.length
    }

    #[inline(always)]
    pub fn begins(&self, ahead: &[u8]) -> bool {
        match ahead.as_chunks() {
            (&[first, second, ..], _) if (1..=16).contains(&self.length) => {
                let difference =
                    |bytes, (word, mask): (u64, u64)| (u64::from_le_bytes(bytes) ^ word) & mask;
                difference(first, self.words[0]) | difference(second, self.words[1]) == 0
            }
            _ => self.begins_word_by_word(ahead),
        }
    }

    #[inline]
    fn begins_word_by_word(&self, ahead: &[u8]) -> bool {
        let mut words = self.words[..self.length.div_ceil(8)].iter().enumerate();
        (1..=ahead.len()).contains(&self.length)
            && words.all(|(at, (word, mask))| (scan::word(ahead, 8 * at) ^ word) & mask == 0)
    }
}

#[derive(Default)]
struct Field {
    lead: Lead,
    name: String,
    is_visited: bool,
    /// Its start and end in the last object.
    value: (usize, usize),
}

#[derive(Default)]
pub struct Layout {
    known: Vec<Field>,
    was_mostly_new: bool,
    resting: usize,
}

impl Layout {
    /// As [`crate::fields`]. `visit` may also learn that it has last seen that same name in that
    /// place.
    #[inline]
    pub fn fields<'a>(
        &mut self,
        json: &'a str,
        mut visit: impl FnMut(&str, &'a str, bool),
    ) -> Result<(), String> {
        let Some(count) = self.read(json) else {
            self.known.clear();
            return crate::fields(json, |name, json| visit(name, json, false));
        };
        for Field {
            name,
            is_visited,
            value: (start, end),
            ..
        } in &mut self.known[..count]
        {
            visit(
                name,
                &json[*start..*end],
                std::mem::replace(is_visited, true),
            );
        }
        Ok(())
    }

    /// As [`crate::validate`].
    pub fn validate(&mut self, json: &str) -> Result<(), String> {
        self.read(json)
            .map_or_else(|| crate::validate(json), |_| Ok(()))
    }

    /// The number of fields, if it has read them all and found the object valid.
    fn read(&mut self, text: &str) -> Option<usize> {
        if self.resting > 0 {
            self.resting -= 1;
            return None;
        }
        let (json, mut at, mut place, mut learnt) = (text.as_bytes(), 0, 0, 0);
        let end = loop {
            for field in &mut self.known[place..] {
                let start = at + field.lead.len();
                let Some(Ok(end)) = field
                    .lead
                    .begins(&json[at..])
                    .then(|| scan::value(json, start, 1))
                else {
                    break;
                };
                (field.value, at, place) = ((start, end), end, place + 1);
            }
            match scan::next_item(json, at, b"{}", place == 0).ok()? {
                (name, true) => {
                    (at, place, learnt) =
                        (self.learn(text, at, name, place)?, place + 1, learnt + 1)
                }
                (end, false) => break end,
            }
        };
        let is_mostly_new = 2 * learnt > place;
        if std::mem::replace(&mut self.was_mostly_new, is_mostly_new) && is_mostly_new {
            (self.resting, self.was_mostly_new) = (REST, false);
        }
        (scan::space(json, end) == json.len()).then_some(place)
    }

    /// Scans the field whose lead starts `at`, and returns its end.
    #[inline(never)]
    fn learn(&mut self, text: &str, at: usize, name: usize, place: usize) -> Option<usize> {
        let json = text.as_bytes();
        let (name, start) = scan::name(json, name).ok()?;
        (place < MAX_FIELDS && name.end - name.start <= MAX_NAME_BYTES).then_some(())?;
        let (name, end) = (
            crate::unescaped(text, name).ok()?,
            scan::value(json, start, 1).ok()?,
        );
        self.known
            .resize_with(self.known.len().max(place + 1), Field::default);
        let field = &mut self.known[place];
        field.lead = Lead::new(&json[at..start]);
        (*name).clone_into(&mut field.name);
        (field.is_visited, field.value) = (false, (start, end));
        Some(end)
    }
}
