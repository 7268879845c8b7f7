//! The depth-first search.
//!
//! Its first pass takes the first device that will do for each request, and tests no other. That settles nearly
//! every node. Only if it would have to put a device back does a second pass start, which tests every device and
//! prunes as it goes.

use smallvec::SmallVec;

use super::pruning::Pruning;
use super::{Alternative, Failure, MAX_DEVICES_PER_CLAIM, Offers, Problem};
use crate::model::{Device, Node, PoolId};

/// The search recurses once for each device, so this bounds the stack.
const MAX_DEVICES_PER_POD: usize = 512;

/// A device that has been chosen for a request.
#[derive(Clone, Copy)]
pub struct Pick<'a> {
    pub alternative: &'a Alternative,
    pub pool: &'a PoolId,
    pub device: &'a Device,
    /// The request gets a share of the device, not all of it.
    pub is_share: bool,
    pub(super) offer: usize,
    /// It draws on its pool's counters.
    pub(super) pays: bool,
}

/// How a device stands with a request, before anything has been chosen.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Standing {
    Untested,
    Eligible,
    /// The request does not want it, or wants only some devices and cannot have this one.
    PassedOver,
    /// The request wants all such devices, and cannot have this one.
    Blocked,
    /// A selector fails on it, which is an error only if the search gets that far.
    Faulty,
}

/// How a part of the search ended.
#[derive(PartialEq)]
enum Ending {
    Solved,
    DeadEnd,
    /// The first pass has given up.
    NeedsPruning,
}

/// The search on one node.
pub struct Search<'a> {
    pub(super) problem: &'a Problem,
    pub(super) offers: Offers<'a>,
    pub(super) picks: Vec<Pick<'a>>,
    /// For each of the problem's rows, one entry for each offer.
    standings: SmallVec<[Standing; 64]>,
    /// `None` in the first pass.
    pub(super) pruning: Option<Pruning>,
}

impl<'a> Search<'a> {
    pub fn new(problem: &'a Problem, mut offers: Offers<'a>, node: &Node) -> Result<Self, Failure> {
        offers.gather(node);
        let cells = problem.rows.saturating_mul(offers.list.len());
        offers.budget.spend(problem.alternatives.len() + cells / 16)?;
        let standings = SmallVec::from_elem(Standing::Untested, cells);
        Ok(Self { problem, offers, picks: Vec::new(), standings, pruning: None })
    }

