//! Kubeconfig files: their fields, and how several merge into one.
//!
//! kube has types for these, but they tell an empty string from an absent one, and Go does not. Tools write
//! `current-context: ""` and `tls-server-name: ""`, so every text here is read through [`present`].

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, ensure};
use serde::Deserialize;
use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

/// The text of a field, unless it is absent or empty.
pub(super) fn present(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}

/// The entries of one file, or of several that have been merged. No type here has `Debug`, since they hold secrets.
#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Kubeconfig {
    kind: Option<String>,
    pub current_context: Option<String>,
    contexts: Option<Vec<Named<Context>>>,
    clusters: Option<Vec<Named<Cluster>>>,
    users: Option<Vec<Named<User>>>,
}

/// An entry in one of the file's lists. The key of its content depends on the list.
#[derive(Deserialize)]
struct Named<T> {
    name: Option<String>,
    #[serde(rename = "context", alias = "cluster", alias = "user", alias = "extension")]
    content: Option<T>,
}

/// Pairs a cluster with a user, both by name.
#[derive(Clone, Default, Deserialize)]
pub(super) struct Context {
    pub cluster: Option<String>,
    pub user: Option<String>,
    pub namespace: Option<String>,
}

/// Where a server is, and how to recognise it.
#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Cluster {
    pub server: Option<String>,
    pub proxy_url: Option<String>,
    pub certificate_authority: Option<String>,
    pub certificate_authority_data: Option<String>,
    pub insecure_skip_tls_verify: Option<bool>,
    pub tls_server_name: Option<String>,
    pub disable_compression: Option<bool>,
    extensions: Option<Vec<Named<Value>>>,
}

/// Credentials, and whom to act as.
#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct User {
    pub client_certificate: Option<String>,
    pub client_certificate_data: Option<String>,
    pub client_key: Option<String>,
    pub client_key_data: Option<String>,
    pub token: Option<String>,
    #[serde(rename = "tokenFile")]
    pub token_file: Option<String>,
    pub username: Option<String>,
    pub password: Option<String>,
    pub exec: Option<Exec>,
    pub auth_provider: Option<AuthProvider>,
    #[serde(rename = "as")]
    pub as_user: Option<String>,
    pub as_uid: Option<String>,
    pub as_groups: Option<Vec<String>>,
    pub as_user_extra: Option<HashMap<String, Vec<String>>>,
}

/// How to run a credential plugin.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Exec {
    pub api_version: Option<String>,
    pub command: Option<String>,
    pub args: Option<Vec<String>>,
    pub env: Option<Vec<Variable>>,
    pub install_hint: Option<String>,
    pub interactive_mode: Option<String>,
    pub provide_cluster_info: Option<bool>,
}

/// An environment variable for a plugin.
#[derive(Clone, PartialEq, Deserialize)]
pub(super) struct Variable {
    pub name: Option<String>,
    pub value: Option<String>,
}

/// The forerunner of plugins. kubectl has kept only the one named `oidc`.
#[derive(Deserialize)]
pub(super) struct AuthProvider {
    pub name: Option<String>,
    pub config: Option<HashMap<String, Option<String>>>,
}

impl Cluster {
    /// The settings that this cluster has for a credential plugin.
    pub(crate) fn plugin_extension(&self) -> Option<&Value> {
        let name = Some("client.authentication.k8s.io/exec");
        self.extensions.iter().flatten().find(|entry| entry.name.as_deref() == name)?.content.as_ref()
    }
}

impl Kubeconfig {
    /// Merges the files that exist. For each name, and for `current-context`, the first file to have it wins.
    pub fn read_existing(paths: &[PathBuf]) -> Result<Self> {
        let mut merged = Self::default();
        for path in paths {
            if !path.metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
                merged.append(Self::read(path)?);
            }
        }
        Ok(merged)
    }

    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(path).with_context(|| format!("cannot read {}", path.display()))
    }

    fn parse(path: &Path) -> Result<Self> {
        let mut file = File::open(path)?;
        ensure!(!file.metadata()?.is_dir(), "it is a folder");
        let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins };
        let mut merged = Self::default();
        for document in serde_saphyr::read_with_options::<_, Self>(&mut file, options) {
            // The parser's message quotes the file, which holds credentials, so only the place is kept.
            let document = document.map_err(|error| match error.location() {
                Some(at) => {
                    anyhow!("it is not a valid kubeconfig: see line {}, column {}", at.line(), at.column())
                }
                None => anyhow!("it is not a valid kubeconfig"),
            })?;
            ensure!(present(&document.kind).is_none_or(|kind| kind == "Config"), "its kind is not Config");
            check_names("contexts", &document.contexts)?;
            check_names("clusters", &document.clusters)?;
            check_names("users", &document.users)?;
            merged.append(document);
        }
        merged.resolve_paths(std::path::absolute(path)?.parent().unwrap_or(path));
        Ok(merged)
    }

    /// Entries are looked up from the front, so those that are already here win.
    fn append(&mut self, later: Self) {
        if present(&self.current_context).is_none() {
            self.current_context = later.current_context;
        }
        self.contexts.get_or_insert_default().extend(later.contexts.unwrap_or_default());
        self.clusters.get_or_insert_default().extend(later.clusters.unwrap_or_default());
        self.users.get_or_insert_default().extend(later.users.unwrap_or_default());
    }

    /// A relative path starts from the folder of the file that names it.
    fn resolve_paths(&mut self, folder: &Path) {
        let resolve = |field: &mut Option<String>| {
            *field = present(field).map(|path| folder.join(path).to_string_lossy().into_owned());
        };
        for cluster in contents(&mut self.clusters) {
            resolve(&mut cluster.certificate_authority);
        }
        for user in contents(&mut self.users) {
            resolve(&mut user.client_certificate);
            resolve(&mut user.client_key);
            resolve(&mut user.token_file);
            // A command without a slash is looked up in PATH.
            if let Some(exec) = &mut user.exec
                && exec.command.as_ref().is_some_and(|command| command.contains('/'))
            {
                resolve(&mut exec.command);
            }
        }
    }

    pub fn take_context(&mut self, name: &str) -> Option<Context> {
        take(&mut self.contexts, name)
    }

    pub fn take_cluster(&mut self, name: &str) -> Option<Cluster> {
        take(&mut self.clusters, name)
    }

    pub fn take_user(&mut self, name: &str) -> Option<User> {
        take(&mut self.users, name)
    }
}

impl<T> Named<T> {
    fn name(&self) -> &str {
        self.name.as_deref().unwrap_or_default()
    }
}

fn contents<T>(list: &mut Option<Vec<Named<T>>>) -> impl Iterator<Item = &mut T> {
    list.iter_mut().flatten().filter_map(|entry| entry.content.as_mut())
}

fn take<T: Default>(list: &mut Option<Vec<Named<T>>>, name: &str) -> Option<T> {
    let entry = list.iter_mut().flatten().find(|entry| entry.name() == name)?;
    Some(entry.content.take().unwrap_or_default())
}

fn check_names<T>(field: &str, list: &Option<Vec<Named<T>>>) -> Result<()> {
    let mut seen = HashSet::new();
    for entry in list.iter().flatten() {
        ensure!(seen.insert(entry.name()), "{field}: {:?} is listed twice", entry.name());
    }
    Ok(())
}
