//! Workloads other than the five basic kinds.

use super::*;

fn custom(api_version: &str, kind: &str, spec: Value) -> Value {
    object(api_version, kind, "job").with(json!({"spec": spec}))
}

fn cron_job(cpu: &str) -> Value {
    custom(
        "batch/v1",
        "CronJob",
        json!({"schedule": "0 2 * * *", "jobTemplate": {"spec": {"template": template("job", cpu)}}}),
    )
}

/// An object of each kind whose pods take this much CPU, with the number of pods that it makes.
pub(super) fn every_kind(cpu: &str) -> Vec<(Value, usize)> {
    let template = template("job", cpu);
    let roles = json!({"Master": {"template": template}, "Worker": {"replicas": 3, "template": template}});
    let group =
        json!({"groupName": "gpu", "replicas": 1, "minReplicas": 2, "numOfHosts": 2, "template": template});
    let ray = json!({"headGroupSpec": {"template": template}, "workerGroupSpecs": [group]});
    let jobs = json!([{"name": "workers", "replicas": 2, "template": {"spec": {"parallelism": 3, "template": template}}}]);
    vec![
        (cron_job(cpu), 1),
        (deployment("job", 2, cpu).with(json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout"})), 2),
        (custom("v1", "ReplicationController", json!({"replicas": 2, "template": template})), 2),
        (custom("kubeflow.org/v1", "PyTorchJob", json!({"pytorchReplicaSpecs": roles})), 4),
        (custom("kubeflow.org/v2beta1", "MPIJob", json!({"mpiReplicaSpecs": roles})), 4),
        (custom("jobset.x-k8s.io/v1alpha2", "JobSet", json!({"replicatedJobs": jobs})), 6),
        (
            custom(
                "leaderworkerset.x-k8s.io/v1",
                "LeaderWorkerSet",
                json!({"replicas": 2, "leaderWorkerTemplate": {"size": 3, "workerTemplate": template}}),
            ),
            6,
        ),
        (custom("ray.io/v1", "RayCluster", ray.clone()), 5),
        (custom("ray.io/v1", "RayJob", json!({"rayClusterSpec": ray})), 5),
    ]
}

#[test]
fn each_kind_makes_its_pods() {
    for (object, pods) in every_kind("9") {
        let cluster = [node("n1", 4), object.clone()];
        assert_eq!(answer("simulate", &cluster)["summary"]["pending"], pods, "{object}");
        assert_eq!(answer("explain job", &cluster)["reason"], "resources", "{object}");
        assert_eq!(checked("", &cluster[..1], &[object])["passed"], false);
    }
}

#[test]
fn applying_the_same_object_again_does_not_double_its_pods() {
    for (object, pods) in every_kind("1") {
        assert_eq!(failures("", &[node("n1", pods as u32), object.clone()], &[object]), NONE);
    }
}

#[test]
fn a_blue_green_rollout_needs_room_for_both() {
    let rollout =
        deployment("web", 3, "1").with(json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout"}));
    let blue_green =
        rollout.clone().with(json!({"spec": {"strategy": {"blueGreen": {"activeService": "web"}}}}));
    assert_eq!(
        failures("", &[node("n1", 3), blue_green.clone()], &[released(&blue_green)]),
        ["web 3/3 rollout-stalled"]
    );
    assert_eq!(failures("", &[node("n1", 4), rollout.clone()], &[released(&rollout)]), NONE);
}

#[test]
fn a_cron_job_holds_no_room_but_must_find_some() {
    let cluster = [node("big", 8), node("small", 4), stored(cron_job("6"))];
    assert_eq!(failures("", &cluster, &[deployment("web", 1, "2")]), NONE);
    assert_eq!(failures("--drain big", &cluster, &[]), ["job 0/1 resources"]);
    assert_eq!(checked("--lose node", &cluster, &[])["failures"][0]["losses"], json!(["big"]));
}

#[test]
fn any_other_kind_with_a_template_is_named() {
    let unknown =
        custom("example.com/v1", "Trainer", json!({"stages": [{"template": template("job", "9")}]}));
    let cluster = [node("n1", 4), unknown.clone(), object("v1", "ConfigMap", "settings")];
    let text = shown("simulate", &cluster);
    assert_has(&text, "Trainer default/job is not simulated");
    assert_has(&text, "does not read them: 1 ConfigMap.");
    assert_eq!(checked("", &cluster[..1], &[unknown])["notSimulated"][0]["kind"], "Trainer");
}
