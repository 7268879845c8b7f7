//! Manifests of gangs, in each form.

use kube_berth::model::GangForm;
use serde_json::{Value, json};

use super::objects::{Merge, node, object, pod};

pub const GPU: &str = "nvidia.com/gpu";
pub const BLOCK: &str = "example.com/block";
pub const RACK: &str = "example.com/rack";
pub const MIN_AVAILABLE: &str = "pod-group.scheduling.sigs.k8s.io/min-available";

/// The forms that an API server of 1.34 can hold.
pub const SERVED_FORMS: [GangForm; 3] = [GangForm::Labels, GangForm::Coscheduling, GangForm::Volcano];

/// One gang, from which its PodGroup and its members are made.
#[derive(Clone)]
pub struct Job {
    pub form: GangForm,
    pub name: String,
    pub minimum: usize,
}

impl Job {
    pub fn new(form: GangForm, name: &str, minimum: usize) -> Self {
        Self { form, name: name.into(), minimum }
    }

    /// `None` for the form that has none.
    pub fn group(&self) -> Option<Value> {
        let spec = match self.form {
            GangForm::Upstream => {
                json!({"schedulingPolicy": {"gang": {"minCount": self.minimum}}, "disruptionMode": {"all": {}}})
            }
            _ => json!({"minMember": self.minimum}),
        };
        Some(object(self.form.kind()?.api_version(), "PodGroup", &self.name).with(json!({"spec": spec})))
    }

    /// The PodGroup, with more in its spec.
    pub fn group_with(&self, spec: Value) -> Value {
        self.group().unwrap().with(json!({"spec": spec}))
    }

    /// What makes a pod a member.
    pub fn membership(&self) -> Value {
        let name = &self.name;
        match self.form {
            GangForm::Upstream => json!({"spec": {"schedulingGroup": {"podGroupName": name}}}),
            GangForm::Coscheduling => {
                json!({"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": name}}})
            }
            GangForm::Volcano => json!({"metadata": {"annotations": {"scheduling.k8s.io/group-name": name}}}),
            GangForm::Labels => json!({"metadata": {"labels": {
                "pod-group.scheduling.sigs.k8s.io/name": name, MIN_AVAILABLE: self.minimum.to_string(),
            }}}),
        }
    }

    /// Its name is the gang's and the index, and its `app` label is the gang's name.
    pub fn member(&self, index: usize, cpu: &str) -> Value {
        pod(&format!("{}-{index}", self.name), cpu).with(self.membership())
    }

    /// The PodGroup and then so many members, each with `more` laid over it.
    pub fn all(&self, count: usize, cpu: &str, more: Value) -> Vec<Value> {
        self.group()
            .into_iter()
            .chain((0..count).map(|index| self.member(index, cpu).with(more.clone())))
            .collect()
    }
}

pub fn role(name: &str) -> Value {
    json!({"metadata": {"annotations": {"volcano.sh/task-spec": name}}})
}

pub fn requires(level: &str) -> Value {
    json!({"metadata": {"annotations": {"kueue.x-k8s.io/podset-required-topology": level}}})
}

pub fn prefers(level: &str) -> Value {
    json!({"metadata": {"annotations": {"kueue.x-k8s.io/podset-preferred-topology": level}}})
}

/// A node named `BLOCK-RACK-ANYTHING`, with those two as labels.
pub fn racked(name: &str, cpu: u32) -> Value {
    let parts: Vec<_> = name.split('-').collect();
    node(name, cpu).with(json!({"metadata": {"labels": {BLOCK: parts[0], RACK: parts[1]}}}))
}

/// A configuration whose profiles have blocks and racks as their levels.
pub fn with_levels(names: &[&str]) -> Value {
    let args = json!([{"name": "Coscheduling", "args": {"topologyLevels": [BLOCK, RACK]}}]);
    let profiles: Vec<_> =
        names.iter().map(|name| json!({"schedulerName": name, "pluginConfig": args})).collect();
    json!({"profiles": profiles})
}

/// Gives a node GPUs, or has a pod ask for them.
pub fn with_gpus(mut object: Value, count: u32) -> Value {
    if object["kind"] == "Node" {
        object["status"]["allocatable"][GPU] = count.to_string().into();
    } else {
        let resources = &mut object["spec"]["containers"][0]["resources"];
        (resources["requests"][GPU], resources["limits"][GPU]) =
            (count.to_string().into(), count.to_string().into());
    }
    object
}
