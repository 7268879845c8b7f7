//! The state machine as a table, and its promise against random replies.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::time::Instant;

use super::Doubt;
use super::machine::Sort::{Binding, Edit, Eviction, Status};
use super::machine::Step::{BackOff, End, Next, Retry};
use super::machine::{Fate, Finding, Reply, Request, State, Step, step};
use crate::cluster::ApiError;
use crate::model::Str;

/// Stands for the resourceVersion that a binding, or an object that has gone, does not have.
const NONE: Option<Str> = None;
const V1: Option<Str> = Some(Str::new_static("1"));
const V2: Option<Str> = Some(Str::new_static("2"));

fn second(n: u64) -> Instant {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    *START + Duration::from_secs(n)
}

fn status(code: u16) -> ApiError {
    ApiError::Status { code, message: "refused".into(), retry_after: Duration::ZERO }
}

fn webhook_down() -> ApiError {
    ApiError::Status { code: 500, message: "failed calling webhook".into(), retry_after: Duration::ZERO }
}

fn lost() -> ApiError {
    ApiError::Transport("lost".into())
}

fn recalled() -> ApiError {
    ApiError::refusal("recalled")
}

/// The doubt of a write that was lost at second `at`. It lasts for 65 seconds.
fn doubt(version: Option<Str>, at: u64) -> Option<Doubt> {
    Doubt::after(&lost(), version, second(at))
}

fn preparing(doubt: Option<Doubt>) -> State {
    State::Preparing { doubt }
}

fn sending(doubt: Option<Doubt>) -> State {
    State::Sending { doubt }
}

fn checking(doubt: Option<Doubt>, error: ApiError) -> State {
    State::Checking { doubt, error }
}

fn abandoning(doubt: Option<Doubt>, cause: ApiError) -> State {
    State::Abandoning { doubt, cause }
}

/// A send that named `version` has failed at second `at`.
fn failed_on(version: Option<Str>, error: ApiError, at: u64) -> Reply {
    Reply::SendFailed { doubt: Doubt::after(&error, version, second(at)), error }
}

fn send_failed(error: ApiError, at: u64) -> Reply {
    failed_on(NONE, error, at)
}

fn found(finding: Finding, at: u64) -> Reply {
    Reply::Read { finding, asked_at: second(at) }
}

fn wanted(version: Option<Str>, at: u64) -> Reply {
    found(Finding::Wanted { version }, at)
}

fn impossible(version: Option<Str>, cause: ApiError, at: u64) -> Reply {
    found(Finding::Impossible { version, cause }, at)
}

fn failed(cause: ApiError) -> Step {
    failed_in_doubt(cause, None)
}

fn failed_in_doubt(cause: ApiError, doubt: Option<Doubt>) -> Step {
    End(Fate::Failed { cause, doubt })
}

#[test]
fn each_step_of_a_binding() {
    let fresh = || Binding.first_state();
    let old = || doubt(NONE, 0);
    #[rustfmt::skip]
    let table = [
        // The case, the retries so far, the state, the reply, and the step.
        ("accepted", 0, fresh(), Reply::Accepted, End(Fate::Landed)),
        ("forbidden", 0, fresh(), send_failed(status(403), 0), failed(status(403))),
        ("recalled", 0, fresh(), send_failed(recalled(), 0), failed(recalled())),
        ("a webhook is down", 0, fresh(), send_failed(webhook_down(), 0), failed(webhook_down())),
        ("throttled", 6, fresh(), send_failed(status(429), 0), BackOff(fresh(), status(429))),
        ("throttled too often", 7, fresh(), send_failed(status(429), 0), failed(status(429))),
        ("stale credentials", 0, fresh(), send_failed(status(401), 0), BackOff(fresh(), status(401))),
        ("a conflict", 0, fresh(), send_failed(status(409), 0), Next(abandoning(None, status(409)))),
        ("not found", 0, fresh(), send_failed(status(404), 0), Next(abandoning(None, status(404)))),
        ("lost", 0, fresh(), send_failed(lost(), 0), Next(checking(old(), lost()))),
        ("a server error", 0, fresh(), send_failed(status(503), 0), Next(checking(old(), status(503)))),
        ("lost again", 1, sending(old()), send_failed(lost(), 9), Next(checking(doubt(NONE, 9), lost()))),
        ("lost too often", 7, fresh(), send_failed(lost(), 0), Next(abandoning(old(), lost()))),
        ("throttled in doubt", 1, sending(old()), send_failed(status(429), 9), Next(checking(old(), status(429)))),
        ("recalled in doubt", 1, sending(old()), send_failed(recalled(), 9), Next(abandoning(old(), recalled()))),
        ("it had landed", 0, checking(old(), lost()), found(Finding::Landed, 1), End(Fate::Landed)),
        ("the pod has gone", 0, checking(old(), lost()), found(Finding::Overtaken, 1), End(Fate::Overtaken)),
        ("still unbound", 0, checking(old(), lost()), wanted(NONE, 1), BackOff(sending(old()), lost())),
        ("unreadable", 0, checking(old(), lost()), Reply::ReadFailed(status(403)), BackOff(sending(old()), lost())),
        ("it lands late", 9, abandoning(old(), lost()), found(Finding::Landed, 60), End(Fate::Landed)),
        ("it may yet land", 9, abandoning(old(), lost()), wanted(NONE, 64), BackOff(abandoning(old(), lost()), lost())),
        ("it never landed", 9, abandoning(old(), lost()), wanted(NONE, 65), failed(lost())),
        ("nobody can tell", 99, abandoning(old(), lost()), Reply::ReadFailed(status(503)), BackOff(abandoning(old(), lost()), status(503))),
        ("a conflict, yet unbound", 0, abandoning(None, status(409)), wanted(NONE, 0), failed(status(409))),
        ("a conflict, and unreadable", 0, abandoning(None, status(409)), Reply::ReadFailed(lost()), failed(status(409))),
    ];
    for (case, retries, state, reply, expected) in table {
        assert_eq!(step(Binding, retries, state, reply), expected, "{case}");
    }
}

