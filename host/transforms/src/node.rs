//! JSON with its schema, opened only as far as a transform looks into it. The rest keeps its
//! spelling.
//!
//! An error completes the sentence "the value ...", and never quotes it.

use std::borrow::Cow;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use headrace_core::schema::{Field, quote, quoted};
use headrace_core::{Datum, Format, Path, Schema, Type, json};

pub(crate) type Fields<'a> = Vec<(String, Node<'a>)>;

#[derive(Clone)]
pub(crate) struct Node<'a> {
    /// Of an object or array that has been opened, only what it says of the whole still holds.
    schema: Option<Cow<'a, Arc<Schema>>>,
    body: Body<'a>,
}

#[derive(Clone)]
enum Body<'a> {
    Json(&'a str),
    /// JSON that a transform has made, and that is not opened again.
    Scalar(String),
    Object(Fields<'a>),
    Array(Vec<Node<'a>>),
}

impl<'a> Node<'a> {
    pub const NULL: Self = Self {
        schema: None,
        body: Body::Json("null"),
    };

    pub fn new(json: &'a str, schema: Option<&'a Arc<Schema>>) -> Self {
        Self {
            schema: schema.map(Cow::Borrowed),
            body: Body::Json(json),
        }
    }

    pub fn of(datum: Option<Datum<'a>>) -> Result<Self, String> {
        let Some(Datum {
            format,
            bytes,
            schema,
        }) = datum
        else {
            return Ok(Self::NULL);
        };
        Ok(match format {
            Format::Json => Self::new(json::text(bytes)?.trim_ascii(), schema),
            Format::String => Self::string(json::text(bytes)?),
            Format::Bytes if schema.is_some() => {
                return Err("is not UTF-8 text; see `format.key`".into());
            }
            Format::Bytes => Self::scalar(quoted(&BASE64_STANDARD.encode(bytes)), Type::Bytes),
        })
    }

    pub fn scalar(json: String, kind: Type) -> Self {
        Self {
            schema: Some(Cow::Owned(Arc::new(Schema::optional(kind)))),
            body: Body::Scalar(json),
        }
    }

    pub fn string(text: &str) -> Self {
        Self::scalar(quoted(text), Type::String)
    }

    /// `is_described` tells whether it stands in for something that had a schema.
    pub fn object(fields: Fields<'a>, is_described: bool) -> Self {
        let schema = is_described
            .then(|| Cow::Owned(Arc::new(Schema::required(Type::Struct(Arc::default())))));
        Self {
            schema,
            body: Body::Object(fields),
        }
    }

    pub fn schema(&self) -> Option<&Schema> {
        self.schema.as_deref().map(|schema| &**schema)
    }

    pub fn kind(&self) -> &Type {
        self.schema().map_or(&Type::Any, |schema| &schema.kind)
    }

    /// Whether a schema describes all of it.
    pub fn is_described(&self) -> bool {
        !matches!(self.kind(), Type::Any | Type::Partial(_))
    }

    pub fn set_optional(&mut self, is_optional: bool) {
        if let Some(schema) = self
            .schema
            .as_mut()
            .filter(|schema| schema.is_optional != is_optional)
        {
            Arc::make_mut(schema.to_mut()).is_optional = is_optional;
        }
    }

    /// Gives it another value of the same type.
    pub fn overwrite(&mut self, json: Cow<'a, str>) {
        self.body = match json {
            Cow::Borrowed(json) => Body::Json(json),
            Cow::Owned(scalar) => Body::Scalar(scalar),
        };
    }

    /// Gives it, and the default in its schema, to `convert`, which is not called for a null.
    pub fn convert(
        &mut self,
        to: Type,
        convert: impl Fn(&Node) -> Result<String, String>,
    ) -> Result<(), String> {
        let json = if self.is_null() {
            "null".into()
        } else {
            convert(self)?
        };
        let default = self.schema().and_then(|schema| schema.default.as_deref());
        let default = default
            .and_then(|json| convert(&Node::new(json, self.schema.as_deref())).ok())
            .map(Into::into);
        let is_optional = self.schema().is_none_or(|schema| schema.is_optional);
        self.schema = Some(Cow::Owned(Arc::new(Schema {
            kind: to,
            is_optional,
            default,
            source: None,
            name: None,
        })));
        self.body = Body::Scalar(json);
        Ok(())
    }

    /// The first character of its JSON.
    pub fn first(&self) -> u8 {
        match &self.body {
            Body::Json(json) => json.as_bytes()[0],
            Body::Scalar(json) => json.as_bytes()[0],
            Body::Object(_) => b'{',
            Body::Array(_) => b'[',
        }
    }

    pub fn is_null(&self) -> bool {
        self.first() == b'n'
    }

    pub fn json(&self) -> Cow<'_, str> {
        match &self.body {
            Body::Json(json) => Cow::Borrowed(json),
            Body::Scalar(json) => Cow::Borrowed(json),
            _ => {
                let mut json = String::new();
                self.write(&mut json);
                json.into()
            }
        }
    }

    /// A string's characters, and the JSON of anything else.
    pub fn text(&self) -> Result<String, String> {
        let json = self.json();
        Ok(if self.first() == b'"' {
            json::string(&json)?.into_owned()
        } else {
            json.into_owned()
        })
    }

    pub fn fields(&mut self) -> Result<&mut Fields<'a>, String> {
        if let (Body::Json(object), b'{') = (&self.body, self.first()) {
            let mut fields = Fields::new();
            json::fields(object, |name, json| {
                let schema = self.within(|schema| schema.field_near(name, fields.len()));
                fields.push((
                    name.into(),
                    Node {
                        schema,
                        body: Body::Json(json),
                    },
                ));
            })?;
            self.body = Body::Object(fields);
        }
        if let Body::Object(fields) = &mut self.body {
            Ok(fields)
        } else {
            Err("is not an object".into())
        }
    }

    fn items(&mut self) -> Result<&mut [Self], String> {
        if let (Body::Json(array), b'[') = (&self.body, self.first()) {
            let schema = self.within(|schema| {
                if let Type::Array(items) = &schema.kind {
                    Some(items)
                } else {
                    None
                }
            });
            let items = json::elements(array)?.map(|json| Node {
                schema: schema.clone(),
                body: Body::Json(json),
            });
            self.body = Body::Array(items.collect());
        }
        Ok(if let Body::Array(items) = &mut self.body {
            items
        } else {
            &mut []
        })
    }

    fn within(
        &self,
        part: impl Fn(&Schema) -> Option<&Arc<Schema>>,
    ) -> Option<Cow<'a, Arc<Schema>>> {
        match self.schema.as_ref()? {
            Cow::Borrowed(schema) => part(schema).map(Cow::Borrowed),
            Cow::Owned(schema) => part(schema).cloned().map(Cow::Owned),
        }
    }

    /// Expands a null object into the nulls of its fields, if a schema names them.
    pub fn unfold_null(&mut self) {
        if let (Type::Struct(fields) | Type::Partial(fields), b'n') = (self.kind(), self.first()) {
            let null = |schema: &Arc<Schema>| Node {
                schema: Some(Cow::Owned(schema.clone())),
                ..Self::NULL
            };
            self.body = Body::Object(
                fields
                    .iter()
                    .map(|field| (field.name.clone(), null(&field.schema)))
                    .collect(),
            );
        }
    }

    /// Visits each object that these steps lead to, through every element of an array on the way.
    /// With `create`, an object is made where there is nothing or null.
    pub fn objects(
        &mut self,
        steps: &[String],
        create: bool,
        visit: &mut dyn FnMut(&mut Self) -> Result<(), String>,
    ) -> Result<(), String> {
        let is_described = self.is_described();
        let fields = self.fields()?;
        let Some((step, rest)) = steps.split_first() else {
            return visit(self);
        };
        if create
            && !fields
                .iter()
                .any(|(name, node)| name == step && !node.is_null())
        {
            put(fields, step, Self::object(Fields::new(), is_described));
        }
        let mut open: Vec<_> = fields
            .iter_mut()
            .filter(|(name, _)| name == step)
            .map(|(_, node)| node)
            .collect();
        while let Some(node) = open.pop() {
            match node.first() {
                b'{' => node.objects(rest, create, visit)?,
                b'[' => open.extend(node.items()?),
                _ if create => return Err(format!("has a field `{step}` that is not an object")),
                _ => {}
            }
        }
        Ok(())
    }

    /// Changes each field at `path`. With `add_missing`, one that is absent is added as null first.
    pub fn change(
        &mut self,
        path: &Path,
        add_missing: bool,
        change: impl Fn(&mut Self) -> Result<(), String>,
    ) -> Result<(), String> {
        let (parents, wanted) = path.split();
        self.objects(parents, false, &mut |object| {
            let adds = add_missing && !object.is_described();
            let fields = object.fields()?;
            if adds && !fields.iter().any(|(name, _)| name == wanted) {
                fields.push((wanted.into(), Self::NULL));
            }
            let mut found = fields.iter_mut().filter(|(name, _)| name == wanted);
            found
                .try_for_each(|(_, node)| change(node))
                .map_err(|why| format!("has a field `{path}` that {why}"))
        })
    }

    pub fn remove(&mut self, path: &Path) -> Result<(), String> {
        let (parents, unwanted) = path.split();
        self.objects(parents, false, &mut |object| {
            object
                .fields()
                .map(|all| all.retain(|(name, _)| name != unwanted))
        })
    }

    /// The field at `path`, or an array of them if the path crosses one. One that is absent is
    /// null, unless a schema says that it can never be there.
    pub fn pick(&mut self, path: &Path) -> Result<Self, String> {
        self.fields()?;
        self.follow(path.steps())?
            .ok_or_else(|| format!("has no field `{path}`"))
    }

    fn follow(&mut self, steps: &[String]) -> Result<Option<Self>, String> {
        let Some((step, rest)) = steps.split_first() else {
            return Ok(Some(self.clone()));
        };
        let absent =
            Some(Self::NULL).filter(|_| !matches!(self.kind(), Type::Struct(_)) || self.is_null());
        match self.first() {
            b'{' => self
                .fields()?
                .iter_mut()
                .rfind(|(name, _)| name == step)
                .map_or(Ok(absent), |it| it.1.follow(rest)),
            b'[' => {
                let items = self
                    .items()?
                    .iter_mut()
                    .map(|item| item.follow(steps))
                    .collect::<Result<Option<_>, _>>()?;
                Ok(items.map(|items| Self {
                    schema: None,
                    body: Body::Array(items),
                }))
            }
            _ => Ok(absent),
        }
    }

    pub fn write(&self, out: &mut String) {
        match &self.body {
            Body::Json(json) => out.push_str(json),
            Body::Scalar(json) => out.push_str(json),
            Body::Object(fields) => {
                out.push('{');
                for (at, (name, node)) in fields.iter().enumerate() {
                    out.extend((at > 0).then_some(','));
                    quote(name, out);
                    out.push(':');
                    node.write(out);
                }
                out.push('}');
            }
            Body::Array(items) => {
                out.push('[');
                for (at, node) in items.iter().enumerate() {
                    out.extend((at > 0).then_some(','));
                    node.write(out);
                }
                out.push(']');
            }
        }
    }

    /// The schema of what it has become.
    pub fn describe(&self) -> Option<Cow<'a, Arc<Schema>>> {
        let kind = match &self.body {
            Body::Json(_) | Body::Scalar(_) => return self.schema.clone(),
            Body::Array(items) => match items.first().and_then(Self::describe) {
                Some(first) => Type::Array(first.into_owned()),
                None => return self.schema.clone(),
            },
            Body::Object(fields) => {
                let field = |(name, node): &(String, Self)| {
                    Some(Field {
                        name: name.clone(),
                        schema: node.describe()?.into_owned(),
                    })
                };
                let described: Vec<_> = fields.iter().filter_map(field).collect();
                match self.kind() {
                    Type::Map(values) if described.iter().all(|it| it.schema == *values) => {
                        return self.schema.clone();
                    }
                    _ if self.is_described() => Type::Struct(Arc::new(described)),
                    _ if described.is_empty() => return None,
                    _ => Type::Partial(Arc::new(described)),
                }
            }
        };
        let is_optional = self.schema().is_none_or(|schema| schema.is_optional);
        Some(Cow::Owned(Arc::new(Schema {
            is_optional,
            name: self.schema().and_then(|schema| schema.name.clone()),
            ..Schema::optional(kind)
        })))
    }
}

/// Replaces the field, or adds it at the end.
pub(crate) fn put<'a>(fields: &mut Fields<'a>, name: &str, node: Node<'a>) {
    match fields.iter_mut().rfind(|(known, _)| known == name) {
        Some(field) => field.1 = node,
        None => fields.push((name.into(), node)),
    }
}
