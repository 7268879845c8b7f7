//! kube-berth is a program. This library exists for its own tests and benchmarks, and offers no stable items.
//!
//! Each module may use only those before it in this list, and those before `telemetry` do no I/O. To learn how
//! scheduling works, start at `engine`, and go back to the others as it names them.
//!
//! 1. `model`: the API's objects, parsed once into the fields that scheduling reads.
//! 2. `state`: all that is known about the cluster, and its indexes.
//! 3. `plugins`: the rules that filter and score nodes.
//! 4. `config`: which plugins run, and with what settings.
//! 5. `engine`: the scheduler itself. Changes go in, and actions come out.
//! 6. `simulate`: the engine fed from files, to answer questions.
//! 7. `telemetry`: metrics and health.
//! 8. `cluster`: the engine fed from a real API server.
//! 9. `server`: the HTTPS port.
//! 10. `cli`: flags, wiring and terminal output.

#![forbid(unsafe_code)]

// Tests and benchmarks need the modules to be public, and they are hidden because they are no stable interface.
// But rustdoc skips a hidden module even with --document-private-items, so it is shown them as private ones.

#[cfg(not(doc))]
#[doc(hidden)]
pub mod model;
#[cfg(doc)]
mod model;

#[cfg(not(doc))]
#[doc(hidden)]
pub mod state;
#[cfg(doc)]
mod state;

#[cfg(not(doc))]
#[doc(hidden)]
pub mod plugins;
#[cfg(doc)]
mod plugins;

#[cfg(not(doc))]
#[doc(hidden)]
pub mod config;
#[cfg(doc)]
mod config;

#[cfg(not(doc))]
#[doc(hidden)]
pub mod engine;
#[cfg(doc)]
mod engine;

#[cfg(not(doc))]
#[doc(hidden)]
pub mod simulate;
#[cfg(doc)]
mod simulate;

#[cfg(not(doc))]
#[doc(hidden)]
pub mod telemetry;
#[cfg(doc)]
mod telemetry;

#[cfg(not(doc))]
#[doc(hidden)]
pub mod cluster;
#[cfg(doc)]
mod cluster;

mod server;

#[cfg(not(doc))]
#[doc(hidden)]
pub mod cli;
#[cfg(doc)]
mod cli;
