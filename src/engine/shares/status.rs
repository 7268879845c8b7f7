//! Keeps the status of each Queue in line with what it uses.

use std::sync::Arc;
use std::time::Duration;

use super::catalogue::Catalogue;
use super::tree::ROOT;
use crate::engine::{Action, Engine};
use crate::model::QueueStatus;

/// A busy queue's use changes all the time, and its status is written at most this often.
const INTERVAL: Duration = Duration::from_secs(2);

impl Engine {
    pub(in crate::engine) fn report_queues(&mut self, now: Duration) {
        self.refresh_shares(now);
        let Some(shares) = self.shares.as_mut().filter(|shares| shares.next_status <= now) else { return };
        shares.next_status = now + INTERVAL;
        let answers_to_volcano = self.judge.config.profiles.iter().any(|profile| profile.name == "volcano");
        for id in shares.tree.subtree(ROOT) {
            let team = &mut shares.tree.teams[id];
            let Some(queue) = &team.object else { continue };
            let used = team.total.used.iter();
            let status = QueueStatus {
                state: if queue.status.state.is_empty() { "Open".into() } else { queue.status.state.clone() },
                allocated: used
                    .map(|(at, used)| (shares.catalogue.name(at).clone(), Catalogue::quantity(used)))
                    .collect(),
            };
            // Volcano's own scheduler may be running beside us, and then writes the queues in which we have no pods.
            let is_ours = answers_to_volcano || team.status.is_some() || !status.allocated.is_empty();
            if (is_ours || queue.status.state.is_empty())
                && *team.status.as_ref().unwrap_or(&queue.status) != status
            {
                self.actions
                    .push(Action::SetQueueStatus { queue: Arc::clone(queue), status: status.clone() });
                team.status = Some(status);
            }
        }
    }
}
