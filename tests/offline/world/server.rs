//! As much of an API server as the scheduler's writes need: versions, preconditions and watches.

use std::collections::{BTreeMap, VecDeque};

use http::Method;
use kube_berth::model::{Change, Key, Kind, Object, items};
use serde_json::{Value, json};

use crate::support::objects::{Merge, try_decode};
use crate::support::random::clean;
use crate::twin::Twin;

pub struct Request {
    pub method: Method,
    pub kind: Kind,
    pub key: Key,
    /// The subresource, if any.
    pub part: String,
    pub body: Value,
    /// For a call to the extender, the index of its verb.
    pub verb: Option<usize>,
}

impl Request {
    /// `None` unless the path names an object of a kind that the scheduler watches.
    pub fn parse(method: Method, path: &str, body: Value) -> Option<Self> {
        let words: Vec<_> = path.split('/').collect();
        let at = words.iter().position(|word| word.starts_with("v1"))? + 1;
        let (namespace, rest) =
            if words[at] == "namespaces" { (words[at + 1], &words[at + 2..]) } else { ("", &words[at..]) };
        let kind =
            *Kind::ALL.iter().find(|kind| kind.plural() == rest[0] && path.contains(kind.api_version()))?;
        // An object that is being created is named only in the body.
        let key = Key::new(namespace, rest.get(1).copied().or(body["metadata"]["name"].as_str())?);
        Some(Self { method, kind, key, part: rest.iter().skip(2).copied().collect(), body, verb: None })
    }

    /// The UID of the pod that it binds.
    pub fn binds(&self) -> Option<&str> {
        self.body["metadata"]["uid"].as_str().filter(|_| self.part == "binding")
    }
}

#[derive(Clone, Default)]
pub struct Server {
    objects: BTreeMap<(Kind, Key), Value>,
    /// The same objects, decoded.
    pub truth: Twin,
    /// What each watch has yet to deliver.
    pub watches: BTreeMap<Kind, VecDeque<Change>>,
    version: u64,
    /// How many objects have ever been made. A restore does not wind it back, since no UID is used twice.
    created: u64,
}

pub fn terminating() -> Value {
    json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}})
}

impl Server {
    pub fn get(&self, kind: Kind, key: &Key) -> Option<&Value> {
        self.objects.get(&(kind, key.clone()))
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = (&Key, &Value)> {
        let from = self.objects.range((kind, Key::default())..);
        from.take_while(move |((other, _), _)| *other == kind).map(|((_, key), object)| (key, object))
    }

    /// Like the real server, it gives no new version for a write that changes nothing.
    pub fn put(&mut self, object: Value) -> Value {
        let (mut object, name) = (clean(object), |object: &Value, part| {
            object["metadata"][part].as_str().unwrap_or("").to_owned()
        });
        let kind =
            Kind::find(object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap()).unwrap();
        let key = Key::new(name(&object, "namespace"), name(&object, "name"));
        if self.get(kind, &key) != Some(&object) {
            self.version += 1;
            object["metadata"]["resourceVersion"] = self.version.to_string().into();
            if object["metadata"]["uid"].is_null() {
                self.created += 1;
                object["metadata"]["uid"] = format!("uid-{}", self.created).into();
            }
            self.announce(kind, Change::Upsert(try_decode(&object).unwrap()));
            self.objects.insert((kind, key), object.clone());
        }
        object
    }

    pub fn delete(&mut self, kind: Kind, key: &Key) {
        if self.objects.remove(&(kind, key.clone())).is_some() {
            self.announce(kind, Change::Remove(kind, key.clone()));
        }
    }

    /// The pod leaves the watch of pods, and enters that of finished ones.
    pub fn succeed(&mut self, key: &Key) {
        let Some(pod) = self.get(Kind::Pod, key).cloned() else { return };
        let pod = pod.with(json!({"status": {"phase": "Succeeded"}}));
        self.delete(Kind::Pod, key);
        self.announce(
            Kind::FinishedPod,
            Change::Upsert(Object::from_value(Kind::FinishedPod, &pod).unwrap()),
        );
        self.objects.insert((Kind::FinishedPod, key.clone()), pod);
    }

    pub fn restore(&mut self, backup: Self) {
        *self = Self { watches: BTreeMap::new(), created: self.created, ..backup };
    }

    fn announce(&mut self, kind: Kind, change: Change) {
        self.truth.apply(&change);
        self.watches.entry(kind).or_default().push_back(change);
    }

    pub fn list(&mut self, kind: Kind) -> Vec<Change> {
        self.watches.remove(&kind);
        let keys = || self.all(kind).map(|(key, _)| key.clone());
        let listed = keys().map(|key| Change::Upsert(self.truth.objects[&(kind, key)].clone()));
        [Change::Relist(kind)]
            .into_iter()
            .chain(listed)
            .chain([Change::Retain(kind, keys().collect())])
            .collect()
    }

    /// The object, or the code of the refusal.
    pub fn answer(&mut self, Request { method, kind, key, part, body, .. }: &Request) -> Result<Value, u16> {
        if *method == Method::POST && part.is_empty() {
            return if self.get(*kind, key).is_some() { Err(409) } else { Ok(self.put(body.clone())) };
        }
        let mut object = self.get(*kind, key).ok_or(404u16)?.clone();
        let wanted = if *method == Method::DELETE { &body["preconditions"] } else { &body["metadata"] };
        if ["uid", "resourceVersion"]
            .iter()
            .any(|f| !wanted[f].is_null() && wanted[f] != object["metadata"][f])
        {
            return Err(409);
        }
        let is_settled =
            !object["spec"]["nodeName"].is_null() || !object["metadata"]["deletionTimestamp"].is_null();
        let changed = match (method.as_str(), part.as_str()) {
            ("GET", _) => return Ok(object),
            ("POST", "binding") if is_settled => return Err(409),
            ("POST", "binding") => object.with(
                json!({"spec": {"nodeName": body["target"]["name"]}, "status": {"nominatedNodeName": null}}),
            ),
            ("DELETE", _)
                if *kind != Kind::Pod && items(&object["metadata"]["finalizers"]).next().is_none() =>
            {
                self.delete(*kind, key);
                return Ok(object);
            }
            ("DELETE", _) => object.with(terminating()),
            ("PUT", "status") => {
                object["status"] = body["status"].clone();
                object
            }
            ("PUT", _) => {
                let mut changed = body.clone();
                changed["status"] = object["status"].take();
                changed
            }
            ("PATCH", "") => object.with(json!({"status": body["status"]})),
            ("PATCH", "status") => {
                let mut conditions: BTreeMap<_, _> = BTreeMap::new();
                for condition in
                    [&object, body].into_iter().flat_map(|from| items(&from["status"]["conditions"]))
                {
                    let old: &mut Value = conditions.entry(condition["type"].to_string()).or_default();
                    *old = old.take().with(condition.clone());
                }
                let conditions: Vec<_> = conditions.into_values().collect();
                object.with(json!({"status": body["status"].clone().with(json!({"conditions": conditions}))}))
            }
            other => panic!("the model has no answer for {other:?}"),
        };
        Ok(self.put(changed))
    }
}
