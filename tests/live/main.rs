//! Tests against real etcd, kube-apiserver, kube-controller-manager and kube-scheduler.

#[path = "../support/mod.rs"]
mod support;

mod autoscalers;
mod claims;
mod connecting;
mod devices;
mod differential;
mod encodings;
mod events;
mod everyday;
mod extenders;
mod faults;
mod gangs;
mod leadership;
mod monitoring;
mod nominations;
mod optional_kinds;
mod outcomes;
mod packaging;
mod plans;
mod preemption;
mod proxy;
mod questions;
mod queues;
mod releases;
mod replacement;
mod serving;
mod shadow;
mod watches;
