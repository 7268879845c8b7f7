//! Why a node was refused. Each plugin defines its own reasons, in kube-scheduler's words.

use std::borrow::Cow;

use smallvec::SmallVec;

use crate::model::{Str, Taint};

/// All the reasons that one filter has against one node. It is empty if the node passes.
pub type Reasons = SmallVec<[Reason; 2]>;

/// What a message says of taints that it does not name.
pub(in crate::plugins) const UNNAMED_TAINTS: &str = "node(s) had untolerated taint(s)";

/// Whether evicting pods from a node could remove a reason. Preemption looks only at nodes where it could remove all.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Eviction {
    /// kube-scheduler's `Unschedulable`.
    CanHelp,
    /// kube-scheduler's `UnschedulableAndUnresolvable`.
    CannotHelp,
}

/// One entry of a message such as `0/3 nodes are available: 3 Too many pods.`
///
/// A filter may refuse thousands of nodes for one pod, so a reason is cheap to make, and becomes text only later.
#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    /// Words that never vary. Most reasons are constants of this kind, beside the filter that gives them.
    Fixed(&'static str, Eviction),
    /// Words that were put together for this pod, or that an extender sent.
    Worded(Str, Eviction),
    /// The node's first taint that is not tolerated.
    Taint(Box<Taint>),
    /// Stands for taints of this key, when they have too many values to name.
    TaintKey(Str),
    /// The node has too little of a resource free. Eviction can help unless even an empty node would be too small.
    Insufficient { resource: Str, eviction: Eviction },
}

impl Reason {
    pub fn eviction(&self) -> Eviction {
        match self {
            Self::Fixed(_, eviction) | Self::Worded(_, eviction) | Self::Insufficient { eviction, .. } => {
                *eviction
            }
            Self::Taint(_) | Self::TaintKey(_) => Eviction::CannotHelp,
        }
    }

    pub fn text(&self) -> Cow<'static, str> {
        match self {
            Self::Fixed(text, _) => Cow::Borrowed(text),
            Self::Worded(text, _) => text.to_string().into(),
            Self::Taint(taint) => {
                format!("node(s) had untolerated taint {{{}: {}}}", taint.key, taint.value).into()
            }
            Self::TaintKey(key) => {
                format!("node(s) had untolerated taint {{{key}: (various values)}}").into()
            }
            Self::Insufficient { resource, .. } => format!("Insufficient {resource}").into(),
        }
    }

    /// The text for readers who may not know how nodes are tainted.
    pub(crate) fn redacted_text(&self) -> Cow<'static, str> {
        match self {
            Self::Taint(_) | Self::TaintKey(_) => Cow::Borrowed(UNNAMED_TAINTS),
            Self::Fixed(..) | Self::Worded(..) | Self::Insufficient { .. } => self.text(),
        }
    }

    /// This reason if the node `fails`, and otherwise none.
    #[inline]
    pub fn when(self, fails: bool) -> Reasons {
        if fails { self.into() } else { Reasons::new() }
    }
}

impl From<Reason> for Reasons {
    #[inline]
    fn from(reason: Reason) -> Self {
        smallvec::smallvec![reason]
    }
}
