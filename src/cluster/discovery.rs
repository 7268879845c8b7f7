//! Asks the API server which release it is, and at which version it serves a kind.

use super::retry::patiently;
use super::{Api, ApiError};
use crate::model::{Kind, Release, items};

/// How often a command asks discovery before it falls back on the preferred version.
const COMMAND_TRIES: u32 = 3;

/// What discovery says of one kind.
#[derive(Debug, PartialEq)]
pub(super) enum Served {
    At(&'static str),
    /// Names what the cluster lacks: the kind's preferred API as a whole, or only the kind.
    Not(String),
}

/// Finds the version at which to read a kind. Every supported release serves the required kinds.
pub(super) async fn locate(api: &Api, kind: Kind) -> Result<Served, ApiError> {
    if kind.is_required() {
        return Ok(Served::At(kind.api_version()));
    }
    find(api, kind.plural(), kind.api_versions()).await
}

/// The version at which a command should list an optional kind, or `None` if the cluster does not serve it.
pub(crate) async fn served_version(
    api: &Api,
    plural: &str,
    api_versions: &[&'static str],
) -> Option<&'static str> {
    match patiently(COMMAND_TRIES, || find(api, plural, api_versions)).await {
        Ok(Served::At(api_version)) => Some(api_version),
        Ok(Served::Not(_)) => None,
        // Listing may be allowed where discovery is not, and otherwise its error is the one to show.
        Err(_) => api_versions.first().copied(),
    }
}

/// Finds the first of `api_versions` that serves the kind.
///
/// Listing the kind would not tell. Permissions are checked first, so a role that has never heard of the kind is
/// answered 403, whether or not it is served.
async fn find(api: &Api, plural: &str, api_versions: &[&'static str]) -> Result<Served, ApiError> {
    let mut lacking = None;
    for api_version in api_versions {
        let root = if *api_version == "v1" { "api" } else { "apis" };
        match api.get(&format!("/{root}/{api_version}")).await {
            Ok(list) if items(&list["resources"]).any(|resource| resource["name"] == plural) => {
                return Ok(Served::At(api_version));
            }
            Ok(_) => lacking.get_or_insert(format!("{plural} in {api_version}")),
            Err(error) if error.code() == Some(404) => lacking.get_or_insert((*api_version).to_owned()),
            Err(error) => return Err(error),
        };
    }
    Ok(Served::Not(lacking.unwrap_or_default()))
}

/// The server's release, or `None` if it will not say. A server that emulates an older release counts as that one.
pub(super) async fn release(api: &Api) -> Result<Option<Release>, ApiError> {
    let version = match api.get("/version").await {
        Ok(version) => version,
        Err(error) if error.is_transient() => return Err(error),
        Err(_) => return Ok(None),
    };
    let field = |name: &str| version[name].as_str().unwrap_or_default();
    let emulated = Release::parse(&format!("{}.{}", field("emulationMajor"), field("emulationMinor")));
    Ok(emulated.or_else(|| Release::parse(field("gitVersion"))))
}

/// The server's release, for a command that has other ways to guess it.
pub(crate) async fn served_release(api: &Api) -> Option<Release> {
    patiently(COMMAND_TRIES, || release(api)).await.ok().flatten()
}

#[cfg(test)]
mod tests {
    use http_body_util::{BodyExt, Full};

    use super::*;
    use crate::cluster::Transport;

    #[tokio::test]
    async fn a_kind_is_found_at_the_first_version_that_lists_it() {
        let answer = async |request: http::Request<_>| {
            let (status, body) = match request.uri().path() {
                "/apis/group/v1" => (200, r#"{"resources": [{"name": "others"}]}"#),
                "/apis/group/v1beta1" | "/apis/group/v1alpha1" => {
                    (200, r#"{"resources": [{"name": "rules"}]}"#)
                }
                _ => (404, ""),
            };
            let body = Full::from(body).map_err(std::io::Error::other).boxed_unsync();
            Ok(http::Response::builder().status(status).body(body)?)
        };
        let api = Api::over(Transport::new(tower::service_fn(answer)), "model".into());
        let served = async |versions| find(&api, "rules", versions).await.unwrap();
        let all = ["group/v1", "group/v1beta2", "group/v1beta1", "group/v1alpha1"];
        assert_eq!(served(&all).await, Served::At("group/v1beta1"));
        assert_eq!(served(&all[..2]).await, Served::Not("rules in group/v1".into()));
        assert_eq!(served(&all[1..2]).await, Served::Not("group/v1beta2".into()));
    }
}
