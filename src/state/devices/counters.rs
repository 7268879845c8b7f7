//! The ledger of one pool's counters: what each holds, and what the devices in use have drawn from it.

use smallvec::SmallVec;

use crate::model::{CounterSet, CounterSetId, Device, Map, Quantity, Reach, Str};

/// Whether something enters a ledger or leaves it. Every entry is a sum, so leaving undoes entering exactly.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    In,
    Out,
}

impl Direction {
    pub fn step(self) -> i32 {
        if self == Self::In { 1 } else { -1 }
    }

    pub fn signed(self, amount: Quantity) -> Quantity {
        if self == Self::In { amount } else { Quantity::ZERO - amount }
    }
}

/// The counters of one generation of a pool.
///
/// Slices arrive in any order, so a counter has an account as soon as a slice defines it or a device names it.
#[derive(Clone, Default)]
pub struct Counters {
    sets: Map<CounterSetId, SetAccount>,
    faulty_sets: i32,
    overdrawn_sets: i32,
}

#[derive(Clone, Default)]
struct SetAccount {
    definitions: i32,
    /// Where the devices that name the set can be used, with how many there are of each reach.
    users: SmallVec<[(Reach, i32); 1]>,
    /// Sorted by name.
    counters: Vec<Counter>,
}

/// One counter's account.
#[derive(Clone, Default)]
pub struct Counter {
    pub name: Str,
    pub total: Quantity,
    /// By the devices that are in use, on any node.
    pub drawn: Quantity,
    definitions: i32,
    users: i32,
}

/// The counters of one set, sorted by name.
#[derive(Clone, Copy)]
pub struct SetCounters<'a>(&'a [Counter]);

impl<'a> SetCounters<'a> {
    pub fn iter(self) -> impl Iterator<Item = &'a Counter> {
        self.0.iter()
    }

    /// The counter, if a slice defines it.
    pub fn counter(self, name: &str) -> Option<&'a Counter> {
        let counter = &self.0[self.0.binary_search_by(|counter| counter.name.as_str().cmp(name)).ok()?];
        (counter.definitions > 0).then_some(counter)
    }
}

impl SetAccount {
    fn counter_mut(&mut self, name: &Str) -> &mut Counter {
        let at = self.counters.binary_search_by(|counter| counter.name.cmp(name)).unwrap_or_else(|at| {
            self.counters.insert(at, Counter { name: name.clone(), ..Counter::default() });
            at
        });
        &mut self.counters[at]
    }

    fn is_faulty(&self) -> bool {
        match self.definitions {
            0 => !self.users.is_empty(),
            1 => self.counters.iter().any(|counter| counter.definitions == 0),
            _ => true,
        }
    }

    fn overdrawn(&self) -> Option<&Counter> {
        self.counters.iter().find(|counter| counter.drawn > counter.total && counter.definitions > 0)
    }
}

impl Counters {
    pub(crate) fn of_set(&self, set: &CounterSetId) -> SetCounters<'_> {
        SetCounters(self.sets.get(set).map_or(&[], |set| &set.counters))
    }

    pub(super) fn is_overdrawn(&self) -> bool {
        self.overdrawn_sets > 0
    }

    /// A counter from which more is drawn than it holds, as when the driver has shrunk it.
    pub fn overdrawn(&self) -> Option<(&CounterSetId, &Counter)> {
        if !self.is_overdrawn() {
            return None;
        }
        self.sets.iter().filter_map(|(id, set)| Some((id, set.overdrawn()?))).min_by_key(|(id, _)| *id)
    }

    /// Where the devices that draw on the set can be used.
    pub(super) fn reaches(&self, set: &CounterSetId) -> impl Iterator<Item = &Reach> {
        self.sets.get(set).into_iter().flat_map(|set| &set.users).map(|(reach, _)| reach)
    }

    /// Why the pool is invalid, judging by all of its devices.
    pub(super) fn flaw(&self) -> Option<String> {
        if self.faulty_sets == 0 {
            return None;
        }
        let (id, set) = self.sets.iter().filter(|(_, set)| set.is_faulty()).min_by_key(|(id, _)| *id)?;
        Some(match set.definitions {
            0 => missing_set(id),
            1 => missing_counter(id, &set.counters.iter().find(|counter| counter.definitions == 0)?.name),
            _ => repeated_set(id),
        })
    }

    /// Why the pool is invalid, judging by only these of its devices.
    pub(super) fn flaw_among<'a>(&self, devices: impl Iterator<Item = &'a Device>) -> Option<String> {
        if self.faulty_sets == 0 {
            return None;
        }
        if let Some(id) = self.sets.iter().filter(|(_, set)| set.definitions > 1).map(|(id, _)| id).min() {
            return Some(repeated_set(id));
        }
        for draw in devices.flat_map(|device| &device.terms.draws) {
            if self.sets.get(&draw.id).is_none_or(|set| set.definitions == 0) {
                return Some(missing_set(&draw.id));
            }
            if let Some((name, _)) =
                draw.counters.iter().find(|(name, _)| self.of_set(&draw.id).counter(name).is_none())
            {
                return Some(missing_counter(&draw.id, name));
            }
        }
        None
    }

    /// Enters or removes a set that a slice defines.
    pub(super) fn define(&mut self, definition: &CounterSet, direction: Direction) {
        self.edit(&definition.id, |set| {
            set.definitions += direction.step();
            for (name, amount) in &definition.counters {
                let counter = set.counter_mut(name);
                counter.definitions += direction.step();
                counter.total += direction.signed(*amount);
            }
        });
    }

    /// Enters or removes the fact that a device names counters, whether or not it is in use.
    pub(super) fn list(&mut self, device: &Device, direction: Direction) {
        for draw in &device.terms.draws {
            self.edit(&draw.id, |set| {
                match set.users.iter_mut().find(|(reach, _)| *reach == device.reach) {
                    Some((_, count)) => *count += direction.step(),
                    None => set.users.push((device.reach.clone(), 1)),
                }
                for (name, _) in &draw.counters {
                    set.counter_mut(name).users += direction.step();
                }
            });
        }
    }

    /// Enters or removes what a listed device draws while it is in use.
    pub(super) fn draw(&mut self, device: &Device, direction: Direction) {
        for draw in &device.terms.draws {
            self.edit(&draw.id, |set| {
                for (name, amount) in &draw.counters {
                    set.counter_mut(name).drawn += direction.signed(*amount);
                }
            });
        }
    }

    /// Changes one set, drops the accounts that nothing mentions any more, and keeps the tallies of sets right.
    fn edit(&mut self, id: &CounterSetId, change: impl FnOnce(&mut SetAccount)) {
        let set = self.sets.entry(id.clone()).or_default();
        self.faulty_sets -= i32::from(set.is_faulty());
        self.overdrawn_sets -= i32::from(set.overdrawn().is_some());
        change(set);
        set.users.retain(|(_, count)| *count > 0);
        set.counters.retain(|counter| counter.definitions > 0 || counter.users > 0);
        self.faulty_sets += i32::from(set.is_faulty());
        self.overdrawn_sets += i32::from(set.overdrawn().is_some());
        if set.definitions == 0 && set.users.is_empty() {
            self.sets.remove(id);
        }
    }
}

fn repeated_set(set: &CounterSetId) -> String {
    format!("the counter set {} is defined twice", set.name)
}

fn missing_set(set: &CounterSetId) -> String {
    format!("a device draws on the counter set {}, which no slice defines", set.name)
}

fn missing_counter(set: &CounterSetId, counter: &str) -> String {
    format!("a device draws on the counter {counter}, which the set {} lacks", set.name)
}
