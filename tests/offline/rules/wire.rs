//! The later fields, written by k8s-openapi's types for 1.37, so that a misspelt name or a wrong shape would show.

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::storage::v1 as storage;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube_berth::model::{CsiDriver, Node, NodeFeature, Pod, TolerationOperator};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::features;

fn read<T: DeserializeOwned>(typed: impl Serialize) -> T {
    serde_json::from_slice(&serde_json::to_vec(&typed).unwrap()).unwrap()
}

#[test]
fn a_pods_later_fields_are_read() {
    let cpu = |amount: &str| Some([("cpu".to_owned(), Quantity(amount.into()))].into());
    let requests = |amount| Some(core::ResourceRequirements { requests: cpu(amount), ..Default::default() });
    let rule = core::ContainerRestartRule { action: "RestartAllContainers".into(), ..Default::default() };
    let mount = core::VolumeMount { bind_mount_options: Some(vec!["noexec".into()]), ..Default::default() };
    let image = core::ImageVolumeSource { reference: Some("model".into()), ..Default::default() };
    let spec = core::PodSpec {
        containers: vec![core::Container { volume_mounts: Some(vec![mount]), ..Default::default() }],
        init_containers: Some(vec![core::Container {
            restart_policy_rules: Some(vec![rule]),
            ..Default::default()
        }]),
        host_network: Some(true),
        host_users: Some(false),
        node_name: Some("a".into()),
        resources: requests("1"),
        tolerations: Some(vec![core::Toleration { operator: Some("Lt".into()), ..Default::default() }]),
        volumes: Some(vec![core::Volume { image: Some(image), ..Default::default() }]),
        ..Default::default()
    };
    for (allocated, actuated) in [("3", "2"), ("2", "3")] {
        let status = core::PodStatus {
            allocated_resources: cpu(allocated),
            resources: requests(actuated),
            ..Default::default()
        };
        let pod: Pod =
            read(core::Pod { spec: Some(spec.clone()), status: Some(status), ..Default::default() });
        assert_eq!(pod.needed_features.iter().collect::<Vec<_>>(), NodeFeature::ALL);
        assert_eq!(*pod.image_volumes, ["model:latest"]);
        assert_eq!(pod.tolerations[0].operator, TolerationOperator::Lt);
        assert_eq!(pod.resize.unwrap().demand(&features(37)).requests.cpu, 3000);
    }
}

#[test]
fn the_later_fields_of_nodes_and_drivers_are_read() {
    let declared_features = Some(vec!["VolumeBindMountOptions".into()]);
    let status = core::NodeStatus { declared_features, ..Default::default() };
    let node: Node = read(core::Node { status: Some(status), ..Default::default() });
    assert_eq!(node.declared_features.iter().collect::<Vec<_>>(), [NodeFeature::BindMountOptions]);
    let spec = storage::CSIDriverSpec { prevent_pod_scheduling_if_missing: Some(true), ..Default::default() };
    let driver: CsiDriver = read(storage::CSIDriver { spec, ..Default::default() });
    assert!(driver.must_be_installed);
}
