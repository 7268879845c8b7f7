//! Clusters that can be made at any size. Objects are written as they are made, and never all held.

use serde_json::{Value, json};

use crate::support::objects::*;

/// Takes each object of a cluster.
pub type Write<'a> = &'a mut dyn FnMut(Value);

/// A question for `kube-berth`, and the cluster that it is asked about.
pub struct Case {
    pub name: &'static str,
    /// The command line, without `-f`.
    pub arguments: &'static str,
    /// Writes the cluster with this many nodes.
    pub cluster: fn(usize, Write<'_>),
    /// How the answer must begin for this many nodes, so that a wrong answer cannot pass as a fast one.
    pub answer: fn(usize) -> String,
}

const DRAIN: &str = "simulate --drain topology.kubernetes.io/zone=zone-0";

fn placed(pods: usize, pending: usize) -> String {
    format!("{pods} pods placed, {pending} Pending")
}

pub const CASES: &[Case] = &[
    Case {
        name: "drain-one-pdb",
        arguments: DRAIN,
        cluster: |size, write| budgeted_apps(size, 10, 1, write),
        answer: |size| placed(size.div_ceil(3) * 10, 0),
    },
    Case {
        name: "drain-many-pdbs",
        arguments: DRAIN,
        cluster: |size, write| budgeted_apps(size, 10, size, write),
        answer: |size| placed(size.div_ceil(3) * 10, 0),
    },
    Case {
        name: "drain-pending",
        arguments: DRAIN,
        cluster: |size, write| {
            budgeted_apps(size, 10, 50, write);
            let apart = json!({"affinity": {"podAntiAffinity": {REQUIRED: [per_node_term("lonely")]}}});
            write(deployment(pod("lonely", "0").with(json!({"spec": apart})), size));
        },
        answer: |size| {
            let drained = size.div_ceil(3);
            placed(drained * 10 + (size - drained), drained)
        },
    },
    Case {
        name: "hopeless-preemptors",
        arguments: "simulate",
        cluster: |size, write| {
            budgeted_apps(size, 10, 100, write);
            write(priority_class(10));
            for n in 0..size {
                write(pod(&format!("peer-{n}"), "4").with(priority(10)).with(on(&format!("node-{n}"))));
            }
            write(deployment(pod("urgent", "14").with(priority(10)), size / 5));
        },
        answer: |size| placed(0, size / 5),
    },
    Case {
        name: "preempt",
        arguments: "simulate",
        cluster: preemptors,
        answer: |size| placed(size, 4 * size),
    },
    Case {
        name: "pending-taints",
        arguments: "simulate",
        cluster: |size, write| {
            (0..size).for_each(|n| write(leaving_node(n)));
            write(deployment(pod("web", "100m"), size));
        },
        answer: |size| placed(0, size),
    },
    Case {
        name: "tenant-taints",
        arguments: "simulate",
        cluster: tenants,
        answer: |size| placed(size, size),
    },
    Case {
        name: "soft-taints",
        arguments: "simulate",
        cluster: |size, write| {
            for n in 0..size {
                write(tainted_node(n, "DeletionCandidateOfClusterAutoscaler", "PreferNoSchedule"));
            }
            write(deployment(pod("web", "100m"), size));
        },
        answer: |size| placed(size, 0),
    },
    Case {
        name: "selected-volumes",
        arguments: "simulate",
        cluster: |size, write| {
            let by_label = |n| json!({"spec": {"selector": {"matchLabels": {"id": format!("v{n}")}}}});
            claimants(size, size / 2, by_label, write);
            (0..size / 2).for_each(|n| write(zonal_volume(n)));
        },
        answer: |size| placed(size / 2, 0),
    },
    Case {
        name: "zonal-volumes",
        arguments: "simulate",
        cluster: |size, write| {
            claimants(size, size, |_| json!({}), write);
            (0..size / 2).for_each(|n| write(zonal_volume(n)));
        },
        answer: |size| placed(size / 2, size / 2),
    },
    Case {
        name: "local-volumes",
        arguments: "simulate",
        cluster: |size, write| {
            claimants(size, size, |_| json!({}), write);
            (0..size / 2).for_each(|n| write(local_volume(&format!("v{n}"), &format!("node-{n}"))));
        },
        answer: |size| placed(size / 2, size / 2),
    },
    Case {
        name: "named-volumes",
        arguments: "simulate",
        cluster: |size, write| {
            claimants(size, size, |_| json!({}), write);
            for n in 0..size {
                let holder = json!({"spec": {"claimRef": {"namespace": "default", "name": format!("c{n}")}}});
                write(local_volume(&format!("v{n}"), &format!("node-{n}")).with(holder));
            }
        },
        answer: |size| placed(size, 0),
    },
    Case {
        name: "storage-capacity",
        arguments: "simulate",
        cluster: capacities,
        answer: |size| placed(size, 0),
    },
    Case {
        name: "daemon-sets",
        arguments: "simulate",
        cluster: |size, write| {
            (0..size).for_each(|n| write(zoned_node(n)));
            for name in (0..10).map(|n| format!("agent{n}")) {
                let spec = json!({"spec": {"template": pod(&name, "100m")}});
                write(object("apps/v1", "DaemonSet", &name).with(spec));
            }
        },
        answer: |size| placed(10 * size, 0),
    },
    Case {
        name: "capacity-spread",
        arguments: "capacity deploy/web",
        cluster: |size, write| {
            (0..size).for_each(|n| write(zoned_node(n)));
            let spread =
                per_node_term("web").with(json!({"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}));
            write(deployment(
                pod("web", "1").with(json!({"spec": {"topologySpreadConstraints": [spread]}})),
                1,
            ));
        },
        answer: |size| format!("Deployment default/web: room for {} more replicas", 16 * size),
    },
    Case {
        name: "explain",
        arguments: "explain picky",
        cluster: |size, write| {
            for n in 0..size {
                let label = json!({"metadata": {"labels": {format!("label-{n}"): "yes"}}});
                write(tainted_node(n, &format!("tenant-{n}"), "NoSchedule").with(label));
            }
            write(pod("picky", "17").with(json!({"spec": {"nodeSelector": {"label-x": "yes"}}})));
        },
        answer: |size| format!("default/picky is Pending: 0 of {size} nodes"),
    },
];

fn zone(n: usize) -> String {
    format!("zone-{}", n % 3)
}

fn zoned_node(n: usize) -> Value {
    node(&format!("node-{n}"), 16).with(json!({"metadata": {"labels": {ZONE: zone(n)}}}))
}

/// A node whose taint has a value that no other node's has.
fn tainted_node(n: usize, key: &str, effect: &str) -> Value {
    let taint = json!({"key": key, "value": (1_700_000_000 + n).to_string(), "effect": effect});
    zoned_node(n).with(json!({"spec": {"taints": [taint]}}))
}

/// A node that Cluster Autoscaler is about to remove.
pub fn leaving_node(n: usize) -> Value {
    tainted_node(n, "ToBeDeletedByClusterAutoscaler", "NoSchedule")
}

/// The part of an affinity term or a spread constraint that counts an app's pods on each node.
fn per_node_term(app: &str) -> Value {
    json!({"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": app}}})
}

fn deployment(template: Value, replicas: usize) -> Value {
    let name = template["metadata"]["name"].as_str().unwrap();
    object("apps/v1", "Deployment", name).with(json!({"spec": {"replicas": replicas, "template": template}}))
}

/// Nodes with `per_node` pods of one CPU each, from apps that may each lose one pod at a time.
fn budgeted_apps(nodes: usize, per_node: usize, apps: usize, write: Write<'_>) {
    (0..nodes).for_each(|n| write(zoned_node(n)));
    for n in 0..nodes * per_node {
        let app = format!("app{}", n % apps);
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "controller": true});
        let running = json!({
            "metadata": {"ownerReferences": [owner]},
            "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
        });
        write(pod(&format!("{app}-{n}"), "1").with(on(&format!("node-{}", n / per_node))).with(running));
    }
    for app in (0..apps).map(|n| format!("app{n}")) {
        let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": app}}});
        write(object("policy/v1", "PodDisruptionBudget", &app).with(json!({"spec": spec})));
    }
}

