//! Who is in which queue, what each is owed, and whose turn it is.

use kube_berth::engine::Action;
use kube_berth::model::{Change, Features, Key, Kind, Object, Release};
use kube_berth::plugins::GangDefault;

use super::*;
use crate::support::devices::{claim_of, share_of, shareable, slice};
use crate::support::objects::{device_class, object, uses_device};

#[test]
fn what_is_deserved_comes_first_and_the_rest_goes_by_weight() {
    let specs = [
        ("a", json!({"deserved": of_gpus(8)})),
        ("b", json!({"weight": 3})),
        ("c", json!({"deserved": of_gpus(8)})),
    ];
    let mut yard = yard(4, &specs);
    yard.add([workers("a", 40, 1), workers("b", 40, 1), workers("c", 4, 1)].concat()).run();
    assert_eq!(yard.counts(["a", "b", "c"]), [13, 15, 4]);
    assert_eq!(["a", "b", "c"].map(|name| yard.gpus(name).share), [13.0, 15.0, 4.0]);
    assert_eq!((yard.gpus("a").waiting, yard.figures("root").waiting_pods), (27.0, 52));
}

#[test]
fn each_level_is_divided_on_its_own() {
    let under = |parent| json!({"parent": parent});
    let mut yard = yard(2, &[("org", json!({})), ("a", under("org")), ("b", under("org")), ("c", json!({}))]);
    yard.add([workers("a", 20, 1), workers("b", 20, 1), workers("c", 20, 1)].concat()).run();
    assert_eq!(yard.counts(["a", "b", "c"]), [4, 4, 8]);
}

#[test]
fn a_queue_of_higher_priority_is_served_first() {
    let mut yard = yard(1, &[("a", json!({})), ("b", json!({"priority": 1}))]);
    yard.add([workers("a", 2, 1), workers("b", 2, 1)].concat()).run();
    assert_eq!(yard.bound, ["b-0", "b-1", "a-0", "a-1"]);
}

#[test]
fn the_order_depends_only_on_the_objects_so_it_survives_a_failover() {
    let born = |name, year: u32| {
        worker(name, 1).with(json!({"metadata": {"creationTimestamp": format!("{year}-01-01T00:00:00Z")}}))
    };
    let mut pods = vec![
        born("a-young", 2003),
        born("a-old", 2001),
        born("a-urgent", 2004).with(priority(5)),
        born("b-0", 2002),
        born("b-1", 2005),
        born("b-running", 2000).with(on("n0")),
    ];
    for seed in 0..8 {
        fastrand::Rng::with_seed(seed).shuffle(&mut pods);
        assert_eq!(
            two_teams(1).add(pods.clone()).run().bound,
            ["a-urgent", "a-old", "b-0", "a-young", "b-1"]
        );
    }
}

#[test]
fn a_pod_is_in_the_queue_of_its_group_its_annotation_or_its_namespace() {
    let mut yard = two_teams(1);
    let plain = |name| pod(name, "1");
    yard.add(each(gang("a-job", 1, 1), in_queue("b")));
    yard.add([worker("a-0", 1), plain("web"), plain("daemon").with(owned_by("DaemonSet"))]).run();
    let queues = |yard: &Yard| {
        ["a-job-0", "a-0", "web", "daemon"]
            .map(|name| yard.pod(name).unwrap().queue.as_ref().map_or(String::new(), |name| name.to_string()))
    };
    assert_eq!(queues(&yard), ["a", "a", "", ""]);
    yard.add([object("v1", "Namespace", "default").with(in_queue("b"))]).run();
    assert_eq!(queues(&yard), ["a", "a", "b", ""]);
    assert_eq!(yard.figures("b").resources["cpu"].used, 1.0);
}

#[test]
fn an_option_sends_other_pods_to_default_except_those_that_the_cluster_needs() {
    let mut yard = Yard::configured(
        with_queue_args(json!({"useDefaultQueue": true})),
        Options::default(),
        gpu_nodes(1, 8),
    );
    let pods = [
        pod("web", "1"),
        pod("daemon", "2").with(owned_by("DaemonSet")),
        pod("dns", "4").with(priority(2_000_000_000)),
    ];
    yard.add(pods).add([queue("a", json!({}))]).run();
    assert_eq!(yard.figures("default").resources["cpu"].used, 1.0);
    assert_eq!(yard.engine.queue_report(yard.now).unwrap().outside["cpu"], 6.0);
}

#[test]
fn pods_outside_the_queues_come_off_the_top_and_are_never_reclaimed() {
    let mut yard = two_teams(1);
    yard.add([with_gpus(pod("web", "1"), 4)])
        .add(each([workers("a", 8, 1), workers("b", 8, 1)].concat(), priority(100)))
        .wait(40);
    assert_eq!(
        (yard.counts(["web", "a", "b"]), yard.gpus("a").share, yard.evicted.len()),
        ([1, 2, 2], 2.0, 0)
    );
}

