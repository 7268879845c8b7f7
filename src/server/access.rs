//! Decides who is calling the secure port, and whether they may read the path that they ask for.
//!
//! As in kube-scheduler, both questions are delegated to the API server. If it cannot be asked, the caller is
//! refused.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use arc_swap::ArcSwap;
use http::request::Parts;
use http::{StatusCode, header};
use rustls::pki_types::CertificateDer;
use serde_json::{Value, json};

use super::authorities::Authorities;
use super::certificates::Subject;
use super::reviews::Reviews;
use super::routes::{Response, reply};
use crate::cluster::{Api, ApiError, Complaints};

/// The ConfigMap in which the API server publishes the authorities that it trusts for clients.
const PUBLISHED_AUTHORITIES: &str =
    "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";
const TOKEN_REVIEWS: &str = "/apis/authentication.k8s.io/v1/tokenreviews";
const ACCESS_REVIEWS: &str = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
const REFRESH_INTERVAL: Duration = Duration::from_secs(30);

/// What the `--authentication-*`, `--authorization-*` and `--requestheader-*` flags ask for.
#[derive(Clone, Debug, Default)]
pub(crate) struct AccessSettings {
    /// The paths that need no permission. One that ends in `*` is a prefix.
    pub open_paths: Vec<String>,
    /// The authorities for callers' own certificates, in place of those that the cluster publishes.
    pub client_ca_file: Option<PathBuf>,
    /// The authorities for a front proxy. The next three fields apply only with this one.
    pub proxy_ca_file: Option<PathBuf>,
    pub proxy_names: Vec<String>,
    pub proxy_user_headers: Vec<String>,
    pub proxy_group_headers: Vec<String>,
    /// Never read the authorities that the cluster publishes.
    pub skips_lookup: bool,
    /// Start even if those authorities cannot be read.
    pub tolerates_lookup_failure: bool,
    /// How long the owner of a token is remembered.
    pub token_ttl: Duration,
    /// How long a permission is remembered.
    pub allowed_ttl: Duration,
    /// How long the lack of one is remembered.
    pub denied_ttl: Duration,
}

/// The check that every request to the secure port must pass.
///
/// A user is held as JSON in the form of Kubernetes' `UserInfo`, which is how a TokenReview gives it.
pub(crate) struct Access {
    settings: AccessSettings,
    /// The API server that reviews tokens and publishes the authorities.
    authenticator: Api,
    /// The API server that reviews permissions. It is usually the same one.
    authorizer: Api,
    authorities: ArcSwap<Authorities>,
    reviews: Reviews,
    complaints: Arc<Complaints>,
}

impl Access {
    pub async fn new(
        settings: AccessSettings,
        authenticator: Api,
        authorizer: Api,
        complaints: Arc<Complaints>,
    ) -> anyhow::Result<Self> {
        let access = Self {
            settings,
            authenticator,
            authorizer,
            authorities: ArcSwap::default(),
            reviews: Reviews::new(Arc::clone(&complaints)),
            complaints,
        };
        // If start-up does not depend on the lookup, it is left to `follow_authorities`. Probes are then
        // answered at once, even while the API server is down.
        let published = if access.settings.tolerates_lookup_failure {
            Value::Null
        } else {
            access.look_up_authorities().await.context("cannot read the cluster's client authorities")?
        };
        access.authorities.store(Arc::new(Authorities::new(&access.settings, &published)?));
        Ok(access)
    }

    /// The ConfigMap of authorities, or null if there is none or it is not wanted.
    async fn look_up_authorities(&self) -> Result<Value, ApiError> {
        if self.settings.skips_lookup {
            return Ok(Value::Null);
        }
        match self.authenticator.get(PUBLISHED_AUTHORITIES).await {
            Err(error) if error.code() == Some(404) => Ok(Value::Null),
            result => result,
        }
    }