#[test]
fn each_step_of_an_edit() {
    let fresh = || Edit.first_state();
    let old = || doubt(V1, 0);
    let taken = || ApiError::refusal("taken");
    #[rustfmt::skip]
    let table = [
        // The case, the retries so far, the state, the reply, and the step.
        ("nothing to do", 0, fresh(), found(Finding::Landed, 0), End(Fate::Landed)),
        ("wanted", 0, fresh(), wanted(V1, 0), Next(sending(None))),
        ("taken by another", 0, fresh(), impossible(V1, taken(), 0), failed(taken())),
        ("unreadable for now", 0, fresh(), Reply::ReadFailed(lost()), BackOff(fresh(), lost())),
        ("unreadable too often", 8, fresh(), Reply::ReadFailed(lost()), failed(lost())),
        ("reading is forbidden", 0, fresh(), Reply::ReadFailed(status(403)), failed(status(403))),
        ("accepted", 0, sending(None), Reply::Accepted, End(Fate::Landed)),
        ("forbidden", 0, sending(None), failed_on(V1, status(403), 0), failed(status(403))),
        ("a conflict", 7, sending(None), failed_on(V1, status(409), 0), BackOff(fresh(), status(409))),
        ("too many conflicts", 8, sending(None), failed_on(V1, status(409), 0), failed(status(409))),
        ("a webhook is down", 0, sending(None), failed_on(V1, webhook_down(), 0), BackOff(fresh(), webhook_down())),
        ("lost", 0, sending(None), failed_on(V1, lost(), 0), BackOff(preparing(old()), lost())),
        ("lost too often", 8, sending(None), failed_on(V1, lost(), 0), BackOff(abandoning(old(), lost()), lost())),
        ("sent again in doubt", 1, preparing(old()), wanted(V1, 1), Next(sending(old()))),
        ("a new version ends the doubt", 1, preparing(old()), wanted(V2, 1), Next(sending(None))),
        ("taken while in doubt", 1, preparing(old()), impossible(V2, taken(), 1), failed(taken())),
        ("deleted while in doubt", 1, preparing(old()), impossible(NONE, status(404), 1), failed(status(404))),
        ("unreadable in doubt", 1, preparing(old()), Reply::ReadFailed(status(403)), BackOff(abandoning(old(), status(403)), status(403))),
        ("forbidden in doubt", 1, sending(old()), failed_on(V1, status(403), 1), BackOff(abandoning(old(), status(403)), status(403))),
        ("it lands late", 9, abandoning(old(), lost()), found(Finding::Landed, 60), End(Fate::Landed)),
        ("it may yet land", 9, abandoning(old(), lost()), wanted(V1, 64), BackOff(abandoning(old(), lost()), lost())),
        ("it never landed", 9, abandoning(old(), lost()), wanted(V1, 65), failed(lost())),
        ("it cannot land on a new version", 9, abandoning(old(), lost()), wanted(V2, 1), failed(lost())),
        ("the first cause is kept", 9, abandoning(old(), lost()), impossible(NONE, status(404), 1), failed(lost())),
    ];
    for (case, retries, state, reply, expected) in table {
        assert_eq!(step(Edit, retries, state, reply), expected, "{case}");
    }
}

