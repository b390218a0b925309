//! The INSERT, UPDATE and DELETE statements.

use super::TableWriter;
use super::fold::RowState;
use super::relation::{Filled, InputRelation, Statement};
use crate::catalog::Kind;
use crate::connect::Plan;
use crate::name::{joined, list};
use crate::settings::Mode;

impl<'a> TableWriter<'a> {
    /// With the `ON CONFLICT` that the mode needs.
    pub(super) fn insert(self, states: &[RowState]) -> Statement<'a> {
        self.insert_with(states, Self::on_conflict)
    }

    /// It fails if one of the keys exists.
    pub(super) fn plain_insert(self, states: &[RowState]) -> Statement<'a> {
        self.insert_with(states, |_, _| String::new())
    }

    fn insert_with(
        self,
        states: &[RowState],
        on_conflict: fn(Self, &InputRelation) -> String,
    ) -> Statement<'a> {
        let (target, table) = (self.target, &self.target.table);
        let source = self.source(states, |_| true);
        let carries_over =
            |at: usize| source.filled[at] != Filled::All && self.is_judged_before_conflict(at);
        let listed: Vec<_> = (0..table.columns.len())
            .filter(|&at| source.filled[at] != Filled::None || carries_over(at))
            .collect();
        let values = listed.iter().map(|&at| {
            let default = source.default(at);
            source.value(
                at,
                &if carries_over(at) {
                    source.stored(at, &default)
                } else {
                    default
                },
            )
        });
        let joins = target.version.is_some() || listed.iter().any(|&at| carries_over(at));
        let on_conflict = on_conflict(self, &source);
        let sql = format!(
            "INSERT INTO {} AS t ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM s {} {} {} {on_conflict}",
            table.sql(),
            list(listed.iter().map(|&at| &table.columns[at].name)),
            list(values),
            if joins {
                source.join_stored()
            } else {
                String::new()
            },
            target.version.map_or(String::new(), |at| format!(
                "WHERE (stored.c{at} > s.c{at}) IS NOT TRUE"
            )),
            if joins { "ORDER BY s.n" } else { "" },
        );
        let plan = if joins || source.filled.contains(&Filled::Some) {
            Plan::Fresh
        } else {
            Plan::Cached
        };
        source.statement(&sql, plan)
    }

    fn on_conflict(self, source: &InputRelation) -> String {
        let (target, table) = (self.target, &self.target.table);
        let key = list(target.key.iter().map(|&at| &table.columns[at].name));
        let assignments = if target.mode == Mode::Upsert {
            self.assignments_on_conflict(source)
        } else {
            String::new()
        };
        match target.mode {
            Mode::Insert => String::new(),
            _ if target.ignores_any_duplicate => "ON CONFLICT DO NOTHING".into(),
            _ if assignments.is_empty() => format!("ON CONFLICT ({key}) DO NOTHING"),
            _ => {
                let version = target.version.map(|at| &table.columns[at].name);
                let guard = version.map_or(String::new(), |name| {
                    format!("WHERE (t.{name} > excluded.{name}) IS NOT TRUE")
                });
                format!("ON CONFLICT ({key}) DO UPDATE SET {assignments} {guard}")
            }
        }
    }

    /// An upsert checks the row that it proposes before it looks for a conflict, so these columns
    /// need their stored values in it. That also avoids using up a serial column's sequence.
    fn is_judged_before_conflict(self, at: usize) -> bool {
        let (target, table) = (self.target, &self.target.table);
        let column = &table.columns[at];
        let is_judged = target.has_row_observer
            || column.not_null && column.default.is_none()
            || column.is_numbered_by_sequence()
            || column.r#type.is_domain
            || table.generating_columns.contains(&column.number)
            || table
                .checks
                .iter()
                .any(|check| check.columns.contains(&column.number));
        is_judged
            && target.mode == Mode::Upsert
            && !target.resets[at]
            && !column.is_generated
            && column.identity.is_none()
    }

    /// The columns that these rows change in a row that exists.
    fn changed(self, source: &InputRelation) -> Vec<usize> {
        let (target, columns) = (self.target, &self.target.table.columns);
        let can_change = |at: usize| !target.key.contains(&at) && columns[at].identity != Some('a');
        (0..columns.len())
            .filter(|&at| {
                can_change(at) && (source.filled[at] != Filled::None || target.resets[at])
            })
            .collect()
    }

    fn assignments_on_conflict(self, source: &InputRelation) -> String {
        let (target, columns) = (self.target, &self.target.table.columns);
        list(self.changed(source).into_iter().map(|at| {
            let name = &columns[at].name;
            if source.filled[at] == Filled::All || target.resets[at] {
                return format!("{name} = excluded.{name}");
            }
            // What the row holds now may be newer than what this statement's snapshot saw.
            let key = list(
                target
                    .key
                    .iter()
                    .map(|&at| format!("excluded.{}", columns[at].name)),
            );
            let lacking = format!(
                "SELECT {} FROM s WHERE NOT s.h{at}",
                list(target.key.iter().map(|at| format!("s.c{at}")))
            );
            format!(
                "{name} = CASE WHEN ({key}) IN ({lacking}) THEN t.{name} ELSE excluded.{name} END"
            )
        }))
    }

    pub(super) fn update(self, states: &[RowState]) -> Statement<'a> {
        let source = self.source(states, |_| true);
        let sql = self.update_sql(&source);
        source.statement(&sql, Plan::Fresh)
    }

    /// A view shows neither the defaults nor the constraints of its table. So the rows that exist
    /// are updated, and only the others are inserted. Both parts see the same snapshot.
    ///
    /// All the states have values for the same columns.
    pub(super) fn upsert_through_view(self, states: &[RowState]) -> Statement<'a> {
        let view = &self.target.table;
        let source = self.source(states, |_| true);
        let listed =
            Vec::from_iter((0..view.columns.len()).filter(|&at| source.filled[at] == Filled::All));
        // Another writer may add the row meanwhile. A view with triggers takes no ON CONFLICT.
        let on_conflict = if view.has_triggers {
            String::new()
        } else {
            self.on_conflict(&source)
        };
        let sql = format!(
            ", updated AS ({}) INSERT INTO {} AS t ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM s {} \
             WHERE stored.found IS NULL ORDER BY s.n {on_conflict}",
            self.update_sql(&source),
            view.sql(),
            list(listed.iter().map(|&at| &view.columns[at].name)),
            list(listed.iter().map(|at| format!("s.c{at}"))),
            source.join_stored(),
        );
        source.statement(&sql, Plan::Fresh)
    }

    fn update_sql(self, source: &InputRelation) -> String {
        let (target, table) = (self.target, &self.target.table);
        let assignments = list(self.changed(source).into_iter().map(|at| {
            let name = &table.columns[at].name;
            format!(
                "{name} = {}",
                source.value(
                    at,
                    &if target.resets[at] {
                        source.default(at)
                    } else {
                        format!("t.{name}")
                    }
                )
            )
        }));
        let guard = target.version.map_or(String::new(), |at| {
            format!("AND (t.{} > s.c{at}) IS NOT TRUE", table.columns[at].name)
        });
        match assignments.as_str() {
            "" => "SELECT WHERE false".into(),
            _ => format!(
                "UPDATE {} t SET {assignments} FROM s WHERE {} {guard} {}",
                table.sql(),
                source.same_key(target.is_ordered),
                self.returning()
            ),
        }
    }

    /// Whether that is certain. An upsert's key has an index, but an index of text may have another
    /// collation, and a child table may have none.
    pub(super) fn index_finds_keys(self) -> bool {
        let (target, table) = (self.target, &self.target.table);
        let is_simple = |&at: &usize| {
            matches!(
                table.columns[at].r#type.kind,
                Kind::Integer { .. } | Kind::Uuid
            )
        };
        target.mode == Mode::Upsert
            && !table.is_view()
            && !table.has_children
            && target.key.iter().all(is_simple)
    }

    pub(super) fn delete(self, states: &[RowState]) -> Statement<'a> {
        let source = self.source(states, |at| self.target.key.contains(&at));
        // For some thousand keys the planner would rather hash the whole table, at every write.
        let same_key = source.same_key(self.target.is_ordered || self.index_finds_keys());
        source.statement(
            &format!(
                "DELETE FROM {} t USING s WHERE {same_key} {}",
                self.target.table.sql(),
                self.returning()
            ),
            Plan::Fresh,
        )
    }

    /// Deletes the rows that match the part of the key that these states have. With none, that is
    /// all rows. TRUNCATE would block readers, and fail at a foreign key that no row uses.
    pub(super) fn delete_many(self, states: &[RowState]) -> Statement<'a> {
        let table = &self.target.table;
        let source = self.source(states, |at| self.target.key.contains(&at));
        let known = self
            .target
            .key
            .iter()
            .filter(|&&at| source.filled[at] == Filled::All);
        let equalities = known.map(|&at| format!("t.{} = s.c{at}", table.columns[at].name));
        let condition = joined(equalities.chain(["true".into()]), " AND ");
        let sql = format!("DELETE FROM {} t USING s WHERE {condition}", table.sql());
        source.statement(&sql, Plan::Fresh)
    }

    fn returning(self) -> &'static str {
        if self.target.is_ordered && !self.target.table.has_rules {
            "RETURNING s.n"
        } else {
            ""
        }
    }
}
