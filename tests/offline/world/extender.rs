//! A model extender with all four verbs. It dislikes every fourth node, whatever the pod.

use http::Method;
use kube_berth::model::{Key, Kind, Pod, hash_of, items};
use serde_json::{Map, Value, json};

use super::server::{Request, Server};
use crate::support::client::text;

pub const VERBS: [&str; 4] = ["filter", "prioritize", "preempt", "bind"];
const RESOURCE: &str = "example.com/widget";

pub fn settings() -> Value {
    json!({
        "urlPrefix": "http://127.0.0.1:1", "nodeCacheCapable": true, "weight": 1,
        "filterVerb": "filter", "prioritizeVerb": "prioritize", "preemptVerb": "preempt", "bindVerb": "bind",
        "managedResources": [{"name": RESOURCE}],
    })
}

/// Makes the pod name the extender's resource. It asks for none, so the twin need know nothing of it.
pub fn involve(mut pod: Value) -> Value {
    pod["spec"]["containers"][0]["resources"]["requests"][RESOURCE] = "0".into();
    pod
}

pub fn is_involved(pod: &Pod) -> bool {
    pod.pending.as_ref().is_some_and(|pending| pending.zero_resources.iter().any(|name| name == RESOURCE))
}

/// Whether the extender would let the pod onto the node, or has no say.
pub fn allows(pod: &Pod, node: &str) -> bool {
    !is_involved(pod) || likes(node)
}

fn likes(node: &str) -> bool {
    !node.trim_start_matches("node-").parse().is_ok_and(|number: u32| number.is_multiple_of(4))
}

/// A call to `bind` becomes the Binding that the extender will send, so that it is checked like any other.
pub fn parse(path: &str, body: Value) -> Request {
    let verb = VERBS.iter().position(|verb| *verb == &path[1..]);
    let mut request = Request {
        method: Method::POST,
        kind: Kind::Pod,
        key: Key::default(),
        part: path[1..].into(),
        body,
        verb,
    };
    if request.part == "bind" {
        let body = &request.body;
        request.key = Key::new(text(&body["PodNamespace"]), text(&body["PodName"]));
        request.body = json!({"metadata": {"uid": body["PodUID"]}, "target": {"name": body["Node"]}});
        request.part = "binding".into();
    }
    request
}

pub fn answer(server: &mut Server, request: &Request) -> Result<Value, u16> {
    let names = || items(&request.body["NodeNames"]).map(text);
    Ok(match request.part.as_str() {
        "filter" => {
            let (liked, disliked): (Vec<_>, Vec<_>) = names().partition(|name| likes(name));
            let failed: Map<_, _> =
                disliked.into_iter().map(|name| (name.into(), "disliked".into())).collect();
            json!({"NodeNames": liked, "FailedNodes": failed})
        }
        "prioritize" => names().map(|name| json!({"Host": name, "Score": hash_of(name) % 11})).collect(),
        "preempt" => {
            let mut choices = request.body["NodeNameToMetaVictims"].as_object().unwrap().clone();
            choices.retain(|name, _| likes(name));
            json!({"NodeNameToMetaVictims": choices})
        }
        // An extender passes on the API server's refusal as text, in a reply that is itself a success.
        _ => match server.answer(request) {
            Ok(_) => json!({}),
            Err(code) => json!({"Error": format!("the API server said {code}")}),
        },
    })
}
