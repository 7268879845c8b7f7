//! Tests against real etcd, kube-apiserver, kube-controller-manager and kube-scheduler.

#[path = "../support/mod.rs"]
mod support;

mod differential;
