//! A blocking client for a test's own API server.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use futures::StreamExt;
use http::Method;
use kube_berth::cluster::{Api, ApiError, Source};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
});

pub struct Client(pub Arc<Api>);

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// A namespaced object must state its namespace.
pub fn collection_of(object: &Value) -> String {
    let (version, kind) = (text(&object["apiVersion"]), text(&object["kind"]).to_lowercase());
    let plural = kind.strip_suffix('y').map_or_else(
        || kind.clone() + if kind.ends_with('s') { "es" } else { "s" },
        |stem| format!("{stem}ies"),
    );
    let scope = object["metadata"]["namespace"]
        .as_str()
        .map(|namespace| format!("namespaces/{namespace}/"))
        .unwrap_or_default();
    format!("/{}/{version}/{scope}{plural}", if version == "v1" { "api" } else { "apis" })
}

pub fn path_of(object: &Value) -> String {
    format!("{}/{}", collection_of(object), name(object))
}

impl Client {
    pub fn new(kubeconfig: &Path) -> Self {
        let source = Source { kubeconfig: Some(kubeconfig.into()), ..Source::default() };
        Self(Arc::new(RUNTIME.block_on(Api::connect(&source)).unwrap()))
    }

    pub fn try_get(&self, path: &str) -> Result<Value, ApiError> {
        RUNTIME.block_on(self.0.get(path))
    }

    pub fn try_send(&self, method: Method, path: &str, body: &Value) -> Result<Value, ApiError> {
        RUNTIME.block_on(self.0.exchange(method, path, body))
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.try_get(path).unwrap()
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        let list = self.get(path);
        let mut items = list["items"].as_array().cloned().unwrap_or_default();
        for item in &mut items {
            (item["apiVersion"], item["kind"]) =
                (list["apiVersion"].clone(), text(&list["kind"]).trim_end_matches("List").into());
        }
        items
    }

    #[track_caller]
    pub fn patch(&self, path: &str, patch: Value) -> Value {
        self.try_send(Method::PATCH, path, &patch).unwrap()
    }

    /// Also writes the status, which creation drops for most kinds.
    pub async fn create_async(&self, object: &Value) -> Result<Value, ApiError> {
        let created = self.0.exchange(Method::POST, &collection_of(object), object).await?;
        if object["status"].is_null() || object["kind"] == "Node" {
            return Ok(created);
        }
        self.0
            .exchange(Method::PATCH, &(path_of(object) + "/status"), &json!({"status": object["status"]}))
            .await
    }

    pub fn create(&self, object: &Value) -> Value {
        RUNTIME.block_on(self.create_async(object)).unwrap_or_else(|error| panic!("{error}: {object}"))
    }

    pub fn create_all(&self, objects: impl IntoIterator<Item = Value>) {
        let creations = futures::stream::iter(objects).for_each_concurrent(32, async |object| {
            self.create_async(&object).await.unwrap_or_else(|error| panic!("{error}: {object}"));
        });
        RUNTIME.block_on(creations);
    }

    /// At once, since no kubelet will confirm that a pod has stopped.
    #[track_caller]
    pub fn delete(&self, path: &str) {
        let result = self.try_send(
            Method::DELETE,
            path,
            &json!({"gracePeriodSeconds": 0, "propagationPolicy": "Background"}),
        );
        assert!(result.as_ref().err().is_none_or(|error| error.code() == Some(404)), "{result:?}");
    }
}
