pub mod model;
pub mod state;
pub mod config;
pub mod plugins;
pub mod engine;
pub mod telemetry;
pub mod cluster;
pub mod server;