    /// The solution that [`Self::find`] came to, with the requests in order.
    pub fn into_picks(self) -> Vec<Pick<'a>> {
        self.picks
    }

    /// Searches for the first solution.
    pub fn find(&mut self) -> Result<(), Failure> {
        self.check_counts()?;
        let mut ending = self.meet(0)?;
        if ending == Ending::NeedsPruning {
            self.picks.clear();
            self.pruning = Some(Pruning::new(self)?);
            ending = self.meet(0)?;
        }
        if ending == Ending::Solved {
            return Ok(());
        }
        let sees_invalid_pool = self.offers.pools.iter().any(|pool| pool.health.flaw.is_some());
        Err(if sees_invalid_pool && self.problem.rules.is_strict_about_pools {
            Failure::InvalidPools
        } else {
            Failure::NoFit
        })
    }

    /// Reports what upstream finds before it searches: requests for all devices that cannot be counted, and claims
    /// that ask for too many.
    fn check_counts(&mut self) -> Result<(), Failure> {
        let problem = self.problem;
        for requests in problem.requests.chunk_by(|a, b| a.claim == b.claim) {
            let mut total = 0usize;
            for request in requests {
                let mut fewest = usize::MAX;
                for alternative in &problem.alternatives[request.alternatives.clone()] {
                    fewest = fewest.min(self.wanted(alternative)?);
                }
                total = total.saturating_add(fewest);
            }
            if total > MAX_DEVICES_PER_CLAIM {
                let text = format!(
                    ": number of requested devices {total} exceeds the claim limit of {MAX_DEVICES_PER_CLAIM}"
                );
                return Err(Failure::of_claim(requests[0].claim, text));
            }
        }
        Ok(())
    }

    /// How many devices the alternative asks for on this node.
    pub(super) fn wanted(&mut self, alternative: &'a Alternative) -> Result<usize, Failure> {
        if let Some(count) = alternative.need.exact_count() {
            return Ok(count);
        }
        for pool in &self.offers.pools {
            let state = match &pool.health {
                health if health.wrong_count.is_some() => "being updated",
                health if health.flaw.is_some() && self.problem.rules.is_strict_about_pools => "invalid",
                _ => continue,
            };
            let (name, id) = (&alternative.name, pool.id);
            let text = format!(
                ", request {name}: asks for all devices, but resource pool {id} is currently {state}"
            );
            return Err(Failure::of_claim(alternative.claim, text));
        }
        let mut count = 0;
        for at in 0..self.offers.list.len() {
            count += usize::from(self.standing(alternative, at)? != Standing::PassedOver);
        }
        Ok(count)
    }

    pub(super) fn row(&self, row: usize) -> &[Standing] {
        &self.standings[row * self.offers.list.len()..][..self.offers.list.len()]
    }

    /// Tests the device if that has not been done. A faulty one gives its error each time.
    pub(super) fn standing(&mut self, alternative: &'a Alternative, at: usize) -> Result<Standing, Failure> {
        self.offers.budget.spend(1)?;
        let cell = alternative.row * self.offers.list.len() + at;
        if matches!(self.standings[cell], Standing::Untested | Standing::Faulty) {
            self.standings[cell] = Standing::Faulty;
            self.standings[cell] = self.test(alternative, at)?;
        }
        Ok(self.standings[cell])
    }

    fn test(&self, alternative: &'a Alternative, at: usize) -> Result<Standing, Failure> {
        let (offers, offer) = (&self.offers, self.offers.list[at]);
        let wants_all = alternative.wants_all();
        // No selector runs on a device that is out of the question, so none can fail on it.
        let is_out = offers.is_taken(alternative, offer) || offers.pools[offer.pool].health.flaw.is_some();
        let is_hidden =
            !offers.rules.has_binding_conditions && !offer.device.terms.binding_conditions.is_empty();
        if (is_out && !wants_all) || is_hidden || !offers.selects(alternative, offer)? {
            return Ok(Standing::PassedOver);
        }
        if wants_all
            && let Some(objection) = self.capacity_objection(&[], alternative, at)
            && !(offers.rules.all_needs_capacity && objection.is_due_to_others())
        {
            return Ok(Standing::PassedOver);
        }
        offers.budget.spend(offer.device.terms.weight())?;
        if offers.standing_objection(alternative, offer)?.is_none()
            && self.objection_beside(&[], alternative, at).is_none()
        {
            return Ok(Standing::Eligible);
        }
        Ok(if wants_all { Standing::Blocked } else { Standing::PassedOver })
    }

    /// Whether the device is eligible, and there is room for it beside those that have been chosen.
    pub(super) fn has_room(&mut self, alternative: &'a Alternative, at: usize) -> Result<bool, Failure> {
        if self.standing(alternative, at)? != Standing::Eligible {
            return Ok(false);
        }
        if self.picks.is_empty() {
            return Ok(true);
        }
        let weight = self.offers.list[at].device.terms.weight();
        self.offers.budget.spend(weight + self.picks.len() * (1 + weight) / 8)?;
        Ok(self.objection_beside(&self.picks, alternative, at).is_none())
    }

    pub(super) fn meets_constraints(&self, alternative: &'a Alternative, at: usize) -> Result<bool, Failure> {
        self.offers.budget.spend(alternative.constraints.len() * (2 + self.picks.len()))?;
        Ok(self.constraint_objection(alternative, at).is_none())
    }

    pub(super) fn pick(&mut self, alternative: &'a Alternative, at: usize) -> Result<(), Failure> {
        if self.picks.len() >= MAX_DEVICES_PER_POD {
            return Err(Failure::TooLong);
        }
        let offer = self.offers.list[at];
        let pays = self.must_pay(&self.picks, at);
        let (pool, is_share) = (self.offers.pool_id(offer), self.offers.is_shareable(offer));
        self.picks.push(Pick { alternative, pool, device: offer.device, is_share, offer: at, pays });
        Ok(())
    }

    /// Meets this request and all later ones. At a dead end it leaves the picks as it found them.
    fn meet(&mut self, index: usize) -> Result<Ending, Failure> {
        let problem = self.problem;
        let Some(request) = problem.requests.get(index) else { return Ok(Ending::Solved) };
        if !self.could_meet_the_rest(index)? {
            return Ok(Ending::DeadEnd);
        }
        for alternative in &problem.alternatives[request.alternatives.clone()] {
            let count = self.wanted(alternative)?;
            let held = self
                .picks
                .iter()
                .rev()
                .take_while(|pick| pick.alternative.claim == alternative.claim)
                .count();
            if count == 0 || count > MAX_DEVICES_PER_CLAIM - held {
                continue;
            }
            let ending = if alternative.wants_all() {
                self.take_all(alternative)?
            } else {
                // If twins could be met with this one's devices first, they could be met the other way round too.
                let first = if request.is_twin { self.picks[self.picks.len() - count].offer } else { 0 };
                self.take(alternative, first, count)?
            };
            if ending != Ending::DeadEnd {
                return Ok(ending);
            }
        }
        Ok(Ending::DeadEnd)
    }

    /// Takes `count` devices from position `first` on, in order, and goes on to the next request.
    fn take(&mut self, alternative: &'a Alternative, first: usize, count: usize) -> Result<Ending, Failure> {
        if count == 0 {
            return self.meet(alternative.request + 1);
        }
        if !self.could_take(alternative, first, count)? {
            return Ok(Ending::DeadEnd);
        }
        let mut failed_kinds: SmallVec<[usize; 8]> = SmallVec::new();
        for at in first..self.offers.list.len() {
            if !self.has_room(alternative, at)? || !self.meets_constraints(alternative, at)? {
                continue;
            }
            let kind = self.kind_if_unpicked(at);
            if kind.is_some_and(|kind| failed_kinds.contains(&kind)) {
                continue;
            }
            self.pick(alternative, at)?;
            match self.take(alternative, at + 1, count - 1)? {
                Ending::DeadEnd if self.pruning.is_none() => return Ok(Ending::NeedsPruning),
                Ending::DeadEnd => self.picks.pop(),
                other => return Ok(other),
            };
            failed_kinds.extend(kind);
        }
        Ok(Ending::DeadEnd)
    }

    fn take_all(&mut self, alternative: &'a Alternative) -> Result<Ending, Failure> {
        let before = self.picks.len();
        for at in 0..self.offers.list.len() {
            if self.standing(alternative, at)? == Standing::PassedOver {
                continue;
            }
            if !self.has_room(alternative, at)? {
                self.picks.truncate(before);
                return Ok(Ending::DeadEnd);
            }
            if !self.meets_constraints(alternative, at)? {
                let (name, offer) = (&alternative.name, self.offers.list[at]);
                let name = name.rsplit('/').next().unwrap_or_default();
                let device = format!("{}/{}", self.offers.pool_id(offer), offer.device.name);
                let text = format!(
                    ", request {name}: cannot add device {device} because a claim constraint would not be satisfied"
                );
                return Err(Failure::of_claim(alternative.claim, text));
            }
            self.pick(alternative, at)?;
        }
        let ending = self.meet(alternative.request + 1)?;
        if ending == Ending::DeadEnd {
            self.picks.truncate(before);
        }
        Ok(ending)
    }
}
