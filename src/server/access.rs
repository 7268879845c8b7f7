//! Who is calling, and whether they may. Both questions go to the API server, and both fail closed.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Context;
use arc_swap::ArcSwap;
use http::request::Parts;
use http::{Method, StatusCode, header};
use rustls::pki_types::CertificateDer;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::certificates::Authority;
use super::routes::{Response, reply};
use crate::cluster::{Api, ApiError, Complaints};

const AUTHORITIES: &str = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";
const TOKEN_REVIEWS: &str = "/apis/authentication.k8s.io/v1/tokenreviews";
const ACCESS_REVIEWS: &str = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
const REFRESH_INTERVAL: Duration = Duration::from_secs(30);
const MAX_REVIEWS: usize = 8;
const MAX_CACHED: usize = 512;
const MAX_QUESTION_BYTES: usize = 32 << 10;

#[derive(Clone, Debug, Default)]
pub struct AccessSettings {
    /// A trailing `*` makes one a prefix.
    pub open_paths: Vec<String>,
    pub client_ca_file: Option<PathBuf>,
    pub proxy_ca_file: Option<PathBuf>,
    pub proxy_names: Vec<String>,
    pub proxy_user_headers: Vec<String>,
    pub proxy_group_headers: Vec<String>,
    pub skips_lookup: bool,
    pub tolerates_lookup_failure: bool,
    pub token_ttl: Duration,
    pub allowed_ttl: Duration,
    pub denied_ttl: Duration,
}

#[derive(Default)]
struct Authorities {
    clients: Option<Authority>,
    /// A front proxy, which states the user in headers.
    proxy: Option<Authority>,
    proxy_names: Vec<String>,
    user_headers: Vec<String>,
    group_headers: Vec<String>,
}

pub struct Access {
    settings: AccessSettings,
    authenticator: Api,
    authorizer: Api,
    complaints: Arc<Complaints>,
    authorities: ArcSwap<Authorities>,
    /// Keyed by the whole question, and randomly seeded since callers choose it.
    answers: Mutex<std::collections::HashMap<String, (Value, Instant)>>,
    reviews: Semaphore,
}

fn refusal(status: StatusCode, message: String) -> Response {
    let reason = status.canonical_reason().unwrap_or_default().replace(' ', "");
    let body = json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure", "message": message, "reason": reason, "code": status.as_u16()});
    reply(status, "application/json", body.to_string())
}

fn authenticated(name: String, mut groups: Vec<String>) -> Value {
    groups.push("system:authenticated".into());
    json!({"username": name, "groups": groups})
}

impl Access {
    pub async fn new(
        settings: AccessSettings,
        authenticator: Api,
        authorizer: Api,
        complaints: Arc<Complaints>,
    ) -> anyhow::Result<Self> {
        let (answers, reviews) = (Mutex::default(), Semaphore::new(MAX_REVIEWS));
        let access = Self {
            settings,
            authenticator,
            authorizer,
            complaints,
            authorities: ArcSwap::default(),
            answers,
            reviews,
        };
        // A lookup that may fail is left to the background, so that probes are answered at once.
        let published = match access.settings.tolerates_lookup_failure {
            true => Value::Null,
            false => access.look_up().await.context("cannot read the cluster's client authorities")?,
        };
        access.authorities.store(Arc::new(access.combine(&published)?));
        Ok(access)
    }

    async fn look_up(&self) -> Result<Value, ApiError> {
        if self.settings.skips_lookup {
            return Ok(Value::Null);
        }
        self.authenticator
            .get(AUTHORITIES)
            .await
            .or_else(|error| if error.code() == Some(404) { Ok(Value::Null) } else { Err(error) })
    }

    /// A file named by a flag takes the place of what the cluster publishes.
    fn combine(&self, published: &Value) -> anyhow::Result<Authorities> {
        let entry = |name: &str| published["data"][name].as_str().unwrap_or_default();
        let authority = |file: &Option<PathBuf>, name: &str| match file {
            None => Ok(Authority::from_pem(entry(name).as_bytes())),
            Some(path) => {
                let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
                Authority::from_pem(&pem)
                    .map(Some)
                    .with_context(|| format!("{} holds no certificate", path.display()))
            }
        };
        let settings = &self.settings;
        let list = |given: &[String], name: &str| match settings.proxy_ca_file {
            Some(_) => given.to_vec(),
            None => serde_json::from_str(entry(name)).unwrap_or_default(),
        };
        Ok(Authorities {
            clients: authority(&settings.client_ca_file, "client-ca-file")?,
            proxy: authority(&settings.proxy_ca_file, "requestheader-client-ca-file")?,
            proxy_names: list(&settings.proxy_names, "requestheader-allowed-names"),
            user_headers: list(&settings.proxy_user_headers, "requestheader-username-headers"),
            group_headers: list(&settings.proxy_group_headers, "requestheader-group-headers"),
        })
    }

