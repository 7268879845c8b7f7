//! Why a request cannot have a device, given the devices that have been chosen so far.

use std::fmt;

use super::offers::Offer;
use super::problem::Constraint;
use super::{Alternative, Pick, Search};
use crate::model::{Attribute, CounterSetId, Device, DeviceTaint, Quantity, Str};

/// It keeps the numbers, and becomes text only for `explain`.
#[derive(Clone, Copy, Debug)]
pub(super) enum Objection<'a> {
    InUse,
    /// Another request of the same pod has it.
    Chosen,
    InvalidPool,
    Unsupported(&'static str),
    Gated {
        field: &'static str,
        gate: &'static str,
    },
    Taint {
        taint: &'a DeviceTaint,
        rule: Option<&'a Str>,
    },
    NoCapacity(&'a Str),
    /// The driver's policy has no share as large as this.
    NoShare {
        name: &'a Str,
        requested: Quantity,
    },
    Capacity {
        name: &'a Str,
        shortage: Shortage,
    },
    Counter {
        set: &'a CounterSetId,
        name: &'a Str,
        shortage: Shortage,
    },
    /// Some counter of the pool has had more drawn from it than it holds.
    Overdrawn {
        set: &'a CounterSetId,
        name: &'a Str,
    },
    NoAttribute(&'a Constraint),
    Constraint {
        constraint: &'a Constraint,
        value: &'a Attribute,
    },
}

/// The numbers of a counter or a capacity that has too little left.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shortage {
    needed: Quantity,
    left: Quantity,
    total: Quantity,
}

impl Shortage {
    fn find(needed: Quantity, used: Quantity, total: Quantity) -> Option<Self> {
        (needed + used > total).then(|| Self { needed, left: (total - used).max(Quantity::ZERO), total })
    }
}

impl Objection<'_> {
    /// Whether a capacity would be enough, were it not for the shares of other requests.
    pub fn is_due_to_others(&self) -> bool {
        matches!(self, Self::Capacity { shortage, .. } if shortage.needed <= shortage.total)
    }

    /// How much is left of what has run short.
    pub fn room(&self) -> Option<Quantity> {
        match self {
            Self::Capacity { shortage, .. } | Self::Counter { shortage, .. } => Some(shortage.left),
            _ => None,
        }
    }
}

/// A clause that follows the device's name.
impl fmt::Display for Objection<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InUse => write!(f, "is in use"),
            Self::Chosen => write!(f, "is needed for another request"),
            Self::InvalidPool => write!(f, "is in an invalid pool"),
            Self::Unsupported(field) => write!(f, "uses {field}, which kube-berth does not implement"),
            Self::Gated { field, gate } => write!(f, "uses {field}, which needs the feature gate {gate}"),
            Self::Taint { taint, rule: None } => write!(f, "has the untolerated taint {taint}"),
            Self::Taint { taint, rule: Some(rule) } => {
                write!(f, "has the untolerated taint {taint} from DeviceTaintRule {rule}")
            }
            Self::NoCapacity(name) => write!(f, "has no capacity named {name}"),
            Self::NoShare { name, requested } => {
                write!(f, "allows no share of {name} as large as {requested}")
            }
            Self::Capacity { name, shortage: Shortage { needed, left, total } } => {
                write!(f, "has {left} of {total} {name} left, and the request takes {needed}")
            }
            Self::Counter { set, name, shortage: Shortage { needed, left, total } } => {
                write!(
                    f,
                    "needs {needed} of the counter {name} in {}, which has {left} of {total} left",
                    set.name
                )
            }
            Self::Overdrawn { set, name } => {
                write!(f, "is in a pool whose counter {name} in {} is overdrawn", set.name)
            }
            Self::NoAttribute(constraint) => write!(f, "lacks the attribute {constraint}"),
            Self::Constraint { constraint, value } => {
                let rule = if constraint.must_differ { "differ from" } else { "match" };
                write!(f, "has {constraint} {value}, which must {rule} that of the other devices")
            }
        }
    }
}

impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.domain, self.name)
    }
}

impl Constraint {
    pub(super) fn value_of<'a>(&self, device: &'a Device) -> Option<&'a Attribute> {
        device.traits.attribute(&self.domain, &self.name)
    }
}

/// What a device draws from one counter.
pub(super) fn draw_of(device: &Device, set: &CounterSetId, name: &Str) -> Quantity {
    let mut total = Quantity::ZERO;
    for draw in device.terms.draws.iter().filter(|draw| draw.id == *set) {
        if let Ok(at) = draw.counters.binary_search_by(|(known, _)| known.cmp(name)) {
            total += draw.counters[at].1;
        }
    }
    total
}

