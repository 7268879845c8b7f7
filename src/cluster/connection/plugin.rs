//! Runs a kubeconfig's `exec` credential plugin, as seldom as client-go does: once, and again only when its
//! credential has expired or been refused. A run can cost a call to a cloud's API, or a login in a browser.

use std::io::{ErrorKind, IsTerminal};
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use super::credentials::Credential;
use super::kubeconfig::{Exec, present};
use super::tls::Identity;

const API_VERSIONS: [&str; 2] = ["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"];
/// A plugin that fails, or whose credential is never accepted, runs no more often than this.
const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// Long enough for a person to log in.
const TIME_LIMIT: Duration = Duration::from_secs(300);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;

/// The plugins in use. The scheduler has several clients, and they must all share one run.
static PLUGINS: Mutex<Vec<Weak<Plugin>>> = Mutex::new(Vec::new());

/// A credential plugin, and what it last gave.
pub(super) struct Plugin {
    settings: Exec,
    /// What to tell the plugin about the cluster, if it asks with `provideClusterInfo`.
    cluster: Option<Value>,
    last_run: Mutex<Option<Run>>,
    /// Held during a run, so that the requests that need it wait for the same one.
    running: tokio::sync::Mutex<()>,
}

/// The result of one run, and what decides how long it serves.
struct Run {
    result: Result<Arc<Credential>, String>,
    ended: Instant,
    expires: Option<Timestamp>,
    is_refused: bool,
}

impl Run {
    fn is_due_again(&self) -> bool {
        let has_expired = self.expires.is_some_and(|expires| expires < Timestamp::now());
        (self.result.is_err() || self.is_refused || has_expired) && self.ended.elapsed() >= MIN_INTERVAL
    }
}

/// The ExecCredential that a plugin prints.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Output {
    api_version: Option<String>,
    status: Option<Status>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

impl Plugin {
    /// The plugin with these settings, which another client may already have run.
    pub fn shared(settings: &Exec, cluster: Option<Value>) -> Result<Arc<Self>> {
        ensure!(present(&settings.command).is_some(), "command is missing");
        let version = present(&settings.api_version).unwrap_or_default();
        ensure!(API_VERSIONS.contains(&version), "apiVersion must be {}", API_VERSIONS.join(" or "));
        match present(&settings.interactive_mode) {
            Some("Never" | "IfAvailable" | "Always") => {}
            None if version.ends_with("beta1") => {}
            _ => bail!("interactiveMode must be Never, IfAvailable or Always"),
        }
        let mut plugins = PLUGINS.lock().unwrap_or_else(PoisonError::into_inner);
        plugins.retain(|plugin| plugin.strong_count() > 0);
        for plugin in plugins.iter().filter_map(Weak::upgrade) {
            if plugin.settings == *settings && plugin.cluster == cluster {
                return Ok(plugin);
            }
        }
        let plugin = Arc::new(Self {
            settings: settings.clone(),
            cluster,
            last_run: Mutex::default(),
            running: tokio::sync::Mutex::default(),
        });
        plugins.push(Arc::downgrade(&plugin));
        Ok(plugin)
    }

    pub async fn current(self: &Arc<Self>) -> Result<Arc<Credential>, String> {
        if let Some(result) = self.remembered() {
            return result;
        }
        // A request may give up sooner than a slow plugin finishes. The run is a task of its own, so that it
        // goes on for the next request rather than starting over each time.
        let plugin = Arc::clone(self);
        tokio::spawn(async move { plugin.renew().await }).await.map_err(|error| error.to_string())?
    }

    /// Requests that were sent before a renewal may be refused after it, which says nothing of the new credential.
    pub fn refused(&self, credential: &Arc<Credential>) {
        if let Some(run) = &mut *self.last_run.lock().unwrap_or_else(PoisonError::into_inner)
            && run.result.as_ref().is_ok_and(|current| Arc::ptr_eq(current, credential))
        {
            run.is_refused = true;
        }
    }

