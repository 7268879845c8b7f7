//! NodePorts: two pods cannot listen on one host port.

use std::cell::OnceCell;

use super::{Cycle, Declaration, Enabled, Eviction, Filter, Filtering, Overlay, Point, Prepared};
use super::{Reads, Reason, Reasons, ResidentCount, Sieve, Wake};
use crate::model::{HostPort, Map, Pod, Set, Str};
use crate::state::{Counts, NodeSet, Slot};

pub(super) const PLUGIN: Declaration = Declaration {
    name: "NodePorts",
    enabled: Enabled::ByDefault,
    pre_enqueue: None,
    filter: Some(Filtering { pre_filter: None, prepare, reads: Reads::OwnNode, might_pass: None }),
    score: None,
    other_points: &[Point::PreFilter],
    wakes: &[Wake::RoomFreed],
};

pub(crate) const TAKEN: Reason =
    Reason::Fixed("node(s) didn't have free ports for the requested pod ports", Eviction::CanHelp);

/// The addresses on which a pod wants each protocol and port. `None` stands for every address.
type Wanted<'a> = Map<(&'a Str, i32), Set<Option<&'a Str>>>;

/// The filter for a pod that has host ports.
struct Ports<'a> {
    cycle: &'a Cycle<'a>,
    /// The nodes on which some pod holds a port that this one wants.
    taken: NodeSet,
    /// Built only if single nodes are judged.
    wanted: OnceCell<Wanted<'a>>,
    /// How many pods on a node hold such a port.
    holders: ResidentCount,
}

fn prepare<'a>(cycle: &'a Cycle<'a>) -> Prepared<'a> {
    cycle.pod.ports.first()?;
    let taken = Counts::holders(cycle.pod.ports.iter().flat_map(|port| cycle.state.ports.conflicts(port)));
    Some(Box::new(Ports { cycle, taken, wanted: OnceCell::new(), holders: ResidentCount::default() }))
}

impl Ports<'_> {
    fn wants(&self, used: &HostPort) -> bool {
        let wanted = self.wanted.get_or_init(|| {
            let mut wanted = Wanted::default();
            for port in self.cycle.pod.ports.iter() {
                wanted.entry((&port.protocol, port.port)).or_default().insert(port.ip.as_ref());
            }
            wanted
        });
        let Some(addresses) = wanted.get(&(&used.protocol, used.port)) else { return false };
        used.ip.is_none() || addresses.contains(&None) || addresses.contains(&used.ip.as_ref())
    }

    fn clashes_with(&self, other: &Pod) -> bool {
        other.ports.iter().any(|used| self.wants(used))
    }
}

impl Filter for Ports<'_> {
    fn sift(&self, sieve: &mut Sieve) {
        sieve.reject(&self.taken, TAKEN);
    }

    fn judge(&self, slot: Slot, overlay: Overlay<'_>) -> Reasons {
        let mut holders = overlay.sum(0);
        if self.taken.contains(slot) {
            holders += self.holders.get(&self.cycle.state.nodes, slot, |other| self.clashes_with(other));
        }
        TAKEN.when(holders > 0)
    }

    fn sums(&self) -> Option<usize> {
        Some(1)
    }

    fn weigh(&self, _: Slot, other: &Pod, add: &mut dyn FnMut(usize, i64)) {
        add(0, self.clashes_with(other).into());
    }

    fn details(&self, slot: Slot) -> Vec<String> {
        let mut details = Vec::new();
        for other in self.cycle.state.nodes.residents(slot).iter().map(|resident| &resident.pod) {
            for HostPort { port, protocol, .. } in other.ports.iter().filter(|used| self.wants(used)) {
                details.push(format!("host port {port}/{protocol} is taken by pod {}", other.key));
            }
        }
        details
    }
}
