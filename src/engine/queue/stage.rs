//! The stages that a pod goes through between its arrival and its binding.

/// The four queues that kube-scheduler's metrics know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum QueueName {
    Active,
    Backoff,
    Unschedulable,
    Gated,
}

/// Where one of our pods stands. It is in exactly one stage until the watch shows it bound or gone.
///
/// ```text
/// Gated ─▶ Active ─▶ Trying ─▶ Preparing ─▶ Binding ─▶ Bound
///            ▲         ├─◀▶ Searching, Consulting
///            │         ├──▶ Evicting ─┐
///            │         ├──▶ Parked ◀──┘
///            │         ▼      │
///            ├──── Backoff    ▼
///            └───────────── Woken
/// ```
///
/// The members of a gang also have `Gathering` and `Following` beside `Parked`, and `Cleared` before `Binding`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::engine) enum Stage {
    /// A scheduling gate or a missing claim forbids any attempt.
    Gated,
    /// It is ready to be tried.
    Active,
    /// The engine is deciding about it at this moment.
    Trying,
    /// Its search for devices is long, and has paused so that other pods get a turn.
    Searching,
    /// The extenders are being asked about it.
    Consulting,
    /// Its victims are being deleted.
    Evicting,
    /// It fitted nowhere, and waits for a change that could help. The number names its group of similar pods.
    Parked(u64),
    /// Its gang lacks its PodGroup or some members, or is malformed. Only a change to the gang can help.
    Gathering,
    /// Its gang is waiting, and other members stand for it in the queue.
    Following,
    /// Its team's queue is at a limit, or is closed or missing. No change to a node can help.
    Limited,
    /// A change that could help has come, but its backoff has not ended. It may be tried early all the same.
    Woken,
    /// Its attempt met an error, so it waits for the whole of its backoff.
    Backoff,
    /// It counts on a node while its claims are written and its volumes provisioned.
    Preparing,
    /// It counts on a node, its whole gang is ready, and it waits in line for room to send its Binding.
    Cleared,
    /// It counts on a node while its Binding is sent.
    Binding,
    /// The API server shows it as bound or gone, and the watch has yet to.
    Bound,
}

impl Stage {
    /// The queue under which metrics count the pod, or `None` if it is in flight.
    pub(super) fn queue(self) -> Option<QueueName> {
        match self {
            Self::Active | Self::Searching => Some(QueueName::Active),
            Self::Woken | Self::Backoff => Some(QueueName::Backoff),
            Self::Parked(_) | Self::Following => Some(QueueName::Unschedulable),
            Self::Gated | Self::Gathering | Self::Limited => Some(QueueName::Gated),
            Self::Consulting | Self::Evicting => Some(QueueName::Gated),
            Self::Trying | Self::Preparing | Self::Cleared | Self::Binding | Self::Bound => None,
        }
    }

    /// Whether a plan may give the pod a node: it is not gated, and nothing is under way for it.
    pub(in crate::engine) fn can_be_placed(self) -> bool {
        match self {
            Self::Active | Self::Trying | Self::Searching => true,
            Self::Parked(_) | Self::Woken | Self::Backoff => true,
            Self::Gathering | Self::Following | Self::Limited => true,
            Self::Gated | Self::Consulting | Self::Evicting => false,
            Self::Preparing | Self::Cleared | Self::Binding | Self::Bound => false,
        }
    }
}
