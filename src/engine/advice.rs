//! What extenders are asked during an attempt, and what they answer.

use super::Candidate;
use crate::model::Str;

/// A question for the extenders about one pod.
#[derive(Clone, Debug)]
pub enum Question {
    /// Which of these nodes will do, and how good is each?
    Nodes(Vec<Str>),
    /// Which of these preemptions will do?
    Victims(Vec<Candidate>),
}

/// The extenders' answer to a [`Question`] of the same name.
#[derive(Clone, Debug)]
pub enum Answer {
    Nodes(NodeAdvice),
    Victims(Vec<VictimAdvice>),
}

/// All that the extenders have said during one attempt. The cluster changes while they think, so an attempt
/// may have to ask several times.
#[derive(Clone, Debug, Default)]
pub(super) struct Advice {
    pub nodes: NodeAdvice,
    /// `None` until they have been asked about victims.
    pub victims: Option<Vec<VictimAdvice>>,
}

/// The extenders' opinion of some nodes.
#[derive(Clone, Debug, Default)]
pub struct NodeAdvice {
    /// Every node that they were asked about. They may drop one without giving a reason.
    pub offered: Vec<Str>,
    pub passed: Vec<PassedNode>,
    pub refused: Vec<RefusedNode>,
}

/// A node that every extender will let the pod have.
#[derive(Clone, Debug)]
pub struct PassedNode {
    pub node: Str,
    /// What to add to the node's total score.
    pub bonus: i64,
}

/// A node that an extender has turned down, with its reason.
#[derive(Clone, Debug)]
pub struct RefusedNode {
    pub node: Str,
    pub reason: Str,
    /// No eviction from the node would change the extender's mind.
    pub is_unresolvable: bool,
}

/// A preemption that the extenders approve of.
#[derive(Clone, Debug)]
pub struct VictimAdvice {
    pub node: Str,
    pub uids: Vec<Str>,
    pub violations: usize,
}

impl Advice {
    pub fn add(&mut self, answer: Answer) {
        match answer {
            Answer::Nodes(more) => {
                self.nodes.offered.extend(more.offered);
                self.nodes.passed.extend(more.passed);
                self.nodes.refused.extend(more.refused);
            }
            Answer::Victims(approved) => self.victims = Some(approved),
        }
    }
}
