//! Tells when a branch of the search cannot lead to the first solution. Without it, eight requests for one GPU each
//! would try every order of seven GPUs.
//!
//! Nothing here changes a result, only how soon it is found.

use super::search::Standing;
use super::{Alternative, Failure, Search};
use crate::model::Map;

/// What the second pass knows, having tested every device.
pub(super) struct Pruning {
    /// For each offer, a number that it shares with the offers that no request could tell from it.
    kinds: Vec<usize>,
    /// For each request, whether reaching it could raise an error, which must not be pruned away.
    may_raise: Vec<bool>,
}

/// How many devices a request needs at least, and the offers that could serve.
struct Want {
    count: usize,
    candidates: Vec<usize>,
}

impl Pruning {
    pub fn new(search: &mut Search<'_>) -> Result<Self, Failure> {
        let problem = search.problem;
        let mut faulty_rows: Vec<Option<bool>> = vec![None; problem.rows];
        let mut may_raise = vec![false; problem.requests.len()];
        for alternative in &problem.alternatives {
            if faulty_rows[alternative.row].is_none() {
                for at in 0..search.offers.list.len() {
                    if let Err(stop @ (Failure::TooLong | Failure::Paused)) = search.standing(alternative, at)
                    {
                        return Err(stop);
                    }
                }
                faulty_rows[alternative.row] = Some(search.row(alternative.row).contains(&Standing::Faulty));
            }
            may_raise[alternative.request] |= faulty_rows[alternative.row] == Some(true)
                || (alternative.wants_all() && !alternative.constraints.is_empty());
        }
        Ok(Self { kinds: kinds(search)?, may_raise })
    }
}

fn kinds(search: &Search<'_>) -> Result<Vec<usize>, Failure> {
    let (problem, offers) = (search.problem, &search.offers);
    let mut numbers = Map::default();
    let mut kinds = Vec::new();
    for (at, offer) in offers.list.iter().enumerate() {
        offers.budget.spend(8 + problem.rows + 2 * problem.constraints.len())?;
        let standings: Vec<_> = (0..problem.rows).map(|row| search.row(row)[at]).collect();
        let values: Vec<_> =
            problem.constraints.iter().map(|constraint| constraint.value_of(offer.device)).collect();
        let terms = &offer.device.terms;
        let counters = (!terms.draws.is_empty()).then_some(offer.pool);
        let next = numbers.len();
        kinds
            .push(*numbers.entry((standings, values, terms, counters, offers.usage(*offer))).or_insert(next));
    }
    Ok(kinds)
}

impl<'a> Search<'a> {
    /// If one device of a kind leads to a dead end, so does any other, provided that neither has been chosen.
    pub(super) fn kind_if_unpicked(&self, at: usize) -> Option<usize> {
        let pruning = self.pruning.as_ref()?;
        let is_picked = self.picks.iter().any(|pick| pick.offer == at);
        (!is_picked && !self.problem.is_order_dependent).then(|| pruning.kinds[at])
    }

    /// Whether the device could still be taken after any further picks.
    fn is_candidate(&mut self, alternative: &'a Alternative, at: usize) -> Result<bool, Failure> {
        Ok(self.has_room(alternative, at)?
            && (self.problem.is_order_dependent || self.meets_constraints(alternative, at)?))
    }

    /// False if fewer than `count` candidates are left from position `first` on.
    pub(super) fn could_take(
        &mut self,
        alternative: &'a Alternative,
        first: usize,
        count: usize,
    ) -> Result<bool, Failure> {
        if count == 1 || self.pruning.as_ref().is_none_or(|pruning| pruning.may_raise[alternative.request]) {
            return Ok(true);
        }
        let mut found = 0;
        for at in first..self.offers.list.len() {
            found += usize::from(self.is_candidate(alternative, at)?);
            if found == count {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// False if the requests from `index` on could not each have devices of their own, even if taking one device
    /// never ruled out another.
    pub(super) fn could_meet_the_rest(&mut self, index: usize) -> Result<bool, Failure> {
        let Some(pruning) = &self.pruning else { return Ok(true) };
        let safe = pruning.may_raise[index..].iter().take_while(|may_raise| !**may_raise).count();
        let mut wants: Vec<Want> = Vec::new();
        let requests = &self.problem.requests[index..index + safe];
        let mut first = index;
        for twins in requests.chunk_by(|_, next| next.is_twin) {
            let (mut want, is_exclusive) = self.want_of(first)?;
            if want.candidates.len() < want.count {
                return Ok(false);
            }
            want.count = want.count.saturating_mul(twins.len());
            if is_exclusive {
                wants.push(want);
            } else if twins.len() > 1 {
                let alternative = &self.problem.alternatives[twins[0].alternatives.start];
                if self.seats(alternative, &want.candidates, twins.len())? < want.count {
                    return Ok(false);
                }
            }
            first += twins.len();
        }
        self.can_match(&wants)
    }

    /// How many devices or shares the candidates could give to so many requests that are all like this one.
    fn seats(
        &mut self,
        alternative: &'a Alternative,
        candidates: &[usize],
        requests: usize,
    ) -> Result<usize, Failure> {
        let (before, mut seats) = (self.picks.len(), 0);
        for at in candidates {
            while self.picks.len() - before < requests && self.has_room(alternative, *at)? {
                self.pick(alternative, *at)?;
                seats += 1;
            }
            self.picks.truncate(before);
        }
        Ok(seats)
    }

    /// Also says whether every device that the request takes is then closed to the others.
    fn want_of(&mut self, request: usize) -> Result<(Want, bool), Failure> {
        let problem = self.problem;
        let alternatives = &problem.alternatives[problem.requests[request].alternatives.clone()];
        let mut want = Want { count: usize::MAX, candidates: Vec::new() };
        for alternative in alternatives {
            want.count = want.count.min(self.wanted(alternative)?.max(1));
        }
        for at in 0..self.offers.list.len() {
            for alternative in alternatives {
                if self.is_candidate(alternative, at)? {
                    want.candidates.push(at);
                    break;
                }
            }
        }
        let is_exclusive = !alternatives.iter().any(|alternative| alternative.need.admin_access)
            && !want.candidates.iter().any(|at| self.offers.is_shareable(self.offers.list[*at]));
        Ok((want, is_exclusive))
    }

    /// Bipartite matching, by augmenting paths.
    fn can_match(&self, wants: &[Want]) -> Result<bool, Failure> {
        let mut holders = vec![None; self.offers.list.len()];
        for (want, Want { count, .. }) in wants.iter().enumerate() {
            for _ in 0..*count {
                if !self.augment(wants, want, &mut holders, &mut vec![false; wants.len()])? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Finds one more device for a want, if need be by moving other wants to other devices.
    fn augment(
        &self,
        wants: &[Want],
        want: usize,
        holders: &mut [Option<usize>],
        asked: &mut [bool],
    ) -> Result<bool, Failure> {
        asked[want] = true;
        let candidates = &wants[want].candidates;
        self.offers.budget.spend(2 + (candidates.len() + wants.len()) / 8)?;
        if let Some(free) = candidates.iter().find(|at| holders[**at].is_none()) {
            holders[*free] = Some(want);
            return Ok(true);
        }
        for at in candidates {
            if let Some(holder) = holders[*at]
                && !asked[holder]
                && self.augment(wants, holder, holders, asked)?
            {
                holders[*at] = Some(want);
                return Ok(true);
            }
        }
        Ok(false)
    }
}
