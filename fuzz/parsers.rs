//! Each parser that reads what users or the cluster wrote. None may panic, hang or exhaust memory.

use std::sync::Arc;
use std::time::Duration;

use kube_berth::config::{Config, Document, GoDuration};
use kube_berth::engine::{Engine, Options, Verdict};
use kube_berth::model::{Change, Kind, Object, Quantity};
use kube_berth::simulate::{Inventory, NodeChoice, WhatIf};
use serde_json::{Value, json};

pub struct Parser {
    pub name: &'static str,
    pub accepts: fn(&[u8]) -> bool,
    /// Inputs that it accepts.
    pub samples: fn() -> Vec<String>,
}

const MANIFESTS: [&str; 7] = [
    include_str!("../examples/devices.yaml"),
    include_str!("../examples/eviction.yaml"),
    include_str!("../examples/local-volumes.yaml"),
    include_str!("../examples/preferred-nodes.yaml"),
    include_str!("../examples/spread.yaml"),
    include_str!("../examples/web-and-cache.yaml"),
    include_str!("../examples/nodes/pools.yaml"),
];

pub const PARSERS: &[Parser] = &[
    Parser { name: "quantity", accepts: quantity, samples: || words("500m|1.5Gi|-2e3|+.1E|7") },
    Parser { name: "duration", accepts: duration, samples: || words("1m30s|1.5h|250µs|0") },
    Parser {
        name: "what-if",
        accepts: what_if,
        samples: || words("a in (b,c),!d,e!=f:key=value:NoSchedule|pool=a:3|n1:disk-|deploy/web=5"),
    },
    Parser { name: "config", accepts: config, samples: config_samples },
    Parser { name: "yaml", accepts: manifests, samples: || MANIFESTS.map(String::from).into() },
    Parser {
        name: "json",
        accepts: manifests,
        samples: || {
            let list = |yaml| json!({"apiVersion": "v1", "kind": "List", "items": documents(yaml)});
            MANIFESTS.map(|yaml| format!("{:#}", list(yaml))).into()
        },
    },
    Parser { name: "objects", accepts: objects, samples: object_samples },
    Parser {
        name: "cel",
        accepts: cel,
        samples: || {
            words(
                "device.attributes['gpu.example.com'].model in ['a100', 't4'] && device.driver.matches('^g')|\
                 device.capacity[device.driver].memory.add(quantity('1Gi')).compareTo(quantity('40Gi')) >= 0|\
                 cel.bind(a, device.attributes[device.driver], has(a.numa) ? a.numa / 2 % 3 < 1 : false)|\
                 device.attributes[device.driver].firmware.isGreaterThan(semver('1.9.0'))|\
                 [1, 2].map(n, n * 2).exists(n, string(n).lowerAscii().startsWith('4'))",
            )
        },
    },
];

fn words(text: &str) -> Vec<String> {
    text.split('|').map(String::from).collect()
}

fn documents(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap()
}

fn text(input: &[u8]) -> &str {
    str::from_utf8(input).unwrap_or_default()
}

fn quantity(input: &[u8]) -> bool {
    let Ok(amount) = text(input).parse::<Quantity>() else { return false };
    assert!(amount.minus(amount) == Quantity::default() && amount.milli().abs() >= amount.whole().abs());
    assert!(!amount.is_whole() || Quantity::from_whole(amount.whole()) == amount);
    true
}

fn duration(input: &[u8]) -> bool {
    let Ok(duration) = text(input).parse::<GoDuration>() else { return false };
    let again: GoDuration = duration.to_string().parse().unwrap();
    assert!(again.0.abs_diff(duration.0) < Duration::from_millis(1));
    true
}

fn what_if(input: &[u8]) -> bool {
    let _ = text(input).parse::<NodeChoice>();
    let flags = [WhatIf::taint, WhatIf::untaint, WhatIf::label, WhatIf::add_nodes, WhatIf::scale];
    flags.map(|parse| parse(text(input)).is_ok()).contains(&true)
}

fn config(input: &[u8]) -> bool {
    let read =
        |text: &str| Document::parse(text).and_then(|document| Config::resolve(document, "kube-berth"));
    let Ok(config) = read(text(input)) else { return false };
    // What `--write-config-to` writes must open again.
    read(&config.to_value().to_string()).unwrap();
    schedule(config, cluster("true"));
    true
}

