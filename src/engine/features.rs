//! Follows changes in what the cluster offers.

use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use crate::model::{Features, Kind, Pod, Visibility};
use crate::plugins;

const CAUSE: &str = "ForceActivate";

impl Engine {
    /// Takes the cluster's new features, and tries again the waiting pods for which they make a difference.
    pub fn set_features(&mut self, features: Features, now: Duration) {
        self.follow_gang_features(&features, now);
        let old = &self.state.features;
        // An interruption helps no pod and usually ends in a moment, so it is not worth telling parked pods of.
        let is_news = |kind: &Kind| {
            let visibility = features.visibility(*kind);
            !kind.is_required()
                && !kind.is_for_gangs()
                && visibility != old.visibility(*kind)
                && visibility != Visibility::Interrupted
        };
        let has_new_rules = features.release != old.release || features.gates != old.gates;
        if !has_new_rules && !Kind::ALL.iter().any(is_news) {
            self.state.features = features;
            return;
        }
        let mut waiting: Vec<(Arc<Pod>, Option<String>)> = Vec::new();
        for record in self.state.pods().values().filter(|record| record.slot.is_none()) {
            waiting.push((Arc::clone(&record.pod), self.problem_with(&record.pod)));
        }
        self.state.features = features;
        if has_new_rules {
            self.judge.rankings.clear();
            self.recount_resizing_pods(now);
        }
        for (pod, old_problem) in waiting {
            if !has_new_rules && self.problem_with(&pod) == old_problem {
                continue;
            }
            self.open_gate(&pod.key, CAUSE);
            self.queue.wake_pod(&pod.key, CAUSE, now);
        }
    }

    /// Releases differ on what a pod holds while it is being resized.
    fn recount_resizing_pods(&mut self, now: Duration) {
        let pods = self.state.pods().values().map(|record| &record.pod);
        let resizing: Vec<_> = pods.filter(|pod| pod.resize.is_some()).cloned().collect();
        for pod in resizing {
            self.upsert_pod(pod.counted_under(&self.state.features), now);
        }
    }

    /// Why no attempt can judge the pod.
    pub(super) fn problem_with(&self, pod: &Pod) -> Option<String> {
        let profile = &self.config().profiles[self.profile_of(pod).unwrap_or(0)];
        plugins::problem_with(&self.state, profile, pod)
    }
}
