//! CEL device selectors, compiled once and run once for each distinct device.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use cel::common::ast::{EntryExpr, Expr, LiteralValue};
use cel::{ExecutionError, IdedExpr, Program, Value};

use super::cel_library::{self, Library};
use crate::model::{DeviceTraits, Interned, Map, Str};

/// The API server's own limit.
const MAX_LENGTH: usize = 10 * 1024;
/// Evaluation cannot be interrupted, so an expression is refused on its estimated cost.
const MAX_COST: usize = 1_000_000;
/// The most attributes and capacities that a device may have, so the longest list that it can supply.
const DEVICE_ENTRIES: usize = 32;
const MAX_PROGRAMS: usize = 512;
const MAX_VERDICTS: usize = 1 << 18;

struct Compiled {
    program: Program,
    cost: usize,
    /// String literals, any of which may be looked up as a domain.
    literals: Vec<String>,
    verdicts: Map<Interned<DeviceTraits>, bool>,
}

#[derive(Default)]
pub struct Selectors {
    library: std::cell::OnceCell<Library>,
    programs: RefCell<Map<Str, Result<Compiled, String>>>,
    verdicts: Cell<usize>,
}

/// Estimates the steps to evaluate an expression, and gathers its string literals.
fn survey(expression: &IdedExpr, longest_list: &mut usize, literals: &mut Vec<String>) -> usize {
    let mut sum = |parts: &mut dyn Iterator<Item = &IdedExpr>| {
        parts.fold(1usize, |total, part| total.saturating_add(survey(part, longest_list, literals)))
    };
    match &expression.expr {
        Expr::Call(call) => sum(&mut call.target.as_deref().into_iter().chain(&call.args)),
        Expr::Select(select) => sum(&mut [&*select.operand].into_iter()),
        Expr::List(list) => {
            let cost = sum(&mut list.elements.iter());
            *longest_list = list.elements.len().max(*longest_list);
            cost
        }
        Expr::Map(map) => sum(&mut map.entries.iter().flat_map(|entry| match &entry.expr {
            EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
            EntryExpr::StructField(field) => vec![&field.value],
        })),
        Expr::Comprehension(fold) => {
            let (range, start) =
                (sum(&mut [&fold.iter_range].into_iter()), sum(&mut [&fold.accu_init].into_iter()));
            let body = sum(&mut [&fold.loop_cond, &fold.loop_step, &fold.result].into_iter());
            // A bound variable can be doubled at each level, so nesting is charged even without a loop.
            let rounds =
                if fold.iter_var == cel_library::BIND_VARIABLE { 2 } else { range.max(*longest_list) };
            body.saturating_mul(rounds).saturating_add(range).saturating_add(start)
        }
        Expr::Literal(LiteralValue::String(text)) => {
            literals.push(text.inner().to_owned());
            1 + text.inner().len() / 8
        }
        _ => 1,
    }
}

fn describe(error: &ExecutionError) -> String {
    match error {
        ExecutionError::NoSuchKey(key) => format!("CEL runtime error: no such key: {key}"),
        ExecutionError::UndeclaredReference(name) => {
            format!("kube-berth does not implement the CEL function or name {name}")
        }
        other => format!("CEL runtime error: {other}"),
    }
}

impl Selectors {
    fn compile(&self, source: &str) -> Result<Compiled, String> {
        if source.len() > MAX_LENGTH {
            return Err(format!("the CEL expression is longer than {MAX_LENGTH} bytes"));
        }
        let library = self.library.get_or_init(Library::new);
        let first_line = |error: String| error.lines().next().unwrap_or_default().to_owned();
        let program = library
            .env
            .compile(source)
            .map_err(|e| format!("CEL compile error: {}", first_line(e.to_string())))?;
        let (mut literals, mut longest_list) = (Vec::new(), DEVICE_ENTRIES);
        let cost = survey(program.expression(), &mut longest_list, &mut literals);
        if cost > MAX_COST {
            return Err(format!("the CEL expression's estimated cost is above {MAX_COST}"));
        }
        Ok(Compiled { program, cost, literals, verdicts: Map::default() })
    }

