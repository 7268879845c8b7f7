//! Calls to scheduler extenders. Each has its own bound, so a slow one delays only the pods that need it.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use http::Method;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{Api, ApiError, Complaints, Fence, RawObjects};
use crate::config::Extender;
use crate::engine::{
    Answer, CALLS_PER_EXTENDER, Candidate, NodeAdvice, PassedNode, Placement, Question, RefusedNode,
    VictimAdvice,
};
use crate::model::{Key, Kind, Map, Pod, Set, Str, items};

const DEFAULT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(5);

/// One extender, with its client and the permits that bound its calls.
struct Remote {
    settings: Extender,
    api: Api,
    calls: Semaphore,
}

/// The configured extenders. It turns the engine's questions into their wire format, and combines their replies.
pub struct Extenders {
    /// Ignorable ones last.
    remotes: Vec<Remote>,
    pub raw: Arc<RawObjects>,
    complaints: Arc<Complaints>,
}

/// Go matches the keys of a reply whatever their case.
fn field<'a>(reply: &'a Value, name: &str) -> &'a Value {
    let mut fields = reply.as_object().into_iter().flatten();
    fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or(&Value::Null, |(_, value)| value)
}

fn stated_error(reply: &Value) -> Option<&str> {
    field(reply, "Error").as_str().filter(|error| !error.is_empty())
}

impl Remote {
    fn new(settings: &Extender, mut api: Api, fence: &Arc<Fence>) -> Self {
        api.timeout =
            Some(settings.http_timeout.0).filter(|timeout| !timeout.is_zero()).unwrap_or(DEFAULT_TIMEOUT);
        api.fence = Some(Arc::clone(fence));
        Self { settings: settings.clone(), api, calls: Semaphore::new(CALLS_PER_EXTENDER) }
    }

    /// The body is built only once the call may start, since it can hold every node.
    async fn call(&self, verb: &str, body: impl FnOnce() -> Value) -> Result<Value, ApiError> {
        let _permit = self.calls.acquire().await;
        self.post(verb, &body()).await
    }

    /// The caller holds one of the extender's permits.
    async fn post(&self, verb: &str, body: &Value) -> Result<Value, ApiError> {
        let reply = self.api.send(Method::POST, &format!("/{verb}"), body).await?;
        let reply = serde_json::from_slice(&reply).map_err(ApiError::unreadable)?;
        match stated_error(&reply) {
            Some(error) => Err(ApiError::refusal(error)),
            None => Ok(reply),
        }
    }
}

impl Extenders {
    pub fn new(
        settings: &[Extender],
        fence: &Arc<Fence>,
        complaints: Arc<Complaints>,
    ) -> anyhow::Result<Self> {
        Self::connected_by(Api::for_extender, settings, fence, complaints)
    }

    /// Like [`new`](Self::new), with clients of the caller's making.
    #[doc(hidden)]
    pub fn connected_by(
        connect: impl Fn(&Extender) -> anyhow::Result<Api>,
        settings: &[Extender],
        fence: &Arc<Fence>,
        complaints: Arc<Complaints>,
    ) -> anyhow::Result<Self> {
        let mut remotes = Vec::new();
        for (index, extender) in settings.iter().enumerate() {
            let api = connect(extender).with_context(|| format!("extenders[{index}]"))?;
            remotes.push(Remote::new(extender, api, fence));
        }
        remotes.sort_by_key(|remote| remote.settings.ignorable);
        let uncached = || settings.iter().filter(|extender| !extender.node_cache_capable);
        let raw = RawObjects {
            keeps_pending_pods: !settings.is_empty(),
            keeps_placed_pods: uncached().any(|extender| !extender.preempt_verb.is_empty()),
            keeps_nodes: uncached().any(Extender::judges_nodes),
            ..RawObjects::default()
        };
        Ok(Self { remotes, raw: Arc::new(raw), complaints })
    }

