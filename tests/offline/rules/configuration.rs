//! Configuration files of later releases.

use kube_berth::config::{Config, Document};
use kube_berth::plugins::{Plugin, Point};

/// What a later release's `--write-config-to` adds to 1.34's file, going by its types. No binary wrote this.
const LATER_FIELDS: &str = "
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: default-scheduler
  pluginConfig:
  - name: DynamicResources
    args: {apiVersion: kubescheduler.config.k8s.io/v1, kind: DynamicResourcesArgs, bindingTimeout: 10m0s, filterTimeout: 10s}
  - name: VolumeBinding
    args:
      apiVersion: kubescheduler.config.k8s.io/v1
      kind: VolumeBindingArgs
      bindTimeoutSeconds: 600
      shape: [{score: 10, utilization: 0}, {score: 0, utilization: 100}]
  plugins:
    multiPoint:
      enabled:
      - {name: NodeName, weight: 0}
      - {name: NodeUnschedulable, weight: 0}
      - {name: VolumeBinding, weight: 0}
      - {name: DynamicResources, weight: 2}
      - {name: NodeDeclaredFeatures, weight: 0}
    placementGenerate: {}
    placementScore: {}
    podGroupPostFilter: {}
";

fn resolve(text: &str) -> Result<Config, String> {
    let config = Document::parse(text).and_then(|document| Config::resolve(document, "kube-berth"));
    config.map_err(|error| error.to_string())
}

#[test]
fn the_fields_and_plugins_of_later_releases_are_accepted_and_written_back() {
    let written = resolve(LATER_FIELDS).unwrap().to_value().to_string();
    let profile = &resolve(&written).unwrap().profiles[0];
    assert_eq!(profile.at(Point::Filter).last(), Some(&Plugin::NodeDeclaredFeatures));
    assert_eq!(profile.weight(Plugin::VolumeBinding), 1);
}

#[test]
fn a_new_point_takes_only_the_plugins_that_implement_it() {
    let with = |name| {
        resolve(
            &LATER_FIELDS
                .replace("placementScore: {}", &format!("placementScore: {{enabled: [{{name: {name}}}]}}")),
        )
    };
    assert!(with("NodeResourcesFit").is_ok());
    assert_eq!(
        with("NodePorts").unwrap_err(),
        "profiles[0].plugins.placementScore.enabled[0].name: NodePorts does not implement placementScore"
    );
}
