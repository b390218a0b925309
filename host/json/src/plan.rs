//! Reads one object after another in a single pass, and hands each value to a step that was chosen
//! once for its name.

use std::collections::HashMap;

use crate::layout::{Lead, MAX_FIELDS, MAX_NAME_BYTES};
use crate::scan;

/// The place of the next value in an object. A method that returns `None` does not move it.
pub struct Cursor<'a> {
    json: &'a str,
    at: usize,
}

impl<'a> Cursor<'a> {
    /// The JSON of any valid value.
    #[inline(always)]
    pub fn value(&mut self) -> Option<&'a str> {
        let end = scan::value(self.json.as_bytes(), self.at, 1).ok()?;
        self.json.get(std::mem::replace(&mut self.at, end)..end)
    }

    /// The text of a string that has no escapes, and no more than `max_bytes`.
    #[inline(always)]
    pub fn plain_string(&mut self, max_bytes: usize) -> Option<&'a str> {
        let end = scan::plain_string(self.json.as_bytes(), self.at)?;
        if end - self.at - 2 > max_bytes {
            return None;
        }
        self.json
            .get(std::mem::replace(&mut self.at, end) + 1..end - 1)
    }

    /// A number of up to 18 digits that has no fraction and no exponent.
    #[inline(always)]
    pub fn integer(&mut self) -> Option<i64> {
        let (number, end) = scan::integer(self.json.as_bytes(), self.at)?;
        self.at = end;
        Some(number)
    }
}

struct PlannedField<Step> {
    name: Box<str>,
    /// The text before its value, as it was last found.
    lead: Lead,
    /// The field that last came after it.
    next: usize,
    step: Step,
}

/// Fields may come in any order. It is quickest when each follows the same field as it last did.
pub struct Plan<Step> {
    fields: Vec<PlannedField<Step>>,
    by_name: HashMap<Box<str>, usize>,
    /// For each hash of a name, the field that last had it. `by_name` is slower, and has no
    /// collisions.
    by_hash: [u16; 256],
    /// The field that the last object began with, and the text before its value.
    first: (usize, Lead),
}

impl<Step> Default for Plan<Step> {
    fn default() -> Self {
        Self {
            fields: Vec::new(),
            by_name: HashMap::new(),
            by_hash: [0; 256],
            first: Default::default(),
        }
    }
}

impl<Step> Plan<Step> {
    /// Each name that it has met, with its step.
    pub fn steps(&mut self) -> impl Iterator<Item = (&str, &mut Step)> {
        self.fields.iter_mut().map(|it| (&*it.name, &mut it.step))
    }

    /// Calls `take` for each field, which must read the value from the cursor. `choose` makes the
    /// step for a new name.
    ///
    /// `Some` means that `json` is a valid object. `None` gives no reason: it may be invalid, have
    /// too many or too long names, or `take` may have given up.
    #[inline(always)]
    pub fn read<'a>(
        &mut self,
        json: &'a str,
        mut choose: impl FnMut(&str) -> Step,
        mut take: impl FnMut(&mut Step, &mut Cursor<'a>) -> Option<()>,
    ) -> Option<()> {
        let bytes = json.as_bytes();
        let mut cursor = Cursor { json, at: 0 };
        let mut before: Option<usize> = None;
        loop {
            // A lead begins with `{` or `,`, so that of a first field is kept apart.
            let (mut field, lead) = match before {
                None => (self.first.0, &self.first.1),
                Some(before) => {
                    let next = self.fields[before].next;
                    (next, &self.fields[next].lead)
                }
            };
            if lead.begins(&bytes[cursor.at..]) {
                cursor.at = scan::space(bytes, cursor.at + lead.len());
            } else {
                match scan::next_item(bytes, cursor.at, b"{}", before.is_none()).ok()? {
                    (name, true) => {
                        (field, cursor.at) =
                            self.look_up(json, cursor.at, name, before, &mut choose)?;
                    }
                    (end, false) => return (scan::space(bytes, end) == bytes.len()).then_some(()),
                }
            }
            let start = cursor.at;
            take(&mut self.fields[field].step, &mut cursor)?;
            debug_assert!(cursor.at > start, "the step has read its value");
            before = Some(field);
        }
    }

    /// Finds a field that was not expected after `before`, and expects it from now on. Also returns
    /// where its value starts.
    #[inline(never)]
    fn look_up(
        &mut self,
        json: &str,
        lead_start: usize,
        name_start: usize,
        before: Option<usize>,
        choose: &mut dyn FnMut(&str) -> Step,
    ) -> Option<(usize, usize)> {
        let (name, value_start) = scan::name(json.as_bytes(), name_start).ok()?;
        let field = self.field_named(&crate::unescaped(json, name).ok()?, choose)?;
        let lead = match before {
            None => {
                self.first.0 = field;
                &mut self.first.1
            }
            Some(before) => {
                self.fields[before].next = field;
                &mut self.fields[field].lead
            }
        };
        let ahead = &json.as_bytes()[lead_start..];
        if lead.len() != value_start - lead_start || !lead.begins(ahead) {
            *lead = Lead::new(&ahead[..value_start - lead_start]);
        }
        Some((field, value_start))
    }

    fn field_named(&mut self, name: &str, choose: &mut dyn FnMut(&str) -> Step) -> Option<usize> {
        let hash = name
            .bytes()
            .fold(0_u8, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte));
        let guess = usize::from(self.by_hash[usize::from(hash)]);
        if self.fields.get(guess).is_some_and(|it| *it.name == *name) {
            return Some(guess);
        }
        let field = match self.by_name.get(name) {
            Some(&field) => field,
            None if self.fields.len() >= MAX_FIELDS || name.len() > MAX_NAME_BYTES => return None,
            None => {
                self.by_name.insert(name.into(), self.fields.len());
                self.fields.push(PlannedField {
                    name: name.into(),
                    lead: Lead::default(),
                    next: 0,
                    step: choose(name),
                });
                self.fields.len() - 1
            }
        };
        self.by_hash[usize::from(hash)] = field as u16;
        Some(field)
    }
}
