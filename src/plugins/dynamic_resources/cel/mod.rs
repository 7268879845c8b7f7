//! The Common Expression Language, with the libraries that Kubernetes gives to device selectors.
//!
//! A selector is a tenant's program, and runs on the engine's thread for every device in the cluster. So this
//! interpreter bounds its own stack, counts its steps as it goes, compiles each regular expression once, and
//! reads a device in place. The `cel` crate does none of those, and `kube-cel` is built on it.
//!
//! There is no type checker, because the API server has checked every selector that it stores.

mod evaluate;
mod expression;
mod lexer;
mod library;
mod meter;
mod operators;
mod parser;
mod patterns;
mod shortcut;
mod value;

use crate::model::DeviceTraits;
use evaluate::Evaluator;
use expression::Expression;
use meter::Meter;
use patterns::Patterns;
use value::{Error, Value};

/// The API server's own limit.
const MAX_LENGTH: usize = 10 * 1024;

/// A parsed selector.
pub struct Program {
    expression: Expression,
    patterns: Patterns,
}

/// What came of running a selector on one device.
pub struct Run {
    pub result: Result<bool, String>,
    /// Roughly how long it took, in steps of some tens of nanoseconds.
    pub work: usize,
    /// What it would have taken with nothing cached.
    pub cost: usize,
}

impl Program {
    pub fn compile(source: &str) -> Result<Self, String> {
        if source.len() > MAX_LENGTH {
            return Err(format!("the expression is longer than {MAX_LENGTH} bytes"));
        }
        Ok(Self { expression: parser::parse(lexer::tokens(source)?)?, patterns: Patterns::default() })
    }

    pub fn run(&self, device: &DeviceTraits) -> Run {
        if let Some(matches) = shortcut::test(&self.expression, device) {
            return Run { result: Ok(matches), work: shortcut::STEPS, cost: shortcut::STEPS };
        }
        let mut evaluator = Evaluator::new(device, Meter::new(&self.patterns));
        let result = match evaluator.evaluate(&self.expression) {
            Ok(Value::Bool(matches)) => Ok(matches),
            Ok(other) => {
                Err(format!("CEL result of type {} could not be converted to bool", other.type_name()))
            }
            Err(error) => Err(error.to_string()),
        };
        Run { result, work: evaluator.meter.work(), cost: evaluator.meter.cost() }
    }

    /// An upper bound on the memory of the regular expressions that its runs have compiled.
    pub fn pattern_bytes(&self) -> usize {
        self.patterns.bytes()
    }
}

type Outcome<T = Value> = Result<T, Error>;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Attribute, Qualified, Scalar};

    fn run(source: &str) -> Run {
        let uuid = Attribute::One(Scalar::String("GPU-0000002a-0001-4000-8000-00000000a04b".into()));
        let driver = "gpu.example.com".into();
        let attributes = [Qualified::new(&driver, &"uuid".into(), uuid)].into();
        let device = DeviceTraits { driver, attributes, ..DeviceTraits::default() };
        match Program::compile(source) {
            Ok(program) => {
                program.run(&device);
                program.run(&device)
            }
            Err(cause) => Run { result: Err(cause), work: 0, cost: 0 },
        }
    }

    #[test]
    fn a_pattern_is_compiled_once_and_a_loop_is_charged_for_the_rounds_that_it_runs() {
        let uuid = "device.attributes['gpu.example.com'].uuid";
        for (source, most) in [
            (format!(r"{uuid}.matches('^GPU-\\w{{8}}-\\w{{4}}-\\w{{4}}-\\w{{4}}-\\w{{12}}$')"), 1500),
            (format!("['^x', '^G'].exists(pattern, {uuid}.matches(pattern))"), 500),
            (format!("['a', 'b'].all(name, {uuid} != name)"), 40),
        ] {
            let Run { result, work, .. } = run(&source);
            assert_eq!(result, Ok(true), "{source}");
            assert!(work <= most, "{source} took {work} steps");
        }
    }

    #[test]
    fn no_expression_can_exhaust_the_stack_the_memory_or_the_time() {
        let doubled = |start: &str, twice: &str, result: &str| {
            format!(
                "cel.bind(a, {start}, {}{result}{}",
                format!("cel.bind(a, {twice}, ").repeat(40),
                ")".repeat(41)
            )
        };
        let ten = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]";
        for (source, expected) in [
            ("(".repeat(5000), "nested"),
            ("!".repeat(10_000) + "true", "nested"),
            ("1+".repeat(5000) + "1", "nested"),
            ("true?1:".repeat(1400) + "1", "nested"),
            ("device".to_owned() + &".a()".repeat(2500), "nested"),
            (" ".repeat(20_000), "longer than"),
            (format!("{ten}.all(a, ").repeat(9) + "true" + &")".repeat(9), "cost limit"),
            (doubled("'ab'", "a + a", "a == ''"), "cost limit"),
            (doubled("[1]", "a + a", "a == []"), "cost limit"),
            (doubled("[1]", "[a, a]", "a == a || true"), "cost limit"),
            (doubled("[1]", "[a, a]", "a.flatten(99) == []"), "cost limit"),
            (doubled("[1]", "[a, a]", "'%s'.format([a]) == ''"), "cost limit"),
            (doubled("'aa'", "a.replace('', a)", "a == ''"), "cost limit"),
            ("lists.range(9000000000) == []".into(), "cost limit"),
            ("lists.range(9000).all(n, !'a'.matches('b' + string(n)))".into(), "cost limit"),
            ("'a'.matches('((a{999}){999}){999}')".into(), "too large"),
        ] {
            let error = run(&source).result.unwrap_err();
            assert!(error.contains(expected), "{source:.60}: {error}");
        }
        assert_eq!(run(&("false||".repeat(1400) + "true")).result, Ok(true));
    }

    #[test]
    fn the_shortcut_agrees_with_the_evaluator() {
        let uuid = "device.attributes[device.driver].uuid";
        let operands = [
            "1",
            "2",
            "true",
            "false",
            "'G'",
            "'gpu.example.com'",
            "device.driver",
            uuid,
            "device.attributes.x.uuid",
        ];
        for operator in ["==", "!=", "<", "<=", ">", ">=", "+", "in"] {
            for (left, right) in operands.iter().flat_map(|left| operands.map(|right| (left, right))) {
                let (short, long) =
                    (format!("{left} {operator} {right}"), format!("dyn({left}) {operator} {right}"));
                assert_eq!(run(&short).result, run(&long).result, "{short}");
            }
        }
        assert_eq!(run("cel.bind(device, {'driver': 'x'}, device.driver == 'x' && true)").result, Ok(true));
    }

    #[test]
    fn an_error_names_its_cause() {
        for (source, expected) in [
            ("device.attributes['x.io'].size > 1", "CEL runtime error: no such key: size"),
            ("1 / 0 == 1", "CEL runtime error: division by zero"),
            ("9223372036854775807 + 1 > 0", "CEL runtime error: integer overflow"),
            ("[1][1] == 1", "CEL runtime error: index out of bounds: 1"),
            ("isNew('a', 1)", "CEL runtime error: no such overload: isNew(string, int)"),
            ("gpu.model == 1", "CEL runtime error: undeclared reference to 'gpu'"),
            ("device.driver", "CEL result of type string could not be converted to bool"),
            ("1 +", "unexpected end of the expression"),
            ("'a", "a string is not closed"),
        ] {
            assert_eq!(run(source).result.unwrap_err(), expected, "{source}");
        }
    }
}
