//! Keeps compiled selectors, and the results of those that are costly to run.

use std::cell::{Cell, OnceCell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use super::allocator::Failure;
use super::budget::Budget;
use super::cel::{Program, Run};
use crate::model::{DeviceSelector, DeviceTraits, Interned, Map, Str};

/// A run that takes more steps than this is remembered. A shorter one is about as quick as looking it up.
const WORTH_REMEMBERING: usize = 100;
const STEPS_TO_RECALL: usize = 4;
const STEPS_TO_PARSE_A_BYTE: usize = 4;
/// Rough sizes in memory.
const BYTES_PER_SOURCE_BYTE: usize = 64;
const BYTES_PER_RESULT: usize = 64;

/// Whether a device passes, or why the selector failed on it.
pub type Selection = Result<bool, Str>;

/// One CEL expression. It is compiled when it first meets a device.
pub struct Selector {
    source: Str,
    program: OnceCell<Result<Program, Str>>,
    remembered: RefCell<Map<Interned<DeviceTraits>, Selection>>,
    /// Shared with [`Selectors`].
    bytes: Rc<Cell<usize>>,
}

/// Every selector in use, by its text.
#[derive(Default)]
pub struct Selectors {
    by_source: RefCell<Map<Str, Rc<Selector>>>,
    bytes: Rc<Cell<usize>>,
}

/// The text is a tenant's, so even a bug that it triggers must fail only the claims that use it.
fn contained<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}

fn compile(source: &str, compiler: fn(&str) -> Result<Program, String>) -> Result<Program, Str> {
    let compiled = contained(|| compiler(source)).unwrap_or_else(|| Err("the compiler failed".into()));
    compiled.map_err(|cause| format!("CEL compile error: {cause}").into())
}

impl Selectors {
    /// A selector of a kind other than CEL is left empty, and so fails to compile.
    pub fn get(&self, selector: &DeviceSelector) -> Rc<Selector> {
        let source = selector.cel.as_ref().map(|cel| cel.expression.clone()).unwrap_or_default();
        let mut by_source = self.by_source.borrow_mut();
        Rc::clone(by_source.entry(source).or_insert_with_key(|source| {
            self.bytes.update(|bytes| bytes + source.len() + BYTES_PER_RESULT);
            let (program, remembered) = Default::default();
            Rc::new(Selector { source: source.clone(), program, remembered, bytes: Rc::clone(&self.bytes) })
        }))
    }

    pub fn bytes(&self) -> usize {
        self.bytes.get()
    }

    pub fn clear(&self) {
        self.by_source.take();
        self.bytes.set(0);
    }
}

impl Selector {
    pub fn test(&self, device: &Interned<DeviceTraits>, budget: &Budget) -> Result<Selection, Failure> {
        let is_new = self.program.get().is_none();
        let program = self.program.get_or_init(|| compile(&self.source, Program::compile));
        if is_new {
            self.bytes.update(|bytes| bytes + BYTES_PER_SOURCE_BYTE * self.source.len());
            budget.spend_on_cache(STEPS_TO_PARSE_A_BYTE * self.source.len())?;
        }
        let program = match program {
            Ok(program) => program,
            Err(cause) => return Ok(Err(cause.clone())),
        };
        // The node is charged alike whether or not the result was remembered.
        if let Some(selection) = self.remembered.borrow().get(device) {
            budget.spend_in_slice(STEPS_TO_RECALL);
            budget.spend_on_node(WORTH_REMEMBERING)?;
            return Ok(selection.clone());
        }
        let pattern_bytes = program.pattern_bytes();
        let failed =
            || Run { result: Err("CEL runtime error: the interpreter failed".into()), work: 1, cost: 1 };
        let Run { result, work, cost } = contained(|| program.run(device)).unwrap_or_else(failed);
        let selection = result.map_err(Str::from);
        if work > WORTH_REMEMBERING {
            self.remembered.borrow_mut().insert(device.clone(), selection.clone());
            self.bytes.update(|bytes| {
                (bytes + BYTES_PER_RESULT + program.pattern_bytes()).saturating_sub(pattern_bytes)
            });
            budget.spend_on_cache(work)?;
        } else {
            budget.spend_in_slice(work);
        }
        budget.spend_on_node(cost.min(WORTH_REMEMBERING))?;
        Ok(selection)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_in_the_compiler_becomes_the_selectors_error() {
        let compiled = compile("true", |_| panic!("a bug in the parser"));
        assert_eq!(compiled.err().unwrap(), "CEL compile error: the compiler failed");
    }
}
