//! A column's type, with domains resolved to their base types.

use headrace_core::Fault;
use serde::Deserialize;

use crate::name::list;
use crate::source::session::Session;

/// A type modifier counts this header too.
const VARIABLE_HEADER: i32 = 4;

/// The type of a value, or of the elements of an array.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    Boolean,
    Integer {
        bits: u8,
    },
    Float {
        bits: u8,
    },
    /// The precision and the scale, if the column declares them.
    Numeric(Option<(u32, i32)>),
    /// The scale comes from the database's `lc_monetary`.
    Money {
        scale: u32,
    },
    /// Text, and the types that Debezium too takes as text, such as ranges and addresses.
    Text,
    Bytes,
    Json,
    Xml,
    Uuid,
    Date,
    /// `digits` is the number after the point.
    Time {
        digits: u32,
    },
    ZonedTime,
    Timestamp {
        digits: u32,
    },
    ZonedTimestamp {
        digits: u32,
    },
    Interval,
    Bits {
        length: Option<u32>,
        varies: bool,
    },
    Point,
    Enum(Vec<String>),
    Hstore,
    Ltree,
    Geometry,
    Geography,
    SearchVector,
    #[default]
    Other,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct DataType {
    pub kind: Kind,
    /// For an array, what stands between its elements.
    pub delimiter: Option<char>,
    /// Its name in the source, for a cast.
    pub sql: String,
    /// Whether another database can have it under that name, as it is built in or of an extension.
    pub is_portable: bool,
}

#[derive(Deserialize)]
struct Described {
    name: String,
    modifier: i32,
    delimiter: Option<char>,
    sql: String,
    is_portable: bool,
    labels: Option<Vec<String>>,
    money_scale: u32,
}

impl DataType {
    /// One for each pair of an oid and a modifier. A type that has been dropped counts as text.
    pub(in crate::source) async fn load(
        session: &mut Session,
        wanted: &[(u32, i32)],
    ) -> Result<Vec<Self>, Fault> {
        let query = format!(
            "WITH RECURSIVE steps (oid, modifier, place, depth, is_array) AS (
                SELECT *, 0, false FROM unnest('{{{}}}'::oid[], '{{{}}}'::int[]) WITH ORDINALITY
                UNION ALL
                SELECT CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
                    CASE typtype WHEN 'd' THEN typtypmod ELSE modifier END, place, depth + 1, is_array OR typtype <> 'd'
                FROM steps JOIN pg_type USING (oid) WHERE typtype = 'd' OR typinput = 'array_in'::regproc AND NOT is_array
            )
            SELECT DISTINCT ON (place) coalesce(typname, '') AS name, modifier, CASE WHEN is_array THEN typdelim END AS delimiter,
                format_type(coalesce(t.oid, 'text'::regtype), modifier) || CASE WHEN is_array THEN '[]' ELSE '' END AS sql,
                coalesce(typtype NOT IN ('c', 'e', 'p') AND typcategory <> 'A' AND typname !~ '^reg' AND (
                    typnamespace = 'pg_catalog'::regnamespace
                    OR EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_type'::regclass, t.oid, 'e'))
                ), false) AS is_portable,
                (SELECT array_agg(enumlabel ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid) AS labels,
                scale(1::money::numeric) AS money_scale
            FROM steps LEFT JOIN pg_type t USING (oid) ORDER BY place, depth DESC",
            list(wanted.iter().map(|(oid, _)| oid)),
            list(wanted.iter().map(|(_, modifier)| modifier)),
        );
        let described = session.select::<Described>(&query).await?;
        Ok(described.into_iter().map(Self::new).collect())
    }

    fn new(described: Described) -> Self {
        Self {
            kind: described.kind(),
            delimiter: described.delimiter,
            sql: described.sql,
            is_portable: described.is_portable,
        }
    }
}

impl Described {
    fn kind(&self) -> Kind {
        if let Some(labels) = &self.labels {
            return Kind::Enum(labels.clone());
        }
        let length = u32::try_from(self.modifier).ok();
        let digits = length.unwrap_or(6).min(6);
        match self.name.as_str() {
            // A user's own type may have the name of a known one.
            _ if !self.is_portable => Kind::Other,
            "bool" => Kind::Boolean,
            "int2" => Kind::Integer { bits: 16 },
            "int4" => Kind::Integer { bits: 32 },
            "int8" | "oid" => Kind::Integer { bits: 64 },
            "float4" => Kind::Float { bits: 32 },
            "float8" => Kind::Float { bits: 64 },
            "numeric" => Kind::Numeric(precision_and_scale(self.modifier)),
            "money" => Kind::Money {
                scale: self.money_scale,
            },
            "text" | "varchar" | "bpchar" | "char" | "name" | "citext" | "inet" | "cidr"
            | "macaddr" | "macaddr8" | "int4range" | "int8range" | "numrange" | "tsrange"
            | "tstzrange" | "daterange" | "vector" | "halfvec" | "sparsevec" => Kind::Text,
            "bytea" => Kind::Bytes,
            "json" | "jsonb" => Kind::Json,
            "xml" => Kind::Xml,
            "uuid" => Kind::Uuid,
            "date" => Kind::Date,
            "time" => Kind::Time { digits },
            "timetz" => Kind::ZonedTime,
            "timestamp" => Kind::Timestamp { digits },
            "timestamptz" => Kind::ZonedTimestamp { digits },
            "interval" => Kind::Interval,
            "bit" => Kind::Bits {
                length,
                varies: false,
            },
            "varbit" => Kind::Bits {
                length,
                varies: true,
            },
            "point" => Kind::Point,
            "hstore" => Kind::Hstore,
            "ltree" => Kind::Ltree,
            "geometry" => Kind::Geometry,
            "geography" => Kind::Geography,
            "tsvector" => Kind::SearchVector,
            _ => Kind::Other,
        }
    }
}

/// The scale is in the lowest 11 bits, with a sign.
fn precision_and_scale(modifier: i32) -> Option<(u32, i32)> {
    let packed = u32::try_from(modifier - VARIABLE_HEADER).ok()?;
    Some((packed >> 16, (packed as i32) << 21 >> 21))
}
