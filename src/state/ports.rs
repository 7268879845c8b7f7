//! Host ports in use.

use super::collections::{Counts, Slot, Usage};
use crate::model::{HostPort, Str};

#[derive(Clone, Default)]
pub struct Ports {
    exact: Usage<HostPort>,
    on_any_address: Usage<(Str, i32)>,
}

impl Ports {
    pub(super) fn shift(&mut self, slot: Slot, ports: &[HostPort], by: i32) {
        for port in ports {
            self.exact.shift(port, slot, by);
            self.on_any_address.shift(&(port.protocol.clone(), port.port), slot, by);
        }
    }

    /// The uses that conflict with this one. No use is in two of the counts.
    pub fn conflicts(&self, wanted: &HostPort) -> impl Iterator<Item = &Counts> {
        let found = match wanted.ip {
            None => [self.on_any_address.get(&(wanted.protocol.clone(), wanted.port)), None],
            Some(_) => [self.exact.get(wanted), self.exact.get(&HostPort { ip: None, ..wanted.clone() })],
        };
        found.into_iter().flatten()
    }
}