    pub(super) async fn follow_authorities(&self) {
        let mut published = Value::Null;
        loop {
            match self.look_up().await {
                Ok(current) => published = current,
                Err(error) => self.complaints.report("read the cluster's client authorities", &error),
            }
            match self.combine(&published) {
                Ok(authorities) => self.authorities.store(Arc::new(authorities)),
                Err(error) => self.complaints.say("authorities".into(), || format!("{error:#}")),
            }
            tokio::time::sleep(REFRESH_INTERVAL).await;
        }
    }

    /// The `status` of a review, from the cache if it is fresh.
    async fn review(
        &self,
        api: &Api,
        path: &str,
        spec: Value,
        ttl: impl Fn(&Value) -> Duration,
    ) -> Result<Value, ApiError> {
        let (question, answers) =
            (spec.to_string(), || self.answers.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some((status, _)) = answers().get(&question).filter(|(_, expiry)| Instant::now() < *expiry) {
            return Ok(status.clone());
        }
        let _permit = self.reviews.acquire().await;
        let reply = api.exchange(Method::POST, path, &json!({"spec": spec})).await;
        let status =
            reply.inspect_err(|error| self.complaints.report("review a caller", error))?["status"].take();
        let mut answers = answers();
        answers.retain(|_, (_, expiry)| Instant::now() < *expiry);
        if answers.len() < MAX_CACHED && question.len() <= MAX_QUESTION_BYTES {
            answers.insert(question, (status.clone(), Instant::now() + ttl(&status)));
        }
        Ok(status)
    }

    fn certified(&self, request: &Parts, chain: &[CertificateDer<'_>]) -> Option<Value> {
        let authorities = self.authorities.load();
        let stated = |headers: &[String]| -> Vec<String> {
            let values = headers.iter().flat_map(|name| request.headers.get_all(name));
            values
                .filter_map(|value| value.to_str().ok().filter(|text| !text.is_empty()).map(str::to_owned))
                .collect()
        };
        if let Some((name, _)) = authorities.proxy.as_ref().and_then(|proxy| proxy.subject(chain))
            && (authorities.proxy_names.is_empty() || authorities.proxy_names.contains(&name))
            && let Some(user) = stated(&authorities.user_headers).into_iter().next()
        {
            return Some(authenticated(user, stated(&authorities.group_headers)));
        }
        authorities.clients.as_ref()?.subject(chain).map(|(name, groups)| authenticated(name, groups))
    }

    /// `None` if the caller offered credentials and none held.
    async fn authenticate(&self, request: &Parts, chain: &[CertificateDer<'_>]) -> Option<Value> {
        if let Some(user) = self.certified(request, chain) {
            return Some(user);
        }
        let credentials = request
            .headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.trim().split_once(' '));
        let Some((_, token)) = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
            return chain
                .is_empty()
                .then(|| json!({"username": "system:anonymous", "groups": ["system:unauthenticated"]}));
        };
        let status = self
            .review(&self.authenticator, TOKEN_REVIEWS, json!({"token": token}), |_| self.settings.token_ttl)
            .await
            .ok()?;
        (status["authenticated"] == true).then(|| status["user"].clone())
    }

    pub(super) async fn check(&self, request: &Parts, chain: &[CertificateDer<'_>]) -> Result<(), Response> {
        let path = request.uri.path();
        let user = self
            .authenticate(request, chain)
            .await
            .ok_or_else(|| refusal(StatusCode::UNAUTHORIZED, "Unauthorized".into()))?;
        let is_open =
            |open: &String| open.strip_suffix('*').map_or(open == path, |prefix| path.starts_with(prefix));
        let is_master =
            user["groups"].as_array().is_some_and(|groups| groups.contains(&json!("system:masters")));
        if is_master || self.settings.open_paths.iter().any(is_open) {
            return Ok(());
        }
        let verb = request.method.as_str().to_lowercase();
        let spec = json!({
            "user": user["username"], "uid": user["uid"], "groups": user["groups"], "extra": user["extra"],
            "nonResourceAttributes": {"path": path, "verb": verb},
        });
        let ttl = |status: &Value| {
            if status["allowed"] == true { self.settings.allowed_ttl } else { self.settings.denied_ttl }
        };
        match self.review(&self.authorizer, ACCESS_REVIEWS, spec, ttl).await {
            Ok(status) if status["allowed"] == true => Ok(()),
            Ok(_) => Err(refusal(
                StatusCode::FORBIDDEN,
                format!("forbidden: User {} cannot {verb} path {path:?}", user["username"]),
            )),
            Err(_) => Err(refusal(
                StatusCode::INTERNAL_SERVER_ERROR,
                "the caller's access could not be reviewed".into(),
            )),
        }
    }
}
