//! kube-berth is a program. This library exists for its own tests and benchmarks, and offers no stable items.
//!
//! Each module may use only those declared before it, and those before `telemetry` do no I/O.

#![forbid(unsafe_code)]

#[doc(hidden)]
pub mod model;

#[doc(hidden)]
pub mod state;

#[doc(hidden)]
pub mod plugins;

#[doc(hidden)]
pub mod config;

#[doc(hidden)]
pub mod engine;

#[doc(hidden)]
pub mod simulate;

#[doc(hidden)]
pub mod telemetry;

#[doc(hidden)]
pub mod cluster;

mod server;

#[doc(hidden)]
pub mod cli;
