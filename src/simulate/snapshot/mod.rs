//! `snapshot`: everything that the read-only commands read, as one `List` that is safe to pass around.
//!
//! Its first item is a ConfigMap that states the format and how much of the cluster was seen. Every later release
//! must read every earlier format: `tests/offline/samples` has one of each.

mod fields;

use std::io::Read;

use serde_json::{Map, Value, json};

use super::input::{self, InputError, Origin, Sink, Source};
use super::kinds::ReadKind;
use super::workloads::custom;
use super::{Collection, Coverage, text};
use crate::model::Release;
pub(super) use fields::Stripper;

const HEADER_NAME: &str = "kube-berth-snapshot";
const FORMAT: u32 = 1;

/// The objects that have been read so far, each already stripped.
pub struct Snapshot {
    /// Makes the digests of one snapshot useless for guessing at another's templates.
    salt: String,
    /// As compact JSON, which takes a fraction of the memory.
    items: Vec<String>,
    coverage: Coverage,
}

/// What a snapshot's first item says, or `None` for any other object.
pub(super) fn read_header(object: &Value) -> Option<Result<Coverage, String>> {
    if object["kind"] != "ConfigMap" || object["metadata"]["name"] != HEADER_NAME {
        return None;
    }
    let data = &object["data"];
    let format = data["format"].as_u64().or_else(|| text(&data["format"]).parse().ok());
    if format.is_none_or(|format| format > FORMAT.into()) {
        return Some(Err(format!(
            "data.format: this snapshot has the format {}, which needs a later kube-berth",
            data["format"]
        )));
    }
    let words = |name: &str| text(&data[name]).split_whitespace();
    Some(Ok(Coverage {
        kinds: words("kinds").map(Into::into).collect(),
        forbidden: words("forbidden").map(Into::into).collect(),
        only_namespace: words("onlyNamespace").next().map(Into::into),
        release: Release::parse(text(&data["release"])),
        is_real: false,
    }))
}

impl Snapshot {
    pub fn new(salt: String) -> Self {
        Self { salt, items: Vec::new(), coverage: Coverage::default() }
    }

    fn header(&self) -> Value {
        let Coverage { kinds, forbidden, only_namespace, release, .. } = &self.coverage;
        let data = json!({
            "format": FORMAT.to_string(),
            "kinds": Vec::from_iter(kinds.iter().map(|kind| kind.as_str())).join(" "),
            "forbidden": forbidden.join(" "),
            "onlyNamespace": only_namespace.as_deref().unwrap_or_default(),
            "release": release.map(|release| format!("v{release}")).unwrap_or_default(),
        });
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": HEADER_NAME}, "data": data})
    }

    /// The items of the `List`, each as JSON.
    pub fn into_items(self) -> impl Iterator<Item = String> {
        [self.header().to_string()].into_iter().chain(self.items)
    }
}

impl Sink for Snapshot {
    fn object(&mut self, object: Value, source: Source<'_>) -> Result<(), InputError> {
        if let Some(coverage) = read_header(&object) {
            self.coverage.merge(coverage.map_err(|cause| source.locate("data").error(cause))?);
            return Ok(());
        }
        let (version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
        if ReadKind::find(version, kind).is_some() {
            self.coverage.kinds.insert(kind.into());
            let stripper =
                Stripper { salt: &self.salt, keeps_verdicts: self.coverage.only_namespace.is_some() };
            self.items.push(stripper.object(&object).to_string());
        } else if custom::makes_pods(kind, &object) {
            // Enough is kept for an answer to say that it was not simulated.
            let metadata = &object["metadata"];
            let metadata = json!({"name": metadata["name"], "namespace": metadata["namespace"]});
            self.items.push(json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": {"containers": [{}]}}).to_string());
        }
        Ok(())
    }
}

impl Collection for Snapshot {
    fn empty(&self) -> Self {
        let coverage =
            Coverage { only_namespace: self.coverage.only_namespace.clone(), ..Coverage::default() };
        Self { coverage, ..Self::new(self.salt.clone()) }
    }

    fn read(&mut self, file: &str, reader: impl Read) -> Result<(), InputError> {
        input::read(file, reader, self)
    }

    fn read_listed(&mut self, api_version: &str, kind: &str, json: &str) -> Result<(), InputError> {
        let origin = Origin::cluster();
        let mut fields: Map<String, Value> =
            serde_json::from_str(json).map_err(|error| origin.error(error))?;
        fields.extend([("apiVersion".into(), api_version.into()), ("kind".into(), kind.into())]);
        self.object(fields.into(), Source { origin: &origin, text: "", prefix: "" })
    }

    fn count(&self) -> usize {
        self.items.len()
    }

    fn overlay(&mut self, top: Self) {
        self.items.extend(top.items);
        self.coverage.merge(top.coverage);
    }

    fn coverage(&mut self) -> &mut Coverage {
        &mut self.coverage
    }
}
