//! Gangs on a real API server. Each case is a failure that users of other gang schedulers have reported, and it runs
//! in every form that can express it.

pub mod eviction;
mod operators;
mod starting;
mod upstream;

use kube_berth::model::GangForm;
use serde_json::{Value, json};

use crate::support::client::{path_of, text};
use crate::support::gangs::{Job, SERVED_FORMS};
use crate::support::objects::{node, priority_class};
use crate::support::plane::{PODS, Plane, condition};
use crate::support::process::Process;
use crate::support::{eventually, until};

const CRDS: &str = "deploy/helm/kube-berth/files/crds";

fn install_crds(plane: &Plane) {
    plane.kubectl(&format!("apply -f {CRDS}"));
    for form in [GangForm::Coscheduling, GangForm::Volcano] {
        until("the CRD", || plane.api.try_get(&groups(form)).is_ok());
    }
}

fn groups(form: GangForm) -> String {
    format!("/apis/{}/namespaces/default/podgroups", form.kind().unwrap().api_version())
}

/// A control plane that has the CRDs and a class `p10`.
pub fn plane() -> Plane {
    let plane = Plane::start();
    install_crds(&plane);
    plane.api.create(&priority_class(10));
    plane
}

/// Runs each case in each form. A scheduler of its own starts each time on a cluster that is empty.
fn in_every_form(plane: &Plane, cases: &[fn(&Plane, GangForm)]) {
    for form in SERVED_FORMS {
        for case in cases {
            let _berth = plane.berth(&[]);
            case(plane, form);
            empty(plane);
        }
    }
}

pub fn empty(plane: &Plane) {
    for list in [PODS, "/api/v1/nodes", &groups(GangForm::Coscheduling), &groups(GangForm::Volcano)] {
        plane.api.delete(list);
    }
}

fn add_nodes(plane: &Plane, count: usize, cpu: u32) {
    plane.api.create_all((0..count).map(|index| node(&format!("n{index}"), cpu)));
}

/// Waits until the pod has this reason, and returns its message.
#[track_caller]
pub fn await_reason(plane: &Plane, pod: &str, reason: &str) -> String {
    eventually(&format!("{pod} to have the reason {reason}"), || {
        let condition = condition(&plane.pod(pod), "PodScheduled").clone();
        (condition["reason"] == reason).then(|| text(&condition["message"]).to_owned())
    })
}

#[track_caller]
pub fn await_phase(plane: &Plane, job: &Job, phase: &str) -> Value {
    let path = path_of(&job.group().unwrap());
    eventually(&format!("the phase {phase}"), || {
        Some(plane.api.get(&path)).filter(|group| group["status"]["phase"] == phase)
    })
}

fn set_phase(plane: &Plane, pod: &str, phase: &str) {
    plane.api.patch(&format!("{PODS}/{pod}/status"), json!({"status": {"phase": phase}}));
}

pub fn assert_no_warnings(berth: &Process) {
    assert!(!berth.log().contains(" WARN "), "{}", berth.log());
}
