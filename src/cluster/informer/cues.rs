//! Lets the first member of a gang prompt the watches that gangs need.
//!
//! Finished pods are not watched at all until then, so a cluster without gangs pays nothing for them. And a CRD that
//! was missing is looked for again at once. It may have been installed since the last look, and until that is known
//! the member must not be scheduled alone.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::Notify;

use super::Informer;
use crate::cluster::Input;
use crate::model::{Change, GangForm, Kind, Object, Visibility};

/// What the task that follows pods shares with the tasks that follow the kinds of gangs.
pub struct Cues {
    /// The forms that some profile may honour.
    forms: Vec<GangForm>,
    /// Some profile has queues.
    has_queues: bool,
    /// Indexed by [`Kind`].
    by_kind: [Cue; Kind::ALL.len()],
}

#[derive(Default)]
struct Cue {
    /// The kind's task is waiting. Whoever clears this must notify it.
    is_awaited: AtomicBool,
    given: Notify,
}

impl Cues {
    pub fn new(forms: Vec<GangForm>) -> Self {
        let cues = Self { forms, has_queues: true, by_kind: std::array::from_fn(|_| Cue::default()) };
        cues.of(Kind::FinishedPod).is_awaited.store(true, SeqCst);
        cues
    }

    pub(crate) fn with_queues(self, has_queues: bool) -> Self {
        Self { has_queues, ..self }
    }

    fn of(&self, kind: Kind) -> &Cue {
        &self.by_kind[kind as usize]
    }

    /// False for a kind that only gangs of a form that is switched off would need, and for queues that are off.
    pub(super) fn needs(&self, kind: Kind) -> bool {
        if kind == Kind::Queue {
            return self.has_queues;
        }
        let form = if kind == Kind::PriorityClass { Some(GangForm::Volcano) } else { GangForm::of(kind) };
        form.is_none_or(|form| self.forms.contains(&form))
    }

    pub(super) async fn await_first_member(&self) {
        self.of(Kind::FinishedPod).given.notified().await;
    }

    /// Waits for `longest`, or until a pending pod names the kind. In that case it returns true, and the engine has
    /// been told that the kind is interrupted.
    pub(super) async fn await_member(&self, kind: Kind, longest: Duration) -> bool {
        let cue = self.of(kind);
        cue.is_awaited.store(true, SeqCst);
        if tokio::time::timeout(longest, cue.given.notified()).await.is_ok() {
            return true;
        }
        let is_on_its_way = !cue.is_awaited.swap(false, SeqCst);
        if is_on_its_way {
            cue.given.notified().await;
        }
        is_on_its_way
    }
}

impl Informer {
    /// Call it before the changes are sent to the engine.
    pub(super) async fn give_cues(&self, changes: &[Change]) {
        for change in changes {
            let Change::Upsert(Object::Pod(pod)) = change else { continue };
            let Some(id) = pod.gang_id().filter(|id| self.cues.forms.contains(&id.form)) else { continue };
            let of_group = id.form.kind().filter(|_| pod.node_name.is_none());
            for kind in of_group.into_iter().chain([Kind::FinishedPod]) {
                let cue = self.cues.of(kind);
                if cue.is_awaited.swap(false, SeqCst) {
                    // The engine stops only when the process does.
                    let _ = self.inputs.send(Input::Visibility(kind, Visibility::Interrupted)).await;
                    cue.given.notify_one();
                }
            }
        }
    }
}