    fn interested<'a>(
        &'a self,
        pod: &'a Pod,
        verb: fn(&Extender) -> &str,
    ) -> impl Iterator<Item = (&'a Remote, &'a str)> {
        let remotes = self.remotes.iter().map(move |remote| (remote, verb(&remote.settings)));
        remotes.filter(|(remote, verb)| !verb.is_empty() && remote.settings.wants(pod))
    }

    fn whole(&self, pod: &Pod) -> Value {
        json!(self.raw.get(Kind::Pod, pod.key.clone()))
    }

    /// `None` if the call failed and the extender may be ignored.
    fn tolerate(
        &self,
        remote: &Remote,
        reply: Result<Value, ApiError>,
        is_ignorable: bool,
    ) -> Result<Option<Value>, String> {
        match reply {
            Ok(reply) => Ok(Some(reply)),
            Err(error) if is_ignorable => {
                self.complaints.say(remote.api.server.clone(), || {
                    format!("ignoring the extender at {}: {error}", remote.api.server)
                });
                Ok(None)
            }
            Err(error) => Err(error.to_string()),
        }
    }

    pub(super) async fn consult(&self, pod: &Pod, question: Question) -> Result<Answer, String> {
        match question {
            Question::Nodes(nodes) => self.judge_nodes(pod, nodes).await.map(Answer::Nodes),
            Question::Victims(candidates) => self.judge_victims(pod, &candidates).await.map(Answer::Victims),
        }
    }

    fn node_arguments(&self, remote: &Remote, pod: &Pod, names: &[Str]) -> Value {
        if remote.settings.node_cache_capable {
            return json!({"Pod": self.whole(pod), "Nodes": null, "NodeNames": names});
        }
        let nodes: Vec<_> =
            names.iter().filter_map(|name| self.raw.get(Kind::Node, Key::global(name.clone()))).collect();
        json!({"Pod": self.whole(pod), "Nodes": {"metadata": {}, "items": nodes}, "NodeNames": null})
    }

    async fn judge_nodes(&self, pod: &Pod, offered: Vec<Str>) -> Result<NodeAdvice, String> {
        let mut names = offered.clone();
        let refused = self.filter(pod, &mut names).await?;
        // With one node left there is nothing to choose.
        let scores = if names.len() > 1 { self.prioritize(pod, &names).await? } else { Map::default() };
        let passed =
            names.into_iter().map(|node| PassedNode { bonus: scores.get(&node).copied().unwrap_or(0), node });
        Ok(NodeAdvice { offered, passed: passed.collect(), refused })
    }

    /// Leaves in `names` the nodes that every extender passes, and returns the refusals that came with a reason.
    async fn filter(&self, pod: &Pod, names: &mut Vec<Str>) -> Result<Vec<RefusedNode>, String> {
        let mut refused = Vec::new();
        for (remote, verb) in self.interested(pod, |extender| &extender.filter_verb).collect::<Vec<_>>() {
            if names.is_empty() {
                break;
            }
            let reply = remote.call(verb, || self.node_arguments(remote, pod, names)).await;
            let Some(reply) = self.tolerate(remote, reply, remote.settings.ignorable)? else { continue };
            let whole = items(field(field(&reply, "Nodes"), "items")).map(|node| &node["metadata"]["name"]);
            let kept: Set<_> =
                items(field(&reply, "NodeNames")).chain(whole).filter_map(Value::as_str).collect();
            names.retain(|name| kept.contains(name.as_str()));
            for (list, is_unresolvable) in [("FailedAndUnresolvableNodes", true), ("FailedNodes", false)] {
                let refusals = field(&reply, list)
                    .as_object()
                    .into_iter()
                    .flatten()
                    .filter(|(name, _)| !kept.contains(name.as_str()));
                for (name, why) in refusals {
                    let reason = why.as_str().unwrap_or_default().into();
                    refused.push(RefusedNode { node: name.into(), reason, is_unresolvable });
                }
            }
        }
        Ok(refused)
    }

    /// Adds up the extenders' weighted scores. As in kube-scheduler, one that fails here is only left out.
    async fn prioritize(&self, pod: &Pod, names: &[Str]) -> Result<Map<Str, i64>, String> {
        let mut scores: Map<Str, i64> = Map::default();
        for (remote, verb) in self.interested(pod, |extender| &extender.prioritize_verb).collect::<Vec<_>>() {
            let reply = remote.call(verb, || self.node_arguments(remote, pod, names)).await;
            for entry in items(&self.tolerate(remote, reply, true)?.unwrap_or_default()) {
                // Bounded so that no reply can overflow a node's total.
                let score =
                    field(entry, "Score").as_i64().unwrap_or(0).saturating_mul(remote.settings.weight);
                let total =
                    scores.entry(field(entry, "Host").as_str().unwrap_or_default().into()).or_default();
                *total = total.saturating_add(score.saturating_mul(10)).clamp(-(1 << 50), 1 << 50);
            }
        }
        Ok(scores)
    }

    async fn judge_victims(&self, pod: &Pod, candidates: &[Candidate]) -> Result<Vec<VictimAdvice>, String> {
        let known: Map<_, _> =
            candidates.iter().flat_map(|c| &c.victims).map(|victim| (&victim.uid, victim)).collect();
        let advice = |candidate: &Candidate| VictimAdvice {
            node: candidate.node.clone(),
            uids: candidate.victims.iter().map(|victim| victim.uid.clone()).collect(),
            violations: candidate.harm.violations,
        };
        let mut choices: Vec<_> = candidates.iter().map(advice).collect();
        for (remote, verb) in self.interested(pod, |extender| &extender.preempt_verb).collect::<Vec<_>>() {
            let is_brief = remote.settings.node_cache_capable;
            let victim = |uid: &Str| match known.get(uid) {
                Some(victim) if !is_brief => self.whole(victim),
                _ => json!({"UID": uid, "metadata": {"uid": uid}}),
            };
            let entry = |choice: &VictimAdvice| json!({"Pods": choice.uids.iter().map(victim).collect::<Vec<_>>(), "NumPDBViolations": choice.violations});
            let by_node =
                || choices.iter().map(|choice| (&choice.node, entry(choice))).collect::<BTreeMap<_, _>>();
            let list = if is_brief { "NodeNameToMetaVictims" } else { "NodeNameToVictims" };
            let reply = remote.call(verb, || json!({"Pod": self.whole(pod), list: by_node()})).await;
            let Some(reply) = self.tolerate(remote, reply, remote.settings.ignorable)? else { continue };
            let approved = field(&reply, "NodeNameToMetaVictims").as_object().into_iter().flatten().map(
                |(node, entry)| VictimAdvice {
                    node: node.into(),
                    uids: items(field(entry, "Pods"))
                        .filter_map(|pod| field(pod, "UID").as_str().map(Into::into))
                        .collect(),
                    violations: field(entry, "NumPDBViolations").as_u64().unwrap_or(0) as usize,
                },
            );
            choices = approved.collect();
        }
        Ok(choices)
    }

    pub(super) fn binds(&self, pod: &Pod) -> bool {
        self.interested(pod, |extender| &extender.bind_verb).next().is_some()
    }

    /// `None` if no extender binds this pod. The call may have to wait its turn, so `may_send` has the last word.
    pub(super) async fn bind(
        &self,
        Placement { pod, node, .. }: &Placement,
        may_send: impl FnOnce() -> Result<(), ApiError>,
    ) -> Option<Result<(), ApiError>> {
        let (remote, verb) = self.interested(pod, |extender| &extender.bind_verb).next()?;
        let _permit = remote.calls.acquire().await;
        if let Err(refusal) = may_send() {
            return Some(Err(refusal));
        }
        let body = json!({"PodName": pod.key.name, "PodNamespace": pod.key.namespace, "PodUID": pod.uid, "Node": node});
        Some(remote.post(verb, &body).await.map(drop))
    }
}
