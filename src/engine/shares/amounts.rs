//! An amount of each resource that queues count.

use smallvec::SmallVec;

/// A resource's index in the [`Catalogue`](super::catalogue::Catalogue).
pub(super) type Resource = usize;

/// Every resource is counted in thousandths, because a pod can have part of a CPU or of a device.
pub(super) const WHOLE: i128 = 1000;

/// Indexed by [`Resource`]. The numbers are wide enough that no sum of requests overflows, so what was added can
/// always be taken away again.
#[derive(Clone, Debug, Default)]
pub(super) struct Amounts(SmallVec<[i128; 4]>);

impl Amounts {
    pub fn get(&self, resource: Resource) -> i128 {
        self.0.get(resource).copied().unwrap_or(0)
    }

    pub fn at(&mut self, resource: Resource) -> &mut i128 {
        if self.0.len() <= resource {
            self.0.resize(resource + 1, 0);
        }
        &mut self.0[resource]
    }

    /// The amounts above zero.
    pub fn iter(&self) -> impl Iterator<Item = (Resource, i128)> + Clone {
        self.0.iter().copied().enumerate().filter(|(_, amount)| *amount > 0)
    }

    /// The resource that a job of this size most likely lacks. Extended ones and devices come last in the catalogue.
    pub fn scarcest(&self) -> Resource {
        self.iter().last().map_or(0, |(resource, _)| resource)
    }

    /// Adds the other amounts if `sign` is 1, and subtracts them if it is -1.
    pub fn shift(&mut self, other: &Self, sign: i128) {
        for (resource, amount) in other.iter() {
            *self.at(resource) += sign * amount;
        }
    }

    /// Raises each amount to the other's, where that is more.
    pub fn raise_to(&mut self, other: &Self) {
        for (resource, amount) in other.iter() {
            *self.at(resource) = self.get(resource).max(amount);
        }
    }
}

impl PartialEq for Amounts {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}