fn config_samples() -> Vec<String> {
    let whole = Config::named("kube-berth").unwrap().to_value();
    vec![
        include_str!("../examples/config/two-profiles.yaml").into(),
        serde_saphyr::to_string(&whole).unwrap(),
    ]
}

fn manifests(input: &[u8]) -> bool {
    Inventory::new("default").read("input", input).is_ok()
}

/// As the informer decodes, with the kind taken from the object.
fn decode(value: &Value) -> Option<Object> {
    let kind = Kind::find(value["apiVersion"].as_str()?, value["kind"].as_str()?)?;
    let salvage = || Object::salvage_pod(value, "unreadable").filter(|_| kind == Kind::Pod);
    Object::from_json(kind, &value.to_string()).ok().or_else(salvage)
}

/// Places the pods and takes everything away again. Returns whether any pod could be judged.
fn schedule(config: Config, values: Vec<Value>) -> bool {
    let mut engine = Engine::new(Arc::new(config), Options { takes_every_pod: true, ..Options::default() });
    let objects: Vec<_> = values.iter().filter_map(decode).collect();
    objects.iter().for_each(|object| engine.apply(Change::Upsert(object.clone()), Duration::ZERO));
    let is_judged = objects.iter().any(
        |object| matches!(object, Object::Pod(pod) if !matches!(engine.preview(pod), Verdict::Error(_))),
    );
    objects.iter().for_each(|_| _ = engine.schedule_next(Duration::ZERO));
    for (kind, key) in objects.iter().map(Object::id) {
        engine.apply(Change::Remove(kind, key), Duration::ZERO);
    }
    assert_eq!((engine.state().placed(), engine.state().nodes.len()), (0, 0));
    is_judged
}

fn objects(input: &[u8]) -> bool {
    let values = text(input).lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    schedule(Config::named("kube-berth").unwrap(), values)
}

/// Each example as the scheduler would see it, with a pod for each workload.
fn object_samples() -> Vec<String> {
    let seen = |mut value: Value| {
        if let Some(template) = value.pointer("/spec/template") {
            let (labels, name) = (&template["metadata"]["labels"], &value["metadata"]["name"]);
            let metadata = json!({"name": name, "labels": labels});
            value =
                json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]});
        }
        format!("{value}\n")
    };
    let with_cluster = |yaml| cluster("true").into_iter().chain(documents(yaml)).map(seen).collect();
    MANIFESTS.map(with_cluster).into()
}

fn cel(input: &[u8]) -> bool {
    schedule(Config::named("kube-berth").unwrap(), cluster(text(input)))
}

/// A node with one device, and a pod that claims a device for which `selector` holds.
fn cluster(selector: &str) -> Vec<Value> {
    let object = |version: &str, kind: &str, spec: Value| {
        let metadata = json!({"name": "a", "uid": "a", "labels": {"kubernetes.io/hostname": "a"}});
        let status = json!({"allocatable": {"cpu": "8", "memory": "32Gi", "pods": "110"}});
        json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec, "status": status})
    };
    let attributes =
        json!({"model": {"string": "a100"}, "numa": {"int": 1}, "firmware": {"version": "1.10.0"}});
    let slice = json!({
        "driver": "gpu.example.com", "nodeName": "a", "pool": {"name": "a", "generation": 1, "resourceSliceCount": 1},
        "devices": [{"name": "a", "attributes": attributes, "capacity": {"memory": {"value": "80Gi"}}}],
    });
    let request = json!({"name": "a", "exactly": {"deviceClassName": "a"}});
    let container = json!({"name": "a", "resources": {"requests": {"cpu": "1", "memory": "1Gi"}}});
    let claims = json!([{"name": "a", "resourceClaimName": "a"}]);
    vec![
        object("v1", "Node", json!({})),
        object("resource.k8s.io/v1", "ResourceSlice", slice),
        object(
            "resource.k8s.io/v1",
            "DeviceClass",
            json!({"selectors": [{"cel": {"expression": selector}}]}),
        ),
        object("resource.k8s.io/v1", "ResourceClaim", json!({"devices": {"requests": [request]}})),
        object("v1", "Pod", json!({"containers": [container], "resourceClaims": claims})),
    ]
}
