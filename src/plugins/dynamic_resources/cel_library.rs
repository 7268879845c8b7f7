//! What Kubernetes adds to CEL for device selectors: quantities, semantic versions and `cel.bind`.

use std::cmp::Ordering;
use std::sync::Arc;

use cel::common::ast::{ComprehensionExpr, Expr, ListExpr, LiteralValue};
use cel::extractors::This;
use cel::objects::Opaque;
use cel::parser::Macro;
use cel::{Context, Env, ExecutionError, Value};

use crate::model::{Attribute, Quantity};

/// The loop variable of the comprehension that `cel.bind` becomes. No expression can spell it.
pub const BIND_VARIABLE: &str = "#bind";

type Outcome<T = Value> = Result<T, ExecutionError>;

impl Opaque for Quantity {
    fn runtime_type_name(&self) -> &str {
        "kubernetes.Quantity"
    }
}

#[derive(Debug, PartialEq, Eq)]
struct Version(semver::Version);

impl Opaque for Version {
    fn runtime_type_name(&self) -> &str {
        "kubernetes.Semver"
    }
}

pub fn quantity(amount: Quantity) -> Value {
    Value::Opaque(Arc::new(amount))
}

fn version(text: &str) -> Outcome {
    let parsed =
        semver::Version::parse(text).map_err(|error| ExecutionError::function_error("semver", error))?;
    // Build metadata takes no part in comparisons.
    Ok(Value::Opaque(Arc::new(Version(semver::Version { build: semver::BuildMetadata::EMPTY, ..parsed }))))
}

pub fn attribute(value: &Attribute) -> Value {
    let text = || value.string.as_deref().map(Value::from).or_else(|| version(value.version.as_ref()?).ok());
    value.int.map(Value::Int).or(value.bool.map(Value::Bool)).or_else(text).unwrap_or(Value::Null)
}

fn cast<T: 'static>(value: &Value) -> Outcome<&T> {
    let inner = if let Value::Opaque(opaque) = value { opaque.downcast_ref() } else { None };
    inner.ok_or_else(|| ExecutionError::unsupported_target_type(value.clone()))
}

fn amount(value: &Value) -> Outcome<Quantity> {
    if let Value::Int(whole) = value { Ok(Quantity::from_whole(*whole)) } else { cast(value).copied() }
}

fn compare(left: &Value, right: &Value) -> Outcome<Ordering> {
    match cast::<Version>(left) {
        Ok(left) => Ok(left.0.cmp(&cast::<Version>(right)?.0)),
        Err(_) => Ok(cast::<Quantity>(left)?.cmp(cast(right)?)),
    }
}

fn bind() -> Macro {
    Macro::receiver("bind", 3, |helper, target, args| {
        let is_cel =
            matches!(target.as_ref().map(|target| &target.expr), Some(Expr::Ident(name)) if name == "cel");
        let (true, [name, start, result]) = (is_cel, &args[..]) else { return Ok(None) };
        let Expr::Ident(name) = &name.expr else {
            return Err(helper.new_error(name.id, "cel.bind needs a variable name"));
        };
        let fold = ComprehensionExpr {
            iter_range: helper.next_expr(Expr::List(ListExpr::new(Vec::new()))),
            iter_var: BIND_VARIABLE.into(),
            iter_var2: None,
            accu_var: name.clone(),
            accu_init: start.clone(),
            loop_cond: helper.next_expr(Expr::Literal(LiteralValue::Boolean(false.into()))),
            loop_step: helper.next_expr(Expr::Ident(name.clone())),
            result: result.clone(),
        };
        Ok(Some(helper.next_expr(Expr::Comprehension(Box::new(fold)))))
    })
}

pub struct Library {
    pub env: Arc<Env>,
    pub functions: Context<'static, 'static>,
}

impl Library {
    pub fn new() -> Self {
        let mut env = Env::stdlib().with_optional_support(true);
        let extended = [env.add_extension(cel::extensions::strings), env.add_macro(bind())];
        let env = Arc::new(env);
        let mut functions = Context::with_env(Arc::clone(&env));
        let parse = |text: Arc<String>| {
            text.parse().map(quantity).map_err(|e| ExecutionError::function_error("quantity", e))
        };
        let whole = |This(this): This<Value>| match amount(&this)? {
            exact if exact.is_whole() => Ok(exact.whole()),
            _ => Err(ExecutionError::function_error("asInteger", "cannot convert value to integer")),
        };
        let declared = [
            functions.add_function("quantity", parse),
            functions.add_function("isQuantity", |text: Arc<String>| text.parse::<Quantity>().is_ok()),
            functions.add_function("semver", |text: Arc<String>| version(&text)),
            functions.add_function("isSemver", |text: Arc<String>| version(&text).is_ok()),
            functions.add_function("sign", |This(this): This<Value>| {
                amount(&this).map(|q| q.cmp(&Quantity::default()) as i64)
            }),
            functions
                .add_function("isInteger", |This(this): This<Value>| amount(&this).map(Quantity::is_whole)),
            functions.add_function("asInteger", whole),
            functions.add_function("asApproximateFloat", |This(this): This<Value>| {
                amount(&this).map(Quantity::approximate)
            }),
            functions.add_function("add", |This(a): This<Value>, b: Value| -> Outcome {
                Ok(quantity(amount(&a)?.plus(amount(&b)?)))
            }),
            functions.add_function("sub", |This(a): This<Value>, b: Value| -> Outcome {
                Ok(quantity(amount(&a)?.minus(amount(&b)?)))
            }),
            functions.add_function("compareTo", |This(a): This<Value>, b: Value| {
                compare(&a, &b).map(|order| order as i64)
            }),
            functions.add_function("isGreaterThan", |This(a): This<Value>, b: Value| {
                compare(&a, &b).map(Ordering::is_gt)
            }),
            functions.add_function("isLessThan", |This(a): This<Value>, b: Value| {
                compare(&a, &b).map(Ordering::is_lt)
            }),
            functions.add_function("major", |This(this): This<Value>| {
                cast::<Version>(&this).map(|v| v.0.major as i64)
            }),
            functions.add_function("minor", |This(this): This<Value>| {
                cast::<Version>(&this).map(|v| v.0.minor as i64)
            }),
            functions.add_function("patch", |This(this): This<Value>| {
                cast::<Version>(&this).map(|v| v.0.patch as i64)
            }),
        ];
        debug_assert!(
            extended.iter().chain(&declared).all(Result::is_ok),
            "a name clashes with the standard library"
        );
        Self { env, functions }
    }
}
