//! Why no node fits, in kube-scheduler's words.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Candidate;
use crate::config::PluginSet;
use crate::model::DeviceClaim;
use crate::plugins::Reason;

#[derive(Clone, Debug, Default)]
pub struct Diagnosis {
    pub message: String,
    /// The plugins whose events could help.
    pub rejected_by: PluginSet,
    pub preemption: Option<Candidate>,
    pub tried_preemption: bool,
    pub keeps_nomination: bool,
    pub deallocation: Option<Arc<DeviceClaim>>,
}

pub(super) fn unavailable(nodes: usize, body: &str) -> String {
    if body.is_empty() {
        format!("0/{nodes} nodes are available:")
    } else {
        format!("0/{nodes} nodes are available: {body}.")
    }
}

/// Upstream sorts the entries as text, so `10 …` comes before `2 …`.
pub(super) fn histogram<'a>(
    counts: impl IntoIterator<Item = (&'a Reason, usize)>,
    redacts_taints: bool,
) -> String {
    let mut by_text = BTreeMap::new();
    for (reason, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
        *by_text.entry(reason.text(redacts_taints)).or_insert(0) += count;
    }
    let mut entries: Vec<_> = by_text.into_iter().map(|(text, count)| format!("{count} {text}")).collect();
    entries.sort_unstable();
    entries.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Effect, Interned, Taint};

    #[test]
    fn entries_merge_by_text_and_sort_as_text() {
        let taint = |key| Reason::Taint(Interned::new(vec![Taint::new(key, Effect::NoSchedule)]), 0);
        let counts = [(&taint("a"), 2), (&Reason::TooManyPods, 10), (&taint("b"), 1), (&Reason::Ports, 0)];
        assert_eq!(
            unavailable(13, &histogram(counts, false)),
            "0/13 nodes are available: 1 node(s) had untolerated taint {b: }, 10 Too many pods, \
             2 node(s) had untolerated taint {a: }."
        );
        assert_eq!(histogram(counts, true), "10 Too many pods, 3 node(s) had untolerated taint(s)");
    }
}
