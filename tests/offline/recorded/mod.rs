//! Compares the engine with answers recorded from kube-scheduler 1.36.3. The README beside this file has the format.
//!
//! Each family named in `families!` has a test. `RECORDED` runs any family whether it is listed or not, or only
//! those of its cases whose names start as given:
//!
//! ```sh
//! cargo test --test offline recorded::device_taints
//! RECORDED=device-taints cargo test --test offline recorded::chosen
//! RECORDED=device-taints/rule-,image-volumes cargo test --test offline recorded::chosen
//! RECORDED=all cargo test --test offline recorded::chosen
//! ```

mod answer;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};

use serde::Deserialize;
use serde_json::Value;

use crate::support::repository;

const FOLDER: &str = "tests/offline/recorded/1.36.3";

macro_rules! families {
    ($($family:ident,)*) => {$(
        #[test]
        fn $family() {
            assert_agreement(&cases(&stringify!($family).replace('_', "-")));
        }
    )*};
}

families! {
    balanced_allocation,
    broken_pools,
    comparison_tolerations,
    consumable_capacity,
    declared_features,
    device_taints,
    extended_resources,
    first_available,
    image_volumes,
    partitionable_devices,
    pod_level_resize,
    storage_capacity_scoring,
    volume_limit_scaling,
}

/// One pod, the cluster that it met, and what kube-scheduler did with it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Case {
    /// `FAMILY/VARIANT-SEED`, once it has been read.
    name: String,
    #[serde(default)]
    feature_gates: BTreeMap<String, bool>,
    profile: Option<Value>,
    objects: Vec<Value>,
    pod: Value,
    expect: Value,
}

fn cases(family: &str) -> Vec<Case> {
    let file = std::fs::File::open(repository(&format!("{FOLDER}/{family}.jsonl.gz"))).unwrap();
    let lines = BufReader::new(flate2::read::GzDecoder::new(file)).lines();
    let cases = lines.map(|line| serde_json::from_str::<Case>(&line.unwrap()).unwrap());
    cases.map(|case| Case { name: format!("{family}/{}", case.name), ..case }).collect()
}

fn all_cases() -> Vec<Case> {
    let files = std::fs::read_dir(repository(FOLDER)).unwrap().map(|entry| entry.unwrap().file_name());
    let files: BTreeSet<_> = files.map(|name| name.into_string().unwrap()).collect();
    files.iter().flat_map(|name| cases(name.trim_end_matches(".jsonl.gz"))).collect()
}

/// Adds a line for each place where the two answers differ.
fn compare(path: &str, theirs: &Value, ours: &Value, differences: &mut Vec<String>) {
    if let (Some(their_fields), Some(our_fields)) = (theirs.as_object(), ours.as_object()) {
        for name in their_fields.keys().chain(our_fields.keys()).collect::<BTreeSet<_>>() {
            compare(&format!("{path}.{name}"), &theirs[name], &ours[name], differences);
        }
    } else if theirs != ours {
        differences.push(format!("  {path}\n    upstream: {theirs}\n    ours:     {ours}"));
    }
}

fn assert_agreement(cases: &[Case]) {
    assert!(!cases.is_empty(), "no recorded case has such a name");
    let mut reports = Vec::new();
    for case in cases {
        let mut differences = Vec::new();
        match std::panic::catch_unwind(|| answer::ours(case)) {
            Ok(ours) => compare("expect", &answer::upstreams(case), &ours, &mut differences),
            Err(_) => differences.push("  panicked, as shown above".into()),
        }
        if !differences.is_empty() {
            reports.push(format!("{}\n{}", case.name, differences.join("\n")));
        }
    }
    assert!(reports.is_empty(), "{}\n{} of {} cases differ", reports.join("\n"), reports.len(), cases.len());
}

/// Without `RECORDED`, this only checks that no case has been lost.
#[test]
fn chosen() {
    let mut cases = all_cases();
    assert_eq!(cases.len(), 520);
    if let Ok(wanted) = std::env::var("RECORDED") {
        let wanted = wanted.replace('_', "-");
        cases.retain(|case| wanted == "all" || wanted.split(',').any(|start| case.name.starts_with(start)));
        assert_agreement(&cases);
    }
}
