//! Why no node fits, in kube-scheduler's words.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::Candidate;
use crate::model::{DeviceClaim, clipped, counted};
use crate::plugins::{PluginSet, Reason};

/// The most that a list of reasons, or any other cause of a failure, may take in a message. Every
/// Pending pod carries its message in memory and in etcd, so it must not grow with the cluster.
pub(super) const MAX_CAUSE_BYTES: usize = 4096;
/// The most that one reason may take in a list that has to be shortened.
const MAX_REASON_BYTES: usize = 512;

/// Why a pod fits on no node, and what the PostFilter plugins propose to do about it.
#[derive(Clone, Debug, Default)]
pub struct Diagnosis {
    pub message: String,
    /// How many bytes at the end of the message come from the PostFilter plugins.
    pub(super) post_filter_bytes: usize,
    /// The plugins whose events could help.
    pub rejected_by: PluginSet,
    pub preemption: Option<Candidate>,
    pub tried_preemption: bool,
    pub keeps_nomination: bool,
    /// The search for devices ran out of slices, so some node that it did not reach may have room.
    pub is_cut_short: bool,
    pub deallocation: Option<Arc<DeviceClaim>>,
}

impl Diagnosis {
    /// The part of the message that says why the filters refused the pod, without the remarks on preemption.
    pub(crate) fn filter_message(&self) -> &str {
        &self.message[..self.message.len() - self.post_filter_bytes]
    }
}

pub(super) fn unavailable(nodes: usize, body: &str) -> String {
    if body.is_empty() {
        format!("0/{nodes} nodes are available:")
    } else {
        format!("0/{nodes} nodes are available: {}.", clipped(body.into(), MAX_CAUSE_BYTES))
    }
}

/// Lists each reason with its number of nodes. Upstream sorts the entries as text, so `10 …` comes before `2 …`.
pub(super) fn histogram<'a>(
    counts: impl IntoIterator<Item = (&'a Reason, usize)>,
    redacts_taints: bool,
) -> String {
    let mut by_text = BTreeMap::new();
    for (reason, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
        let text = if redacts_taints { reason.redacted_text() } else { reason.text() };
        *by_text.entry(text).or_insert(0) += count;
    }
    let mut entries: Vec<_> = by_text.iter().map(|(text, count)| format!("{count} {text}")).collect();
    entries.sort_unstable();
    let whole = entries.join(", ");
    if whole.len() <= MAX_CAUSE_BYTES { whole } else { commonest(by_text) }
}

/// Lists as many of the commonest reasons as fit, and counts the others.
fn commonest(by_text: BTreeMap<Cow<'static, str>, usize>) -> String {
    const ROOM_FOR_THE_COUNT: usize = 64;
    let mut reasons: Vec<_> = by_text.into_iter().collect();
    reasons.sort_by_key(|(_, count)| Reverse(*count));
    let mut entries = Vec::new();
    let mut bytes = ROOM_FOR_THE_COUNT;
    for (text, count) in &reasons {
        let entry = clipped(format!("{count} {text}"), MAX_REASON_BYTES);
        bytes += entry.len() + ", ".len();
        if bytes > MAX_CAUSE_BYTES {
            break;
        }
        entries.push(entry);
    }
    entries.sort_unstable();
    let left_out = reasons.len() - entries.len();
    if left_out > 0 {
        entries.push(format!("and {}", counted(left_out, "other reason")));
    }
    entries.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Effect, Key, Taint};
    use crate::plugins::default_preemption::would_violate;
    use crate::plugins::node_ports;
    use crate::plugins::node_resources::TOO_MANY_PODS;

    #[test]
    fn entries_merge_by_text_and_sort_as_text() {
        let taint = |key| Reason::Taint(Box::new(Taint::new(key, Effect::NoSchedule)));
        let counts = [(&taint("a"), 2), (&TOO_MANY_PODS, 10), (&taint("b"), 1), (&node_ports::TAKEN, 0)];
        assert_eq!(
            unavailable(13, &histogram(counts, false)),
            "0/13 nodes are available: 1 node(s) had untolerated taint {b: }, 10 Too many pods, \
             2 node(s) had untolerated taint {a: }."
        );
        assert_eq!(histogram(counts, true), "10 Too many pods, 3 node(s) had untolerated taint(s)");
    }

    #[test]
    fn a_long_list_keeps_its_commonest_reasons_and_counts_the_rest() {
        let budgets: Vec<_> =
            (0..1000).map(|n| would_violate(&Key::new("default", format!("b{n}")))).collect();
        let counts = budgets.iter().map(|reason| (reason, 1)).chain([(&TOO_MANY_PODS, 2)]);
        let list = histogram(counts, false);
        let left_out = 1000 - list.matches("PodDisruptionBudget").count();
        assert!(list.len() <= MAX_CAUSE_BYTES);
        assert!(list.ends_with(&format!(", 2 Too many pods, and {left_out} other reasons")), "{list}");
    }

    #[test]
    fn one_huge_reason_does_not_crowd_out_the_others() {
        let huge = would_violate(&Key::new("default", "x".repeat(100_000)));
        let list = histogram([(&huge, 1), (&TOO_MANY_PODS, 1)], false);
        assert!(list.starts_with("1 Too many pods, 1 node(s) would") && list.ends_with("x ..."), "{list}");
        assert!(unavailable(1, &"x".repeat(100_000)).len() < MAX_CAUSE_BYTES + 64);
    }
}