    fn run(&self, compiled: &Compiled, device: &DeviceTraits) -> Result<bool, String> {
        let mut scope = self.library.get_or_init(Library::new).functions.new_inner_scope();
        let run = |scope: &mut cel::Context<'_, '_>, domains: &[String]| {
            let attributes =
                device.attributes.iter().map(|(name, value)| (name, cel_library::attribute(value)));
            let capacity =
                device.capacity.iter().map(|(name, amount)| (name, cel_library::quantity(*amount)));
            let fields = [
                ("driver", Value::from(device.driver.as_str())),
                ("attributes", by_domain(attributes, domains)),
                ("capacity", by_domain(capacity, domains)),
            ];
            scope.add_variable_from_value("device", HashMap::from(fields));
            compiled.program.execute(scope)
        };
        // Looking up a domain that the device lacks must give an empty map, yet `in` must not find it.
        // So a domain is added only once a lookup has failed on it.
        let mut domains = Vec::new();
        loop {
            match run(&mut scope, &domains) {
                Ok(Value::Bool(matches)) => return Ok(matches),
                Ok(_) => return Err("CEL result is not a boolean".into()),
                Err(ExecutionError::NoSuchKey(key))
                    if compiled.literals.contains(&key)
                        && !domains.contains(&*key)
                        && domains.len() < DEVICE_ENTRIES =>
                {
                    domains.push(key.to_string());
                }
                Err(error) => return Err(describe(&error)),
            }
        }
    }

    /// Adds the cost of any evaluation to `steps`.
    pub fn matches(
        &self,
        source: &Str,
        device: &Interned<DeviceTraits>,
        steps: &Cell<usize>,
    ) -> Result<bool, String> {
        let mut programs = self.programs.borrow_mut();
        if programs.len() > MAX_PROGRAMS || self.verdicts.get() > MAX_VERDICTS {
            programs.clear();
            self.verdicts.set(0);
        }
        let compiled = programs.entry(source.clone()).or_insert_with(|| self.compile(source));
        let compiled = compiled.as_mut().map_err(|cause| cause.clone())?;
        if let Some(verdict) = compiled.verdicts.get(device) {
            return Ok(*verdict);
        }
        steps.set(steps.get() + compiled.cost);
        // The expression is a tenant's, and the interpreter is not ours.
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.run(compiled, device)));
        let verdict = outcome.unwrap_or_else(|_| Err("CEL runtime error: the interpreter failed".into()))?;
        compiled.verdicts.insert(device.clone(), verdict);
        self.verdicts.set(self.verdicts.get() + 1);
        Ok(verdict)
    }
}

fn by_domain<'a>(entries: impl Iterator<Item = (&'a Str, Value)>, also: &'a [String]) -> Value {
    let mut domains: HashMap<&str, HashMap<&str, Value>> =
        also.iter().map(|name| (name.as_str(), HashMap::new())).collect();
    for (name, value) in entries {
        let (domain, name) = name.split_once('/').unwrap_or(("", name));
        domains.entry(domain).or_default().insert(name, value);
    }
    domains.into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Attribute;

    fn run(source: &str) -> Result<bool, String> {
        let attributes = [
            (
                "gpu.example.com/model".into(),
                Attribute { string: Some("A100".into()), ..Attribute::default() },
            ),
            (
                "gpu.example.com/driver".into(),
                Attribute { version: Some("1.10.2".into()), ..Attribute::default() },
            ),
        ];
        let capacity = [("gpu.example.com/memory".into(), "40Gi".parse().unwrap())];
        let traits = DeviceTraits {
            driver: "gpu.example.com".into(),
            attributes: attributes.into(),
            capacity: capacity.into(),
        };
        Selectors::default().matches(&source.into(), &Interned::new(traits), &Cell::new(0))
    }

    #[test]
    fn evaluates_the_kubernetes_extensions() {
        for source in [
            "device.attributes['gpu.example.com'].model.lowerAscii() == 'a100'",
            "device.capacity['gpu.example.com'].memory.compareTo(quantity('40960Mi')) == 0",
            "device.capacity['gpu.example.com'].memory.sub(quantity('39Gi')).add(1).asInteger() == 1073741825",
            "device.attributes['gpu.example.com'].driver.isGreaterThan(semver('1.9.0'))",
            "cel.bind(gpu, device.attributes['gpu.example.com'], gpu.driver.minor() == 10)",
            "!has(device.attributes['other.example.com'].model)",
            "!('other.example.com' in device.attributes)",
            "device.attributes['gpu.example.com'].?missing.orValue(3) == 3",
            "isQuantity('1Ki') && !isSemver('1.2') && sign(quantity('-1')) == -1",
        ] {
            assert_eq!(run(source), Ok(true), "{source}");
        }
    }

    #[test]
    fn names_what_it_cannot_evaluate() {
        assert_eq!(
            run("device.attributes['x.io'].size > 1").unwrap_err(),
            "CEL runtime error: no such key: size"
        );
        assert!(run("isURL('a')").unwrap_err().contains("does not implement the CEL function or name isURL"));
        let nested = "device.attributes.all(a, ".repeat(6) + "true" + &")".repeat(6);
        assert!(run(&nested).unwrap_err().contains("cost"));
    }
}
