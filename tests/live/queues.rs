//! Queues on a real API server. Most cases are failures that users of other batch schedulers have reported.

use kube_berth::model::GangForm;
use serde_json::{Value, json};

use crate::gangs::eviction::{add_known_nodes, await_victims, victims};
use crate::gangs::{assert_no_warnings, await_phase, await_reason, empty};
use crate::support::client::{name, path_of, text};
use crate::support::gangs::{GPU, Job, with_gpus};
use crate::support::http::curl;
use crate::support::objects::{Merge, config_file, node, on, pod};
use crate::support::plane::{PODS, Plane, condition, node_of};
use crate::support::process::{Process, free_port, succeed};
use crate::support::queues::*;
use crate::support::{BERTH, eventually, pause, until};

const QUEUES: &str = "/apis/scheduling.volcano.sh/v1beta1/queues";

pub fn plane() -> Plane {
    let plane = crate::gangs::plane();
    until("the CRD", || plane.api.try_get(QUEUES).is_ok());
    plane
}

/// Starts a scheduler that also answers to `volcano`, for which a job is safe for no time and starves after a second.
fn start(plane: &Plane, queues: &[(&str, Value)], flags: &[&str]) -> Process {
    empty(plane);
    plane.api.delete(QUEUES);
    plane.api.create_all(queues.iter().map(|(name, spec)| queue(name, spec.clone())));
    let mut config = with_queue_args(json!({"minRuntime": "0s", "holdAfter": "1s"}));
    config["profiles"].as_array_mut().unwrap().push(json!({"schedulerName": "volcano"}));
    let config = format!("--config={}", plane.file("config.json", &config_file(config)).display());
    plane.berth(&[&[config.as_str()], flags].concat())
}

fn two_teams(plane: &Plane) -> Process {
    start(plane, &[("a", json!({})), ("b", json!({}))], &[])
}

/// Creates a Volcano gang in the queue that its name starts with.
fn submit(plane: &Plane, name: &str, members: usize, gpus: u32) -> Job {
    let job = Job::new(GangForm::Volcano, name, members);
    plane.api.create(
        &job.group_with(json!({"queue": &name[..1], "minResources": of_gpus(members as u32 * gpus)})),
    );
    plane.api.create_all((0..members).map(|index| with_gpus(job.member(index, "10m"), gpus)));
    job
}

fn two_queues_that_are_owed_an_uneven_part_come_to_rest(plane: &Plane) {
    let five = json!({"deserved": {"cpu": "5"}});
    let _berth = start(plane, &[("a", five.clone()), ("b", five)], &[]);
    add_known_nodes(plane, vec![node("n0", 11)]);
    let pods = |team: &'static str, range: std::ops::Range<usize>| {
        range.map(move |n| pod(&format!("{team}-{n}"), "2").with(in_queue(team)))
    };
    plane.api.create_all(pods("a", 0..5));
    plane.await_replicas("a", 5, 0);
    plane.api.create_all(pods("b", 0..5));
    await_victims(plane, 2);
    plane.play_kubelet();
    plane.api.create_all(pods("a", 5..7));
    plane.await_replicas("b", 2, 3);
    plane.await_replicas("a", 3, 2);
    pause(1500);
    assert_eq!(victims(plane), [""; 0]);
}

fn the_victims_queue_does_not_win_the_room_back(plane: &Plane) {
    let _berth = two_teams(plane);
    add_known_nodes(plane, gpu_nodes(1, 8));
    plane.api.create(&worker("a-big", 8));
    plane.await_node("a-big");
    plane.api.create(&worker("b-0", 4));
    assert_eq!(await_victims(plane, 1), ["a-big"]);
    let message = text(&condition(&plane.pod("a-big"), "DisruptionTarget")["message"]).to_owned();
    assert!(message.ends_with("reclaiming what queue a has borrowed, for queue b"), "{message}");
    plane.await_decision(&plane.api.create(&worker("a-again", 8)));
    plane.play_kubelet();
    plane.await_node("b-0");
    assert_eq!(node_of(&plane.pod("a-again")), None);
}

fn a_full_cluster_admits_a_group_which_then_reclaims(plane: &Plane) {
    let _berth = two_teams(plane);
    add_known_nodes(plane, gpu_nodes(2, 4));
    plane.api.create_all(workers("a", 8, 1));
    plane.await_replicas("a", 8, 0);
    // Its operator creates no pod until the group is admitted.
    let job = Job::new(GangForm::Volcano, "b", 2);
    plane.api.create(&job.group_with(json!({"queue": "b", "minResources": of_gpus(4)})));
    await_phase(plane, &job, "Inqueue");
    plane.api.create_all((0..2).map(|index| with_gpus(job.member(index, "10m"), 2)));
    await_victims(plane, 4);
    plane.play_kubelet();
    plane.await_replicas("b", 2, 0);
}

fn a_backlog_reclaims_exactly_its_share_and_a_new_leader_takes_no_more(plane: &Plane) {
    let mut berth = two_teams(plane);
    add_known_nodes(plane, gpu_nodes(10, 8));
    plane.api.create_all((0..80).map(|n| worker(&format!("a-{n}"), 1).with(on(&format!("n{}", n % 10)))));
    plane.api.create_all(workers("b", 80, 1));
    await_victims(plane, 40);
    let nominees =
        || plane.replicas("b").iter().filter(|pod| pod["status"]["nominatedNodeName"].is_string()).count();
    until("the nominations", || nominees() == 40);
    berth.restart();
    pause(1500);
    assert_eq!(victims(plane).len(), 40);
    plane.play_kubelet();
    plane.await_replicas("b", 40, 40);
    assert_eq!((plane.replicas("a").len(), victims(plane).len()), (40, 0));
}

