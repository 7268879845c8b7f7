//! The syntax tree, and the macros: calls whose arguments are not simply evaluated first.

use super::operators::Operator;
use super::value::Value;
use crate::model::Str;

/// Names before a dot that are part of a function's name, as in `sets.contains(a, b)`.
const NAMESPACES: [&str; 7] = ["cel", "format", "ip", "lists", "optional", "sets", "strings"];

/// A parsed selector, or a part of one.
#[derive(Debug)]
pub enum Expression {
    Literal(Value),
    Variable(Str),
    List(Vec<Item>),
    Map(Vec<(Expression, Item)>),
    /// `a.b` and `a['b']` alike, with the key as an expression.
    Lookup(Box<[Expression; 2]>, Lookup),
    /// A run of `&&` or of `||`, which ends at the first operand that has the `decisive` value.
    Logic {
        decisive: bool,
        operands: Vec<Expression>,
    },
    /// The condition and the two branches.
    Conditional(Box<[Expression; 3]>),
    Binary(Operator, Box<[Expression; 2]>),
    /// A receiver is the first argument. The unary operators are calls too.
    Call(Str, Vec<Expression>),
    /// A variable, its value, and the expression that can see it.
    Bind(Binding, Str, Box<[Expression; 2]>),
    Loop(Box<Loop>),
}

/// An element of a list, or a value of a map.
#[derive(Debug)]
pub struct Item {
    pub value: Expression,
    /// It was written after `?`, and is left out if it is an empty optional.
    pub is_optional: bool,
}

/// What it means for a lookup when its key is missing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lookup {
    /// A missing key is an error.
    Required,
    /// `a.?b` and `a[?b]`, which give an optional.
    Optional,
    /// `has(a.b)`.
    Test,
}

/// The macros that give a name to a value and then evaluate an expression with it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Binding {
    /// `cel.bind`.
    Plain,
    OptMap,
    OptFlatMap,
}

/// A comprehension, such as `list.all(x, x > 1)`.
#[derive(Debug)]
pub struct Loop {
    pub fold: Fold,
    pub range: Expression,
    /// One name for an element or key, or two for an index or key and its value.
    pub variables: Vec<Str>,
    pub filter: Option<Expression>,
    pub body: Expression,
}

/// What a comprehension makes of its body's values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fold {
    All,
    Exists,
    ExistsOne,
    Filter,
    SortBy,
    ToList,
    ToMap,
    ToEntries,
}

impl Expression {
    /// A list of constants is built once, not for each device.
    pub fn list(items: Vec<Item>) -> Self {
        let constant = |item: &Item| match &item.value {
            Self::Literal(value) if !item.is_optional => Some(value.clone()),
            _ => None,
        };
        match items.iter().map(constant).collect() {
            Some(values) => Self::Literal(Value::List(values)),
            None => Self::List(items),
        }
    }

    /// `name(arguments)`.
    pub fn function(name: Str, mut arguments: Vec<Self>) -> Result<Self, String> {
        match (name.as_str(), arguments.len()) {
            ("has", 1) => match arguments.remove(0) {
                Self::Lookup(parts, Lookup::Required) => Ok(Self::Lookup(parts, Lookup::Test)),
                _ => Err("invalid argument to has() macro".into()),
            },
            ("cel.bind", 3) => {
                let variable = arguments.remove(0).into_name()?;
                Ok(Self::Bind(Binding::Plain, variable, Box::new([arguments.remove(0), arguments.remove(0)])))
            }
            _ => Ok(Self::Call(name, arguments)),
        }
    }

    /// `self.name(arguments)`.
    pub fn method(self, name: Str, mut arguments: Vec<Self>) -> Result<Self, String> {
        if let Some((fold, variables)) = comprehension(&name, arguments.len()) {
            let variables = arguments.drain(..variables).map(Self::into_name).collect::<Result<_, _>>()?;
            let body = arguments.remove(arguments.len() - 1);
            return Ok(Self::Loop(Box::new(Loop {
                fold,
                range: self,
                variables,
                filter: arguments.pop(),
                body,
            })));
        }
        if matches!(name.as_str(), "optMap" | "optFlatMap") && arguments.len() == 2 {
            let binding = if name == "optMap" { Binding::OptMap } else { Binding::OptFlatMap };
            let variable = arguments.remove(0).into_name()?;
            return Ok(Self::Bind(binding, variable, Box::new([self, arguments.remove(0)])));
        }
        if let Self::Variable(namespace) = &self
            && NAMESPACES.contains(&namespace.as_str())
        {
            let qualified = format!("{namespace}.{name}");
            // A variable may also be called `ip` or `format`.
            if qualified == "cel.bind" || super::library::is_qualified_function(&qualified) {
                return Self::function(qualified.into(), arguments);
            }
        }
        arguments.insert(0, self);
        Ok(Self::Call(name, arguments))
    }

    fn into_name(self) -> Result<Str, String> {
        match self {
            Self::Variable(name) => Ok(name),
            _ => Err("a macro's variable must be a simple name".into()),
        }
    }
}

/// The comprehension that a method with this many arguments stands for, and how many variables it has.
fn comprehension(name: &str, arguments: usize) -> Option<(Fold, usize)> {
    Some(match (name, arguments) {
        ("all", 2 | 3) => (Fold::All, arguments - 1),
        ("exists", 2 | 3) => (Fold::Exists, arguments - 1),
        ("exists_one" | "existsOne", 2 | 3) => (Fold::ExistsOne, arguments - 1),
        ("filter", 2) => (Fold::Filter, 1),
        ("sortBy", 2) => (Fold::SortBy, 1),
        ("map", 2 | 3) => (Fold::ToList, 1),
        ("transformList", 3 | 4) => (Fold::ToList, 2),
        ("transformMap", 3 | 4) => (Fold::ToMap, 2),
        ("transformMapEntry", 3 | 4) => (Fold::ToEntries, 2),
        _ => return None,
    })
}