#[test]
fn queues_begin_with_the_first_object_and_end_with_the_last() {
    let mut yard = Yard::new(gpu_nodes(1, 8));
    assert_eq!(yard.add([worker("x-0", 1)]).run().count("x"), 1);
    assert!(yard.engine.queue_report(yard.now).is_none());
    yard.add([worker("x-1", 1), queue("a", json!({}))]).add(gang("x-job", 2, 1)).run();
    assert_eq!(yard.says("x-1"), "QueueNotFound: queue \"x\" does not exist");
    assert_eq!(yard.reason("x-job-1"), "QueueNotFound");
    yard.engine.apply(Change::Remove(Kind::Queue, Key::global("a")), yard.now);
    assert_eq!(yard.run().count("x"), 4);
}

#[test]
fn as_kube_scheduler_they_are_off_unless_the_plugin_is_enabled() {
    let enabled = json!({"profiles": [{"schedulerName": "kube-berth", "plugins": {"multiPoint": {"enabled": [{"name": "Queues"}]}}}]});
    let disabled = json!({"profiles": [{"schedulerName": "kube-berth", "plugins": {"multiPoint": {"disabled": [{"name": "Queues"}]}}}]});
    for (config, gang_default, bound) in [
        (json!({}), GangDefault::ByGate, 2),
        (enabled, GangDefault::ByGate, 1),
        (disabled, GangDefault::EveryForm, 2),
    ] {
        let mut yard =
            Yard::configured(config, Options { gang_default, ..Options::default() }, gpu_nodes(1, 8));
        yard.add([queue("a", json!({"capability": of_gpus(1)}))]).add(workers("a", 2, 1)).run();
        assert_eq!(yard.count("a"), bound);
    }
}

#[test]
fn claims_count_by_their_class_in_whole_devices_or_parts_and_once_if_shared() {
    const CLASS: &str = "deviceclass.resource.kubernetes.io/gpu";
    let options = Options { features: Features::of(Release::v1(36), &[]).unwrap(), ..Options::default() };
    let mut yard = Yard::configured(json!({}), options, gpu_nodes(1, 0));
    yard.add([
        device_class("gpu", "true"),
        slice("n0", (0..4).map(|n| shareable(&format!("gpu-{n}"), "40Gi"))),
    ]);
    yard.add([queue("a", json!({"capability": {"gpu.deviceclass.resource.k8s.io/devices": "2"}}))]);
    yard.add([
        claim_of("whole", [json!({})]),
        claim_of("quarter", [share_of("10Gi")]),
        claim_of("more", [json!({})]),
    ]);
    for (name, claim) in [("a-0", "whole"), ("a-1", "whole"), ("a-2", "quarter"), ("a-3", "more")] {
        yard.add([pod(name, "10m").with(in_queue("a")).with(uses_device(claim))]).run();
        yard.write_claims();
    }
    assert_eq!(yard.bound, ["a-0", "a-1", "a-2"]);
    assert_eq!((yard.figures("a").resources[CLASS].used, yard.reason("a-3")), (1.25, "QueueLimitReached"));
    assert_eq!(yard.delete("a-0").run().figures("a").resources[CLASS].used, 1.25);
    assert_eq!(yard.delete("a-1").run().write_claims().count("a-3"), 1);
}

#[test]
fn the_status_says_what_is_allocated_and_is_not_written_twice() {
    let mut yard = two_teams(1);
    yard.add(workers("a", 3, 1)).wait(10);
    let mut written = Vec::new();
    for action in &yard.others {
        if let Action::SetQueueStatus { queue, status } = action {
            written.push(format!(
                "{} {} {:?}",
                queue.name,
                status.state,
                status.allocated.get(GPU).map(|n| n.whole())
            ));
        }
    }
    assert_eq!(written, ["a Open None", "b Open None", "a Open Some(3)"]);
}

impl Yard {
    /// Writes the claims of the pods that are being prepared.
    pub(super) fn write_claims(&mut self) -> &mut Self {
        for action in std::mem::take(&mut self.others) {
            let Action::Prepare(placement) = action else { continue };
            for plan in &placement.devices {
                let mut claim = (*plan.claim).clone();
                claim.allocation = claim.allocation.or_else(|| plan.allocation.clone());
                claim.reserved_for.push(placement.pod.uid.clone());
                self.engine.apply(Change::Upsert(Object::DeviceClaim(claim.into())), self.now);
            }
            self.engine.conclude(
                kube_berth::engine::Outcome::Prepared { pod: placement.pod, result: Ok(()) },
                self.now,
            );
        }
        self.run()
    }
}
