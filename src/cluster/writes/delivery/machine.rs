//! Decides what a write does after each reply. It does no I/O and reads no clock.
//!
//! ```text
//!      an edit starts here       the other sorts start here
//!              │                             │
//!              ▼          wanted             ▼       failed (a binding)
//!          Preparing ───────────────────▶ Sending ─────────────────────▶ Checking
//!           │     ▲                        │ │ ▲                            │
//!           │     └─── failed (an edit, ───┘ │ └──────── not landed ────────┘
//!  cannot   │          or a status)          │
//!  be made  │                                │ refused, or out of tries
//!           └─────────▶ Abandoning ◀─────────┘
//!                           │
//!                           ▼
//!                         Failed
//! ```
//!
//! From any state, a reply that shows the write to have landed, or to have been overtaken, ends it.

use tokio::time::Instant;

use super::Doubt;
use crate::cluster::ApiError;
use crate::model::Str;

/// The sorts of write. They differ in what makes a repeat harmless, and in what a late landing would cost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sort {
    /// A pod can be bound only once, so a binding is sent without reading the pod first.
    Binding,
    /// An edit reads a volume or a claim, changes it, and writes it back with the resourceVersion that it read.
    Edit,
    /// Marking or deleting a victim. Both name the victim's UID, so a repeat cannot touch a new pod of that name.
    Eviction,
    /// A patch of a pending pod's status. It names the resourceVersion that the engine saw.
    Status,
}

/// Where a write stands. Each `doubt` is that of an earlier try which may still land.
#[derive(Clone, Debug, PartialEq)]
pub enum State {
    /// Reading the object, to work out what to send.
    Preparing { doubt: Option<Doubt> },
    /// Sending the write.
    Sending { doubt: Option<Doubt> },
    /// Reading the pod, to see whether a binding that failed with `error` landed all the same.
    Checking { doubt: Option<Doubt>, error: ApiError },
    /// Nothing more will be sent. Unless a read shows that the write has landed, it fails with `cause`.
    Abandoning { doubt: Option<Doubt>, cause: ApiError },
}

/// What to ask of the API server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Request {
    Send,
    Read,
}

/// What came of a [`Request`].
#[derive(Clone, Debug)]
pub enum Reply {
    Accepted,
    /// `doubt` is that of this try alone.
    SendFailed {
        error: ApiError,
        doubt: Option<Doubt>,
    },
    Read {
        finding: Finding,
        asked_at: Instant,
    },
    ReadFailed(ApiError),
}

/// What a read says about the write.
///
/// `version` is the object's resourceVersion. It is `None` for a write that names none, and for an object that does
/// not exist.
#[derive(Clone, Debug)]
pub enum Finding {
    /// The object is already as the write would leave it.
    Landed,
    /// The write has lost its purpose, because the pod has been deleted or someone else has bound it.
    Overtaken,
    /// The write has yet to be made.
    Wanted { version: Option<Str> },
    /// The object has changed so that the write must not be made.
    Impossible { version: Option<Str>, cause: ApiError },
}

/// How a write ended.
#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    Landed,
    /// The pod has been deleted, or someone else has bound it. The watch will tell the engine which.
    Overtaken,
    /// With no `doubt`, the write did not land and never will. A binding or an edit never fails with one.
    Failed {
        cause: ApiError,
        doubt: Option<Doubt>,
    },
}

/// What to do after a reply.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Make this state's request at once.
    Next(State),
    /// Count a retry, and make this state's request at once.
    Retry(State),
    /// Count a retry, back off for at least as long as the error asks, and then make this state's request.
    BackOff(State, ApiError),
    End(Fate),
}

impl Sort {
    pub fn first_state(self) -> State {
        match self {
            Self::Edit => State::Preparing { doubt: None },
            Self::Binding | Self::Eviction | Self::Status => State::Sending { doubt: None },
        }
    }

    /// Whether to try again after `error`, having retried so many times already.
    fn may_retry(self, error: &ApiError, retries: u32) -> bool {
        let is_conflict = error.code() == Some(409);
        match self {
            // A webhook that is down may stay down, and meanwhile the pod would hold its room. So its 500, which
            // leaves no doubt, sends the pod back to the queue.
            Self::Binding => retries < 7 && (error.leaves_doubt() || matches!(error.code(), Some(401 | 429))),
            // A conflict means only that someone else wrote the object first.
            Self::Edit => retries < 8 && (error.is_transient() || is_conflict),
            Self::Eviction => retries < 3 && error.is_transient(),
            // After any other failure the pod goes to the back of the line of statuses, so that others get a turn.
            Self::Status => retries < 3 && is_conflict,
        }
    }

    /// Whether the write must go on reading until no try of it can land.
    fn waits_out_doubt(self) -> bool {
        match self {
            // When these fail, the engine gives the pod's room, volumes and devices to others.
            Self::Binding | Self::Edit => true,
            // A victim keeps its room until the watch shows it gone, and a status takes nothing.
            Self::Eviction | Self::Status => false,
        }
    }
}

