//! What a gang loses when preemption takes some of its members.

use std::rc::Rc;
use std::sync::Arc;

use crate::model::{Disruption, GangId, Map, Pod, Set, Str};
use crate::state::State;

/// A running gang, seen as a victim.
#[derive(Clone)]
pub(crate) struct Unit {
    /// Its members that are on a node and not yet leaving. If the gang falls, all of them are evicted.
    pub pods: Rc<[Arc<Pod>]>,
    /// How many nodes they are on.
    pub nodes: usize,
    /// How many members it can lose and still have its minimum.
    spare: usize,
    /// The same, for each role that has a minimum.
    spare_by_role: Vec<(Str, usize)>,
}

impl Unit {
    /// `None` if the gang's members are victims of their own.
    fn of(state: &State, id: &GangId) -> Option<Self> {
        let disruption = state.gangs.group(id).map(|group| group.spec.disruption).unwrap_or_default();
        if disruption == Disruption::Singly {
            return None;
        }
        let gang = state.gang(id);
        let minimum = gang.minimum()?;
        let spare = match disruption {
            Disruption::Together => 0,
            _ => gang.counted_roles().count().saturating_sub(minimum.total),
        };
        let mut spare_by_role = minimum.roles;
        for (role, count) in &mut spare_by_role {
            *count = gang.counted_roles().filter(|other| *other == Some(role)).count().saturating_sub(*count);
        }
        let nodes = gang.placed.iter().map(|(_, slot)| *slot).collect::<Set<_>>().len();
        Some(Self {
            pods: gang.placed.into_iter().map(|(pod, _)| pod).collect(),
            nodes,
            spare,
            spare_by_role,
        })
    }

    /// Whether losing these members would leave the gang below its minimum.
    pub fn falls_without<'a>(&self, lost: impl Iterator<Item = &'a Pod> + Clone) -> bool {
        let count = |role: &Str| lost.clone().filter(|pod| pod.role() == Some(role)).count();
        lost.clone().count() > self.spare
            || self.spare_by_role.iter().any(|(role, spare)| count(role) > *spare)
    }
}

/// The gangs that one search for victims has met. Each is gathered once, however many of its members are met.
#[derive(Clone)]
pub(crate) struct Units<'a> {
    state: &'a State,
    known: Map<GangId, Option<Unit>>,
}

impl<'a> Units<'a> {
    pub fn new(state: &'a State) -> Self {
        Self { state, known: Map::default() }
    }

    pub fn get(&mut self, id: &GangId) -> Option<&mut Unit> {
        if !self.known.contains_key(id) {
            self.known.insert(id.clone(), Unit::of(self.state, id));
        }
        self.known.get_mut(id)?.as_mut()
    }

    /// The gang that the pod's eviction would weaken. One that is leaving anyway weakens none.
    pub fn gang_of<'p>(&self, pod: &'p Pod) -> Option<&'p GangId> {
        pod.gang_id().filter(|_| !pod.is_terminating && !self.state.evictions.is_ordered(pod))
    }

    /// Whether evicting this pod alone would bring its gang down.
    pub fn is_essential(&mut self, pod: &Pod) -> bool {
        let unit = self.gang_of(pod).and_then(|id| self.get(id));
        unit.is_some_and(|unit| unit.falls_without([pod].into_iter()))
    }

    /// The gangs that would be left below their minimum without these victims.
    pub fn brought_down_by(&mut self, victims: &[Arc<Pod>]) -> Vec<GangId> {
        let mut ids: Vec<_> = victims.iter().filter_map(|victim| self.gang_of(victim)).collect();
        ids.sort_unstable();
        ids.dedup();
        let mut fallen = Vec::new();
        for id in ids {
            let lost: Vec<&Pod> =
                victims.iter().map(|pod| &**pod).filter(|pod| self.gang_of(pod) == Some(id)).collect();
            if self.get(id).is_some_and(|unit| unit.falls_without(lost.into_iter())) {
                fallen.push(id.clone());
            }
        }
        fallen
    }

    /// A plan has taken this member, so its gang has one fewer to spare.
    pub fn note_loss(&mut self, victim: &Pod) {
        let Some(unit) = self.gang_of(victim).and_then(|id| self.get(id)) else { return };
        unit.spare = unit.spare.saturating_sub(1);
        if let Some((_, spare)) = unit.spare_by_role.iter_mut().find(|(role, _)| Some(role) == victim.role())
        {
            *spare = spare.saturating_sub(1);
        }
    }
}