impl<'a> Search<'a> {
    /// Tests all but the constraints. More `picks` never remove an objection, which pruning relies on.
    pub(super) fn objection_beside(
        &self,
        picks: &[Pick<'a>],
        alternative: &'a Alternative,
        at: usize,
    ) -> Option<Objection<'a>> {
        let offer = self.offers.list[at];
        // Admin access may have a device that another claim has, but no claim lists a device twice.
        let is_rival = |pick: &Pick<'_>| {
            pick.offer == at
                && (!alternative.need.admin_access || pick.alternative.claim == alternative.claim)
        };
        if !self.offers.is_shareable(offer) && picks.iter().any(is_rival) {
            return Some(Objection::Chosen);
        }
        if let Some(objection) = self.capacity_objection(picks, alternative, at) {
            return Some(objection);
        }
        if self.must_pay(picks, at) { self.counter_objection(picks, offer) } else { None }
    }

    pub(super) fn capacity_objection(
        &self,
        picks: &[Pick<'a>],
        alternative: &'a Alternative,
        at: usize,
    ) -> Option<Objection<'a>> {
        let offer = self.offers.list[at];
        let (requests, capacities) = (alternative.need.capacity(), &offer.device.terms.capacities);
        let is_shareable = self.offers.is_shareable(offer);
        if requests.is_empty() && !is_shareable {
            return None;
        }
        if let Some(name) = requests.keys().find(|name| capacities.iter().all(|(known, _)| known != *name)) {
            return Some(Objection::NoCapacity(name));
        }
        let usage = self.offers.usage(offer);
        for (name, capacity) in capacities {
            let share = |of: &Alternative| capacity.consumed_by(of.need.capacity().get(name).copied());
            let Some(needed) = share(alternative) else {
                return Some(Objection::NoShare {
                    name,
                    requested: requests.get(name).copied().unwrap_or_default(),
                });
            };
            let mut used = usage.map_or(Quantity::ZERO, |usage| usage.consumed(name));
            for pick in picks.iter().filter(|pick| is_shareable && pick.offer == at) {
                used += share(pick.alternative).unwrap_or_default();
            }
            if let Some(shortage) = Shortage::find(needed, used, capacity.value) {
                return Some(Objection::Capacity { name, shortage });
            }
        }
        None
    }

    /// Whether taking the device draws on counters. A shared device pays once, for its first share.
    pub(super) fn must_pay(&self, picks: &[Pick<'a>], at: usize) -> bool {
        let offer = self.offers.list[at];
        if offer.device.terms.draws.is_empty() {
            return false;
        }
        let has_shares = || {
            self.offers.usage(offer).is_some_and(|usage| usage.is_shared())
                || picks.iter().any(|pick| pick.offer == at)
        };
        !(self.offers.is_shareable(offer) && has_shares())
    }

    fn counter_objection(&self, picks: &[Pick<'a>], offer: Offer<'a>) -> Option<Objection<'a>> {
        let pool = &self.offers.pools[offer.pool];
        if let Some((set, counter)) = pool.counters.overdrawn() {
            return Some(Objection::Overdrawn { set, name: &counter.name });
        }
        for draw in &offer.device.terms.draws {
            let set = &draw.id;
            let account = pool.counters.of_set(set);
            for (name, amount) in &draw.counters {
                let Some(counter) = account.counter(name) else { return Some(Objection::InvalidPool) };
                let mut used = counter.drawn;
                for pick in picks.iter().filter(|pick| pick.pays && pick.pool == pool.id) {
                    used += draw_of(pick.device, set, name);
                }
                let needed = if offer.device.terms.draws.len() == 1 {
                    *amount
                } else {
                    draw_of(offer.device, set, name)
                };
                if let Some(shortage) = Shortage::find(needed, used, counter.total) {
                    return Some(Objection::Counter { set, name, shortage });
                }
            }
        }
        None
    }

    /// An attribute that is a list matches if all the devices have a value in common, and is distinct if no two do.
    pub(super) fn constraint_objection(
        &self,
        alternative: &'a Alternative,
        at: usize,
    ) -> Option<Objection<'a>> {
        for index in &alternative.constraints {
            let constraint = &self.problem.constraints[*index];
            let Some(value) = constraint.value_of(self.offers.list[at].device) else {
                return Some(Objection::NoAttribute(constraint));
            };
            let others = || self.compared_picks(*index).filter_map(|pick| constraint.value_of(pick.device));
            let mut own = value.values().iter();
            let holds = if constraint.must_differ {
                own.all(|own| others().all(|other| !other.values().contains(own)))
            } else {
                own.any(|own| others().all(|other| other.values().contains(own)))
            };
            if !holds {
                return Some(Objection::Constraint { constraint, value });
            }
        }
        None
    }

    /// The chosen devices with which a constraint compares the next.
    fn compared_picks(&self, constraint: usize) -> impl Iterator<Item = &Pick<'a>> {
        let sees_only_last =
            self.problem.is_order_dependent && self.problem.constraints[constraint].must_differ;
        let is_compared = move |(at, pick): &(usize, &Pick<'a>)| {
            let is_last = self
                .picks
                .get(at + 1)
                .is_none_or(|next| next.alternative.request != pick.alternative.request);
            pick.alternative.constraints.contains(&constraint) && (is_last || !sees_only_last)
        };
        self.picks.iter().enumerate().filter(is_compared).map(|(_, pick)| pick)
    }
}