#[test]
fn reclaim_starts_makes_progress_and_ends() {
    let plane = plane();
    two_queues_that_are_owed_an_uneven_part_come_to_rest(&plane);
    the_victims_queue_does_not_win_the_room_back(&plane);
    a_full_cluster_admits_a_group_which_then_reclaims(&plane);
    a_backlog_reclaims_exactly_its_share_and_a_new_leader_takes_no_more(&plane);
}

fn small_jobs_do_not_starve_a_large_gang(plane: &Plane) {
    let _berth = two_teams(plane);
    add_known_nodes(plane, gpu_nodes(2, 2));
    plane.api.create_all(workers("a-old", 4, 1));
    plane.await_replicas("a", 4, 0);
    let job = submit(plane, "a-big", 2, 2);
    await_reason(plane, "a-big-0", "Unschedulable");
    until("the hold", || {
        let probe = plane.await_decision(&plane.api.create(&worker("b-probe", 99)));
        plane.api.delete(&path_of(&probe));
        text(&condition(&probe, "PodScheduled")["message"]).contains("room is being held")
    });
    for index in 0..4 {
        plane.api.delete(&format!("{PODS}/a-old-{index}"));
        let small = plane.await_decision(&plane.api.create(&worker(&format!("a-new-{index}"), 1)));
        assert_eq!(node_of(&small), None, "{}", name(&small));
    }
    await_phase(plane, &job, "Running");
}

fn a_gang_that_can_never_fit_holds_no_quota(plane: &Plane) {
    let _berth = start(plane, &[("a", json!({"capability": of_gpus(8)}))], &[]);
    add_known_nodes(plane, gpu_nodes(2, 4));
    let job = submit(plane, "a-wide", 1, 8);
    await_reason(plane, "a-wide-0", "Unschedulable");
    await_phase(plane, &job, "Inqueue");
    pause(2100);
    await_phase(plane, &submit(plane, "a-next", 2, 4), "Running");
}

fn autoscalers_see_shortages_and_not_limits(plane: &Plane) {
    let _berth = start(plane, &[("a", json!({"capability": of_gpus(1)})), ("b", json!({}))], &[]);
    add_known_nodes(plane, gpu_nodes(1, 2));
    plane.api.create(&worker("a-0", 1));
    plane.await_node("a-0");
    plane.api.create_all([worker("a-1", 1), worker("b-0", 2), worker("c-0", 1)]);
    assert!(await_reason(plane, "a-1", "QueueLimitReached").contains("capability of 1 nvidia.com/gpu"));
    await_reason(plane, "b-0", "Unschedulable");
    await_reason(plane, "c-0", "QueueNotFound");
    plane.kubectl(r#"patch queue b --subresource status --type merge -p {"status":{"state":"Closed"}}"#);
    await_reason(plane, "b-0", "QueueClosed");
    plane.api.create(&queue("c", json!({})));
    plane.await_node("c-0");
    assert_eq!(plane.api.get(&format!("{QUEUES}/b"))["status"]["state"], "Closed");
}

fn the_status_the_metrics_and_the_command_agree(plane: &Plane) {
    let port = free_port();
    let berth =
        start(plane, &[("a", json!({"capability": of_gpus(3)}))], &[&format!("--secure-port={port}")]);
    plane.api.create_all(gpu_nodes(1, 8).into_iter().chain(workers("a", 4, 1)));
    let status = || plane.api.get(&format!("{QUEUES}/a"))["status"].clone();
    until("the status", || status() == json!({"state": "Open", "allocated": {"cpu": "30m", GPU: "3"}}));
    let token = format!("Authorization: Bearer {}", plane.token("admin"));
    let metrics = eventually("the metrics", || {
        let (_, body) = curl(&format!("https://127.0.0.1:{port}/metrics"), &["--header", &token]);
        body.contains(r#"berth_queue_used{queue="a",resource="nvidia.com/gpu"} 3"#).then_some(body)
    });
    assert!(metrics.contains(r#"berth_queue_longest_wait_seconds{queue="a"} 0"#), "{metrics}");
    let kubeconfig = plane.kubeconfig_via(plane.port, json!({"token": plane.token("admin")}));
    let ask = |question: &[&str]| succeed(plane.command(BERTH).args(question).env("KUBECONFIG", &kubeconfig));
    let (tree, snapshot) = (ask(&["queues"]), plane.file("snapshot.json", &ask(&["snapshot"])));
    assert_eq!(ask(&["queues", "-f", &snapshot.to_string_lossy()]), tree);
    let row = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(tree.lines().any(|line| row(line) == "a 1 - - 3 3 3 - 1 (1 pod)"), "{tree}");
    assert_no_warnings(&berth);
    plane.api.delete(PODS);
    until("the status to be emptied", || status()["allocated"] == json!({}));
    plane.api.create(&queue("knot", json!({"parent": "knot"})));
    until("the warning", || berth.log().contains("its parents form a cycle: knot > knot"));
}

#[test]
fn nobody_starves_and_each_wait_says_what_it_is_for() {
    let plane = plane();
    small_jobs_do_not_starve_a_large_gang(&plane);
    a_gang_that_can_never_fit_holds_no_quota(&plane);
    autoscalers_see_shortages_and_not_limits(&plane);
    the_status_the_metrics_and_the_command_agree(&plane);
}