    fn remembered(&self) -> Option<Result<Arc<Credential>, String>> {
        match &*self.last_run.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(run) if !run.is_due_again() => Some(run.result.clone()),
            _ => None,
        }
    }

    async fn renew(&self) -> Result<Arc<Credential>, String> {
        let _turn = self.running.lock().await;
        if let Some(result) = self.remembered() {
            return result;
        }
        let status = match tokio::time::timeout(TIME_LIMIT, self.run()).await {
            Ok(status) => status,
            Err(_) => Err(anyhow!("it did not finish within {} seconds", TIME_LIMIT.as_secs())),
        };
        let expires = status.as_ref().ok().and_then(|status| status.expiration_timestamp);
        let result = match status.and_then(|status| status.credential()) {
            Ok(credential) => Ok(Arc::new(credential)),
            Err(error) => Err(format!("the credential plugin {} failed: {error:#}", self.program())),
        };
        let run = Run { result: result.clone(), ended: Instant::now(), expires, is_refused: false };
        *self.last_run.lock().unwrap_or_else(PoisonError::into_inner) = Some(run);
        result
    }

    fn program(&self) -> &str {
        self.settings.command.as_deref().unwrap_or_default()
    }

    /// Whether the plugin gets standard input. When that is not a terminal it may hold the user's manifests.
    fn is_interactive(&self) -> Result<bool> {
        let has_terminal = std::io::stdin().is_terminal();
        match self.settings.interactive_mode.as_deref() {
            Some("Never") => Ok(false),
            Some("Always") if !has_terminal => {
                bail!("its interactiveMode is Always, and standard input is not a terminal")
            }
            _ => Ok(has_terminal),
        }
    }

    fn command(&self) -> Result<Command> {
        let is_interactive = self.is_interactive()?;
        let mut request = json!({
            "kind": "ExecCredential",
            "apiVersion": self.settings.api_version,
            "spec": {"interactive": is_interactive},
        });
        if let Some(cluster) = &self.cluster {
            request["spec"]["cluster"] = cluster.clone();
        }
        let mut command = Command::new(self.program());
        command.args(self.settings.args.iter().flatten());
        for variable in self.settings.env.iter().flatten() {
            let name = present(&variable.name).context("an entry of its env has no name")?;
            command.env(name, variable.value.as_deref().unwrap_or_default());
        }
        command.env("KUBERNETES_EXEC_INFO", request.to_string());
        command.stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() });
        command.stdout(Stdio::piped()).kill_on_drop(true);
        Ok(command)
    }

    async fn run(&self) -> Result<Status> {
        let mut child = match self.command()?.spawn() {
            Err(error) if error.kind() == ErrorKind::NotFound => match present(&self.settings.install_hint) {
                Some(hint) => {
                    bail!("it is not installed. {}", hint.split_whitespace().collect::<Vec<_>>().join(" "))
                }
                None => bail!("it is not installed"),
            },
            spawned => spawned?,
        };
        let mut printed = Vec::new();
        if let Some(stdout) = child.stdout.take() {
            stdout.take(MAX_OUTPUT_BYTES).read_to_end(&mut printed).await?;
        }
        let exit = child.wait().await?;
        ensure!(exit.success(), "{exit}");
        // The parser's message would quote the output, which holds the credential.
        let output: Output =
            serde_saphyr::from_slice(&printed).map_err(|_| anyhow!("its output is not an ExecCredential"))?;
        ensure!(
            output.api_version == self.settings.api_version,
            "the apiVersion of its output is not the one in the kubeconfig"
        );
        output.status.context("its output has no status")
    }
}

impl Status {
    fn credential(&self) -> Result<Credential> {
        let identity = match (present(&self.client_certificate_data), present(&self.client_key_data)) {
            (Some(chain), Some(key)) => Some(Identity::from_pem(chain.as_bytes(), key.as_bytes())?),
            (None, None) => None,
            _ => bail!("it gave only one of a certificate and a key"),
        };
        let authorization = match present(&self.token) {
            Some(token) => Credential::bearer(token)?.authorization,
            None if identity.is_some() => None,
            None => bail!("it gave neither a token nor a certificate"),
        };
        Ok(Credential { authorization, identity })
    }
}
