//! Host ports in use.

use super::collections::{Counts, Slot, Usage};
use crate::model::{HostPort, Str};

/// The host ports that placed pods hold on each node.
#[derive(Clone, Default)]
pub struct Ports {
    /// By protocol, port and address.
    exact: Usage<HostPort>,
    /// The same uses by protocol and port alone, for a pod that wants the port on every address.
    on_any_address: Usage<(Str, i32)>,
}

impl Ports {
    pub(super) fn shift(&mut self, slot: Slot, ports: &[HostPort], by: i32) {
        for port in ports {
            self.exact.shift(port, slot, by);
            self.on_any_address.shift(&(port.protocol.clone(), port.port), slot, by);
        }
    }

    /// The uses that conflict with the wanted port, on each node. No use is counted twice.
    pub(crate) fn conflicts(&self, wanted: &HostPort) -> impl Iterator<Item = &Counts> {
        let found = match wanted.ip {
            None => [self.on_any_address.get(&(wanted.protocol.clone(), wanted.port)), None],
            Some(_) => [self.exact.get(wanted), self.exact.get(&HostPort { ip: None, ..wanted.clone() })],
        };
        found.into_iter().flatten()
    }
}