impl State {
    pub fn request(&self) -> Request {
        match self {
            Self::Sending { .. } => Request::Send,
            Self::Preparing { .. } | Self::Checking { .. } | Self::Abandoning { .. } => Request::Read,
        }
    }

    fn doubt_mut(&mut self) -> &mut Option<Doubt> {
        let (Self::Preparing { doubt }
        | Self::Sending { doubt }
        | Self::Checking { doubt, .. }
        | Self::Abandoning { doubt, .. }) = self;
        doubt
    }
}

/// The next step of a write that was in `state`, has been retried `retries` times, and has had this reply.
pub fn step(sort: Sort, retries: u32, mut state: State, reply: Reply) -> Step {
    // Only a read can end a doubt. Time alone cannot, because the write may have landed before its deadline.
    if let Reply::Read { finding, asked_at } = &reply
        && let Finding::Wanted { version } | Finding::Impossible { version, .. } = finding
    {
        state.doubt_mut().take_if(|doubt| !doubt.survives(version, *asked_at));
    }
    match (state, reply) {
        (_, Reply::Accepted | Reply::Read { finding: Finding::Landed, .. }) => Step::End(Fate::Landed),
        (_, Reply::Read { finding: Finding::Overtaken, .. }) => Step::End(Fate::Overtaken),

        // The doubt of this try replaces an earlier one, which would end sooner.
        (mut state, Reply::SendFailed { error, doubt }) => {
            after_failed_send(sort, retries, doubt.or(state.doubt_mut().take()), error)
        }

        (State::Preparing { doubt }, Reply::Read { finding: Finding::Wanted { .. }, .. }) => {
            Step::Next(State::Sending { doubt })
        }
        (State::Preparing { doubt }, Reply::Read { finding: Finding::Impossible { cause, .. }, .. }) => {
            give_up(sort, doubt, cause)
        }
        (State::Preparing { doubt }, Reply::ReadFailed(error)) => prepare_again(sort, retries, doubt, error),

        // The pod is unbound, or could not be read. Either way it is safe to send the same binding again.
        (State::Checking { doubt, error }, Reply::Read { .. } | Reply::ReadFailed(_)) => {
            Step::BackOff(State::Sending { doubt }, error)
        }

        (state @ State::Abandoning { doubt: Some(_), .. }, Reply::ReadFailed(error))
            if sort.waits_out_doubt() =>
        {
            Step::BackOff(state, error)
        }
        (State::Abandoning { doubt, cause }, Reply::Read { .. } | Reply::ReadFailed(_)) => {
            give_up(sort, doubt, cause)
        }

        // This state makes no read, so these replies cannot arrive.
        (state @ State::Sending { .. }, Reply::Read { .. } | Reply::ReadFailed(_)) => Step::Next(state),
    }
}

fn after_failed_send(sort: Sort, retries: u32, doubt: Option<Doubt>, error: ApiError) -> Step {
    let may_retry = sort.may_retry(&error, retries);
    match sort {
        Sort::Binding => {
            // A repeat of a binding that succeeded is a conflict too, so only the pod can tell what a 409 means. A
            // 404 may come from a proxy or an extender while the pod still exists.
            let must_read = doubt.is_some() || matches!(error.code(), Some(404 | 409));
            match (may_retry, must_read) {
                (true, true) => Step::Next(State::Checking { doubt, error }),
                (true, false) => Step::BackOff(State::Sending { doubt }, error),
                (false, true) => Step::Next(State::Abandoning { doubt, cause: error }),
                (false, false) => Step::End(Fate::Failed { cause: error, doubt }),
            }
        }
        Sort::Edit => prepare_again(sort, retries, doubt, error),
        Sort::Eviction if may_retry => Step::BackOff(State::Sending { doubt }, error),
        Sort::Status if may_retry => Step::Retry(State::Preparing { doubt }),
        Sort::Eviction | Sort::Status if error.code() == Some(404) => Step::End(Fate::Overtaken),
        // One last read may show that the pod has gone, or has been bound.
        Sort::Eviction | Sort::Status => Step::Next(State::Abandoning { doubt, cause: error }),
    }
}

fn prepare_again(sort: Sort, retries: u32, doubt: Option<Doubt>, error: ApiError) -> Step {
    if sort.may_retry(&error, retries) {
        Step::BackOff(State::Preparing { doubt }, error)
    } else {
        give_up(sort, doubt, error)
    }
}

/// Fails now, unless a doubt must first be waited out.
fn give_up(sort: Sort, doubt: Option<Doubt>, cause: ApiError) -> Step {
    if doubt.is_some() && sort.waits_out_doubt() {
        Step::BackOff(State::Abandoning { doubt, cause: cause.clone() }, cause)
    } else {
        Step::End(Fate::Failed { cause, doubt })
    }
}
