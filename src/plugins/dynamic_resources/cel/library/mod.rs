//! The functions that a selector can call, one module for each library.
//!
//! Each module has a `call` that matches on the name and the arguments, the receiver first, and answers
//! `NoOverload` for any call that is not its own.

mod amounts;
mod formats;
mod lists;
mod network;
mod printf;
mod standard;
mod strings;
mod time;

pub use amounts::version;
pub use formats::Format;
pub use lists::sorted_by_key;
pub use network::Url;
pub use standard::to_text;

use super::Outcome;
use super::meter::Meter;
use super::value::{Error, Value};

type Library = fn(&str, &[Value], &mut Meter<'_>) -> Outcome;

const LIBRARIES: [Library; 7] =
    [standard::call, amounts::call, strings::call, lists::call, network::call, formats::call, time::call];

const QUALIFIED_FUNCTIONS: [&str; 11] = [
    "format.named",
    "ip.isCanonical",
    "lists.range",
    "optional.none",
    "optional.of",
    "optional.ofNonZeroValue",
    "optional.unwrap",
    "sets.contains",
    "sets.equivalent",
    "sets.intersects",
    "strings.quote",
];

/// Whether the name, which has a dot in it, is that of a function.
pub fn is_qualified_function(name: &str) -> bool {
    QUALIFIED_FUNCTIONS.contains(&name) || name.strip_prefix("format.").and_then(Format::named).is_some()
}

/// Charges for one pass over the arguments. A function that does more than that charges for the rest.
pub fn call(name: &str, arguments: &[Value], meter: &mut Meter<'_>) -> Outcome {
    if let ("size", [collection @ (Value::List(_) | Value::Map(_))]) = (name, arguments) {
        return Ok(Value::count(collection.bulk()));
    }
    meter.charge(4 + arguments.iter().map(Value::bulk).sum::<usize>())?;
    for library in LIBRARIES {
        match library(name, arguments, meter) {
            Err(Error::NoOverload) => {}
            outcome => return outcome,
        }
    }
    let types: Vec<_> = arguments.iter().map(Value::type_name).collect();
    Err(Error::new(format!("no such overload: {name}({})", types.join(", "))))
}
