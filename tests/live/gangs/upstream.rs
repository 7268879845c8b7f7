//! Kubernetes' own PodGroup, which no API server that these tests can run has.
//!
//! A CRD stands in for the kind. Pods cannot have `spec.schedulingGroup` here, so they carry a hostname that a
//! proxy turns into the field. What this cannot show is a real server's validation and defaults.

use kube_berth::model::GangForm::Upstream;

use super::*;
use crate::proxy::{Fault, proxy};
use crate::support::objects::{Merge, pod};
use crate::support::repository;

const MARK: &str = r#""hostname":"stands-for-scheduling-group""#;
const FIELD: &str = r#""schedulingGroup":{"podGroupName":"job"}"#;

#[test]
fn kubernetes_own_group_is_kept_together_and_gets_its_condition() {
    for (version, kind) in [("v1alpha2", "PodGroupScheduled"), ("v1beta1", "PodGroupInitiallyScheduled")] {
        let plane = Plane::start();
        let crd = std::fs::read_to_string(repository(CRDS).join("coscheduling.yaml")).unwrap();
        let crd = crd.replace("scheduling.x-k8s.io", "stand-in.example.com").replace("v1alpha1", version);
        plane.kubectl(&format!("apply -f {}", plane.file("crd.yaml", &crd).display()));
        let api_version = format!("stand-in.example.com/{version}");
        until("the CRD", || plane.api.try_get(&format!("/apis/{api_version}/podgroups")).is_ok());
        let proxy = proxy(&plane, move |request| {
            let is_for_groups = request.starts_with(&format!("/apis/scheduling.k8s.io/{version}"));
            Some(if is_for_groups {
                Fault::Redirect("scheduling.k8s.io", "stand-in.example.com")
            } else {
                Fault::Swap(MARK, FIELD)
            })
        });
        let kubeconfig = plane.kubeconfig_via(proxy.port, json!({"token": plane.token("admin")}));
        let _berth = plane.berth(&[&format!("--kubeconfig={}", kubeconfig.display())]);

        add_nodes(&plane, 1, 1);
        let member = |name| pod(name, "1").with(json!({"spec": {"hostname": "stands-for-scheduling-group"}}));
        let group = Job::new(Upstream, "job", 2).group().unwrap().with(json!({"apiVersion": api_version}));
        plane.api.create_all([member("job-0"), member("job-1"), group.clone()]);
        plane.await_replicas("job", 0, 2);
        let await_status = |status: &str| {
            until("the group's condition", || {
                condition(&plane.api.get(&path_of(&group)), kind)["status"] == status
            });
        };
        await_status("False");
        plane.api.create(&node("more", 1));
        plane.await_replicas("job", 2, 0);
        await_status("True");
    }
}
