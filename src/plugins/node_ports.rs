//! NodePorts: two pods cannot listen on one host port.

use super::{Cycle, Filter, Overlay, Prepared, Reason, Reasons, Sieve};
use crate::model::{HostPort, Pod};
use crate::state::{Counts, Slot};

struct Ports<'a>(&'a Cycle<'a>);

pub fn prepare<'a>(cycle: &'a Cycle<'a>) -> Prepared<'a> {
    (!cycle.pod.ports.is_empty()).then(|| Box::new(Ports(cycle)) as _)
}

impl Ports<'_> {
    fn conflicts(&self) -> impl Iterator<Item = &Counts> {
        self.0.pod.ports.iter().flat_map(|port| self.0.state.ports.conflicts(port))
    }

    fn clashes_with<'a>(&'a self, other: &'a Pod) -> impl Iterator<Item = &'a HostPort> {
        self.0.pod.ports.iter().flat_map(|port| other.ports.iter().filter(|used| used.conflicts_with(port)))
    }
}

impl Filter for Ports<'_> {
    fn sift(&self, sieve: &mut Sieve) {
        sieve.reject(&Counts::holders(self.conflicts()), Reason::Ports);
    }

    fn judge(&self, slot: Slot, overlay: Overlay<'_>) -> Reasons {
        let conflicts = self.conflicts().map(|counts| counts.get(slot)).sum::<i64>() + overlay.sum(0);
        (conflicts > 0).then_some(Reason::Ports).into_iter().collect()
    }

    fn sums(&self) -> Option<usize> {
        Some(1)
    }

    fn weigh(&self, _: Slot, other: &Pod, add: &mut dyn FnMut(usize, i64)) {
        add(0, self.clashes_with(other).count() as i64);
    }

    fn details(&self, slot: Slot) -> Vec<String> {
        let describe = |other: &Pod| -> Vec<_> {
            let used = self.clashes_with(other);
            used.map(|port| {
                format!("host port {}/{} is taken by pod {}", port.port, port.protocol, other.key)
            })
            .collect()
        };
        self.0.state.nodes.residents(slot).iter().flat_map(|resident| describe(&resident.pod)).collect()
    }
}
