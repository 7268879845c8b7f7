//! Says why a node has no devices for a pod, with the numbers.

use std::mem::discriminant;

use super::objection::Objection;
use super::{Alternative, Failure, Search};
use crate::model::{Str, counted};

/// The devices that share a sort of objection. The first stands for them all.
struct Group<'a> {
    device: &'a Str,
    objection: Objection<'a>,
    size: usize,
}

/// What one alternative could have, taking devices in order.
struct Attempt<'a> {
    wanted: usize,
    selected: usize,
    taken: usize,
    refused: Vec<Group<'a>>,
}

impl Attempt<'_> {
    fn succeeds(&self) -> bool {
        self.wanted > 0 && self.taken >= self.wanted
    }
}

impl<'a> Search<'a> {
    /// One line for each alternative that cannot be met, and for each pool that could not be searched. Call it only
    /// for a node that has no solution. `claims` names the problem's claims.
    pub fn account(mut self, claims: &[String]) -> Result<Vec<String>, Failure> {
        let mut lines = Vec::new();
        // A request that fails even alone says more than one that fails only beside others.
        for request in 0..self.problem.requests.len() {
            self.picks.clear();
            lines.extend(self.account_of(request, claims, "")?);
        }
        self.picks.clear();
        for request in 0..self.problem.requests.len() {
            if lines.is_empty() {
                lines = self.account_of(request, claims, " beside the pod's other requests")?;
            }
        }
        for pool in &self.offers.pools {
            if let Some(flaw) = &pool.health.flaw {
                lines.push(format!("sees the invalid pool {}: {flaw}", pool.id));
            } else if let Some(count) = pool.health.wrong_count {
                let found = counted(count.found, "slice");
                lines.push(format!(
                    "sees the incomplete pool {}: it has {found} of {}",
                    pool.id, count.expected
                ));
            }
        }
        Ok(lines)
    }

    /// Empty if an alternative can be met, whose devices then stay picked.
    fn account_of(
        &mut self,
        request: usize,
        claims: &[String],
        setting: &str,
    ) -> Result<Vec<String>, Failure> {
        let (problem, before) = (self.problem, self.picks.len());
        let mut lines = Vec::new();
        for alternative in &problem.alternatives[problem.requests[request].alternatives.clone()] {
            let attempt = self.attempt(alternative)?;
            if attempt.succeeds() {
                return Ok(Vec::new());
            }
            self.picks.truncate(before);
            let subject = format!("request {} of {}", alternative.name, claims[alternative.claim]);
            lines.push(self.describe(alternative, &attempt, &subject, setting));
        }
        Ok(lines)
    }

    fn attempt(&mut self, alternative: &'a Alternative) -> Result<Attempt<'a>, Failure> {
        let mut attempt =
            Attempt { wanted: self.wanted(alternative)?, selected: 0, taken: 0, refused: Vec::new() };
        for at in 0..self.offers.list.len() {
            let offer = self.offers.list[at];
            // The search does not run selectors on every device, so an error here is not the pod's problem.
            if attempt.succeeds() || !matches!(self.offers.selects(alternative, offer), Ok(true)) {
                continue;
            }
            attempt.selected += 1;
            let objection = (self.offers.standing_objection(alternative, offer)?)
                .or_else(|| self.objection_beside(&self.picks, alternative, at))
                .or_else(|| self.constraint_objection(alternative, at));
            let Some(objection) = objection else {
                self.pick(alternative, at)?;
                attempt.taken += 1;
                continue;
            };
            let group = Group { device: &offer.device.name, objection, size: 1 };
            match attempt
                .refused
                .iter_mut()
                .find(|known| discriminant(&known.objection) == discriminant(&objection))
            {
                // Of the devices that lack room, the one with the most left is the one to show.
                Some(known) if objection.room() > known.objection.room() => {
                    *known = Group { size: known.size + 1, ..group }
                }
                Some(known) => known.size += 1,
                None => attempt.refused.push(group),
            }
        }
        Ok(attempt)
    }

    fn describe(
        &self,
        alternative: &Alternative,
        attempt: &Attempt<'_>,
        subject: &str,
        setting: &str,
    ) -> String {
        let (class, offered) = (&alternative.need.device_class_name, self.offers.list.len());
        if offered == 0 {
            return format!("has no devices for {subject}");
        }
        if attempt.selected == 0 {
            let devices = counted(offered, "device");
            return format!("has {devices}, and none passes the selectors of class {class} and {subject}");
        }
        let (taken, wanted) = (attempt.taken, counted(attempt.wanted.max(1), "device"));
        let mut causes = Vec::new();
        for Group { device, objection, size } in &attempt.refused {
            causes.push(match (objection, size) {
                (_, 1) => format!("{device} {objection}"),
                (Objection::InUse, _) => format!("{size} are in use"),
                _ => format!("{device} {objection} (and {} more like it)", size - 1),
            });
        }
        if causes.is_empty() {
            causes.push("no other passes its selectors".into());
        }
        format!("can give {taken} of the {wanted} for {subject}{setting}: {}", causes.join("; "))
    }
}