    /// Keeps the authorities up to date, for ever. What cannot be read stays as it was.
    pub(super) async fn follow_authorities(&self) {
        let mut published = Value::Null;
        loop {
            match self.look_up_authorities().await {
                Ok(current) => published = current,
                Err(error) => self.complaints.report("read the cluster's client authorities", &error),
            }
            match Authorities::new(&self.settings, &published) {
                Ok(authorities) => self.authorities.store(Arc::new(authorities)),
                Err(error) => self.complaints.say("authorities".into(), || format!("{error:#}")),
            }
            tokio::time::sleep(REFRESH_INTERVAL).await;
        }
    }

    /// Passes a request, or gives the response that refuses it.
    pub(super) async fn check(&self, request: &Parts, chain: &[CertificateDer<'_>]) -> Result<(), Response> {
        let Some(user) = self.authenticate(request, chain).await else {
            return Err(refusal(StatusCode::UNAUTHORIZED, "Unauthorized"));
        };
        let path = request.uri.path();
        let verb = request.method.as_str().to_lowercase();
        match self.is_allowed(&user, &verb, path).await {
            Ok(true) => Ok(()),
            Ok(false) => {
                let message = format!("forbidden: User {} cannot {verb} path {path:?}", user["username"]);
                Err(refusal(StatusCode::FORBIDDEN, &message))
            }
            Err(_) => {
                Err(refusal(StatusCode::INTERNAL_SERVER_ERROR, "the caller's access could not be reviewed"))
            }
        }
    }

    /// The user behind a request. A caller who offers no credentials is anonymous, while one whose credentials
    /// do not hold gets `None`.
    async fn authenticate(&self, request: &Parts, chain: &[CertificateDer<'_>]) -> Option<Value> {
        let certified = self.authorities.load().identify(chain, &request.headers);
        if let Some(Subject { name, mut groups }) = certified {
            groups.push("system:authenticated".into());
            return Some(json!({"username": name, "groups": groups}));
        }
        match bearer_token(request) {
            Some(token) => self.owner_of(token).await,
            None if chain.is_empty() => {
                Some(json!({"username": "system:anonymous", "groups": ["system:unauthenticated"]}))
            }
            None => None,
        }
    }

    async fn owner_of(&self, token: &str) -> Option<Value> {
        let lifetime = |_: &Value| self.settings.token_ttl;
        let spec = json!({"token": token});
        let status = self.reviews.ask(&self.authenticator, TOKEN_REVIEWS, spec, lifetime).await.ok()?;
        if status["authenticated"] == true { Some(status["user"].clone()) } else { None }
    }

    async fn is_allowed(&self, user: &Value, verb: &str, path: &str) -> Result<bool, ApiError> {
        let is_administrator =
            user["groups"].as_array().is_some_and(|groups| groups.contains(&json!("system:masters")));
        if is_administrator || self.is_open(path) {
            return Ok(true);
        }
        let spec = json!({
            "user": user["username"],
            "uid": user["uid"],
            "groups": user["groups"],
            "extra": user["extra"],
            "nonResourceAttributes": {"path": path, "verb": verb},
        });
        let lifetime = |status: &Value| {
            if status["allowed"] == true { self.settings.allowed_ttl } else { self.settings.denied_ttl }
        };
        let status = self.reviews.ask(&self.authorizer, ACCESS_REVIEWS, spec, lifetime).await?;
        Ok(status["allowed"] == true)
    }

    fn is_open(&self, path: &str) -> bool {
        self.settings.open_paths.iter().any(|open| match open.strip_suffix('*') {
            Some(prefix) => path.starts_with(prefix),
            None => open == path,
        })
    }
}

fn bearer_token(request: &Parts) -> Option<&str> {
    let value = request.headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, token) = value.trim().split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

/// A failure in the form of Kubernetes' `Status`, as kube-scheduler sends it.
fn refusal(status: StatusCode, message: &str) -> Response {
    let body = json!({
        "kind": "Status",
        "apiVersion": "v1",
        "metadata": {},
        "status": "Failure",
        "message": message,
        "reason": status.canonical_reason().unwrap_or_default().replace(' ', ""),
        "code": status.as_u16(),
    });
    reply(status, "application/json", body.to_string())
}