/// Full nodes, and for each a pod that must evict four others, whose replacements then stay Pending.
fn preemptors(nodes: usize, write: Write<'_>) {
    budgeted_apps(nodes, 16, 100, write);
    write(priority_class(10));
    write(deployment(pod("urgent", "4").with(priority(10)), nodes));
}

/// Each node has a taint with a key of its own, and two pods that tolerate it, of which one fits.
fn tenants(nodes: usize, write: Write<'_>) {
    for n in 0..nodes {
        let key = format!("tenant-{n}");
        write(tainted_node(n, &key, "NoSchedule"));
        let tolerant = json!({"spec": {"tolerations": [{"key": key, "operator": "Exists"}]}});
        write(pod(&format!("first-{n}"), "10").with(tolerant.clone()));
        write(pod(&format!("second-{n}"), "10").with(tolerant));
    }
}

fn zonal_volume(n: usize) -> Value {
    local_volume(&format!("v{n}"), "").with(json!({
        "metadata": {"labels": {"id": format!("v{n}")}},
        "spec": {"nodeAffinity": {"required": node_selector(ZONE, &zone(n))}},
    }))
}

/// Nodes, and pods that each have a claim of the class `local`, to which `more` adds.
fn claimants(nodes: usize, pods: usize, more: impl Fn(usize) -> Value, write: Write<'_>) {
    write(storage_class("local", "kubernetes.io/no-provisioner"));
    (0..nodes).for_each(|n| write(zoned_node(n)));
    for n in 0..pods {
        write(volume_claim(&format!("c{n}"), "local").with(more(n)));
        write(pod(&format!("db-{n}"), "100m").with(uses_volume(&format!("c{n}"))));
    }
}

/// Claims for a driver that publishes its free space for each node.
fn capacities(nodes: usize, write: Write<'_>) {
    claimants(nodes, nodes, |_| json!({"spec": {"storageClassName": "lvm"}}), write);
    write(storage_class("lvm", "lvm.example.com"));
    write(
        object("storage.k8s.io/v1", "CSIDriver", "lvm.example.com")
            .with(json!({"spec": {"storageCapacity": true}})),
    );
    for node in (0..nodes).map(|n| format!("node-{n}")) {
        let space = json!({"storageClassName": "lvm", "capacity": "1Ti", "nodeTopology": {"matchLabels": {HOST: node}}});
        write(object("storage.k8s.io/v1", "CSIStorageCapacity", &node).with(space));
    }
}
