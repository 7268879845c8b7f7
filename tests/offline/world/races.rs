//! Faults aimed at the writes of device claims. Left to chance, each of these races comes once in dozens of seeds.

use std::time::Duration;

use kube_berth::model::{Kind, Object, Pod, items};

use super::server::Request;
use super::{Call, World};

/// Less than the scheduler waits for a reply, and more than a pod's longest backoff.
const DELAY: Duration = Duration::from_secs(25);

impl World {
    /// How many more pods the claim would be reserved for if this write landed now. `None` if it cannot land, or is
    /// some other request.
    fn change_in_users(&self, request: &Request) -> Option<isize> {
        let claim = self.server.get(request.kind, &request.key)?;
        let is_current = claim["metadata"]["resourceVersion"] == request.body["metadata"]["resourceVersion"];
        if request.kind != Kind::ResourceClaim || request.part != "status" || !is_current {
            return None;
        }
        let [before, after] =
            [claim, &request.body].map(|claim| items(&claim["status"]["reservedFor"]).count());
        Some(after as isize - before as isize)
    }

    /// Gives the call a fault, or else hands it back.
    pub(super) fn aim_at_claims(&mut self, mut call: Call) -> Option<Call> {
        let request = &call.request;
        let pod = self.server.truth.objects.get(&(request.kind, request.key.clone()));
        let binds_devices = request.binds().is_some()
            && matches!(pod, Some(Object::Pod(pod)) if !pod.device_claims.is_empty());
        let is_in_doubt = self.calls.iter().any(|earlier| {
            earlier.caller.is_none()
                && earlier.request.key == request.key
                && self.change_in_users(&earlier.request) == Some(1)
        });
        let is_fresh = call.caller.is_some() && call.due + super::REQUEST_LIMIT <= call.expiry + DELAY / 2;
        match self.change_in_users(request) {
            _ if !is_fresh => return Some(call),
            Some(1) if is_in_doubt => {
                self.tally.refusals_in_doubt += 1;
                drop(call.caller?.send(Err(403)));
            }
            Some(1) if self.random.chance(40) => {
                call.caller = None;
                self.calls.push(Call { due: self.now + DELAY, ..call });
            }
            Some(-1) => self.calls.push(Call { due: self.now + DELAY, ..call }),
            // A binding that fails is what makes the scheduler release the pod's claims.
            _ if binds_devices && self.random.chance(75) => drop(call.caller?.send(Err(403))),
            _ => return Some(call),
        }
        None
    }

    /// Notes whether the pod, which has just been given a node, still has a release on its way.
    pub(super) fn note_retry(&mut self, pod: &Pod) {
        let releases = |request: &Request| {
            let Some(claim) = self.server.get(request.kind, &request.key) else { return false };
            self.change_in_users(request) == Some(-1)
                && items(&claim["status"]["reservedFor"]).any(|user| user["uid"] == *pod.uid)
        };
        let is_racing = self.calls.iter().any(|call| releases(&call.request));
        self.tally.retries_during_release += usize::from(is_racing);
    }
}