#[test]
fn each_step_of_an_eviction() {
    let fresh = || Eviction.first_state();
    let old = || doubt(NONE, 0);
    #[rustfmt::skip]
    let table = [
        // The case, the retries so far, the state, the reply, and the step.
        ("accepted", 0, fresh(), Reply::Accepted, End(Fate::Landed)),
        ("lost", 2, fresh(), send_failed(lost(), 0), BackOff(sending(old()), lost())),
        ("lost too often", 3, fresh(), send_failed(lost(), 0), Next(abandoning(old(), lost()))),
        ("a new pod has its name", 0, fresh(), send_failed(status(409), 0), Next(abandoning(None, status(409)))),
        ("it had landed", 3, abandoning(old(), lost()), found(Finding::Landed, 1), End(Fate::Landed)),
        ("it had gone", 0, fresh(), send_failed(status(404), 0), End(Fate::Overtaken)),
        ("it has been replaced", 0, abandoning(None, status(409)), found(Finding::Overtaken, 1), End(Fate::Overtaken)),
        ("forbidden", 0, abandoning(None, status(403)), wanted(NONE, 1), failed(status(403))),
        ("it may yet land", 3, abandoning(old(), lost()), wanted(NONE, 1), failed_in_doubt(lost(), old())),
        ("nobody can tell", 3, abandoning(old(), lost()), Reply::ReadFailed(status(503)), failed_in_doubt(lost(), old())),
    ];
    for (case, retries, state, reply, expected) in table {
        assert_eq!(step(Eviction, retries, state, reply), expected, "{case}");
    }
}

#[test]
fn each_step_of_a_status() {
    let fresh = || Status.first_state();
    let old = || doubt(V1, 0);
    #[rustfmt::skip]
    let table = [
        // The case, the retries so far, the state, the reply, and the step.
        ("accepted", 0, fresh(), Reply::Accepted, End(Fate::Landed)),
        ("the pod has gone", 0, fresh(), failed_on(V1, status(404), 0), End(Fate::Overtaken)),
        ("a conflict", 2, fresh(), failed_on(V1, status(409), 0), Retry(preparing(None))),
        ("too many conflicts", 3, fresh(), failed_on(V1, status(409), 0), Next(abandoning(None, status(409)))),
        ("still pending", 1, preparing(None), wanted(V2, 0), Next(fresh())),
        ("bound since", 1, preparing(None), found(Finding::Overtaken, 0), End(Fate::Overtaken)),
        ("unreadable", 1, preparing(None), Reply::ReadFailed(lost()), failed(lost())),
        ("lost", 0, fresh(), failed_on(V1, lost(), 0), Next(abandoning(old(), lost()))),
        ("it may yet land", 0, abandoning(old(), lost()), wanted(V1, 1), failed_in_doubt(lost(), old())),
        ("it cannot land on a new version", 0, abandoning(old(), lost()), wanted(V2, 1), failed(lost())),
    ];
    for (case, retries, state, reply, expected) in table {
        assert_eq!(step(Status, retries, state, reply), expected, "{case}");
    }
}

/// The test keeps its own list of the sends that could still land, and does not use [`Doubt`] for it.
#[test]
fn no_try_that_could_land_is_forgotten_and_no_write_is_sent_without_end() {
    let errors = [lost(), lost(), status(503), status(429), status(409), status(403), recalled()];
    let mut failures_after_doubt = 0;
    for seed in 0..4000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let sort = random.choice([Binding, Edit, Eviction, Status]).unwrap();
        let names_version = matches!(sort, Edit | Status);
        let named = |version: u32| names_version.then(|| version.to_string().into());
        let (mut state, mut retries, mut now, mut sends) = (sort.first_state(), 0, 0, 0);
        let mut version = 0;
        // The second at which each was sent, and the version that it named.
        let mut could_land: Vec<(u64, u32)> = Vec::new();
        let mut has_had_doubt = false;
        let fate = loop {
            now += random.u64(0..20);
            let error = random.choice(&errors).unwrap().clone();
            let reply = if state.request() == Request::Send {
                sends += 1;
                if error == lost() || error == status(503) {
                    could_land.push((now, version));
                    has_had_doubt = true;
                }
                failed_on(named(version), error, now)
            } else if random.bool() {
                Reply::ReadFailed(error)
            } else {
                version += u32::from(names_version && random.u8(0..4) == 0);
                could_land.retain(|(sent, named)| now < sent + 65 && *named == version);
                wanted(named(version), now)
            };
            state = match step(sort, retries, state, reply) {
                Next(next) => next,
                Retry(next) | BackOff(next, _) => {
                    retries += 1;
                    next
                }
                End(fate) => break fate,
            };
        };
        let admits_doubt = matches!(fate, Fate::Failed { doubt: Some(_), .. });
        assert_eq!(admits_doubt, !could_land.is_empty(), "seed {seed}: {fate:?} with {could_land:?}");
        assert!(!(admits_doubt && matches!(sort, Binding | Edit)), "seed {seed}: {sort:?} ended in doubt");
        assert!(sends <= 9, "seed {seed}: {sends} sends");
        failures_after_doubt += usize::from(has_had_doubt);
    }
    assert!(failures_after_doubt > 500, "{failures_after_doubt}");
}
