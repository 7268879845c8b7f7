//! Finds the cluster: which kubeconfig, which of its contexts, or else the pod's own account.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};

use super::address::{Address, Scheme};
use super::kubeconfig::{Cluster, Context, Kubeconfig, User, present};
use super::{Endpoint, variable};

/// Where the kubelet mounts a pod's token, its namespace and the cluster's authority.
const POD_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// Where a cluster's address and credentials come from. It is loaded again whenever they stop working.
///
/// The default looks where kubectl does: in the files that `KUBECONFIG` lists, or else in `~/.kube/config`,
/// and then, if those select no cluster, in the pod's own account.
#[derive(Clone, Debug, Default)]
pub struct Source {
    /// The one file to read, which must exist.
    pub kubeconfig: Option<PathBuf>,
    /// The context to use in place of the current one.
    pub context: Option<String>,
    /// The address to use in place of the kubeconfig's, from `--master`.
    pub server: Option<String>,
}

/// What a [`Source`] led to.
pub(in crate::cluster) struct Found {
    pub endpoint: Endpoint,
    /// The namespace for names and manifests that state none.
    pub namespace: String,
    /// The source with its context spelt out. Loading this one again cannot lead to another cluster just
    /// because someone has run `kubectl config use-context` in the meantime.
    pub source: Source,
}

impl Source {
    pub(in crate::cluster) fn load(&self) -> Result<Found> {
        let mut file = match &self.kubeconfig {
            Some(path) => Kubeconfig::read(path)?,
            // kube-scheduler takes `--master` alone to mean that server, with no credentials.
            None if self.server.is_some() && present(&self.context).is_none() => Kubeconfig::default(),
            None => Kubeconfig::read_existing(&default_paths())?,
        };
        let context = present(&self.context).or(present(&file.current_context)).map(str::to_owned);
        if context.is_none() && self.server.is_none() {
            return self.load_pod_account();
        }
        let source = Self { context, ..self.clone() };
        source.select(&mut file).with_context(|| match &self.kubeconfig {
            Some(path) => format!("cannot use {}", path.display()),
            None if source.context.is_none() => "cannot use the flags".into(),
            None => "cannot use the default kubeconfig".into(),
        })
    }

    fn select(&self, file: &mut Kubeconfig) -> Result<Found> {
        let context = match &self.context {
            Some(name) => file.take_context(name).with_context(|| format!("it has no context {name:?}"))?,
            None => Context::default(),
        };
        let cluster_name = context.cluster.unwrap_or_default();
        let mut cluster = file.take_cluster(&cluster_name).unwrap_or_default();
        // In client-go, a server with no scheme is plain HTTP even when the kubeconfig has certificates for it.
        let address = if let Some(master) = &self.server {
            // The name was chosen for the server that is being replaced.
            cluster.tls_server_name = None;
            Address::of_server(master, Scheme::Http).context("--master")?
        } else if let Some(server) = present(&cluster.server) {
            Address::of_server(server, Scheme::Http).context("server")?
        } else {
            bail!("it has no server for the cluster {cluster_name:?}");
        };
        // kubectl also goes on without credentials when the context's user is missing.
        let user = file.take_user(&context.user.unwrap_or_default()).unwrap_or_default();
        Ok(Found {
            endpoint: Endpoint::of_cluster(address, &cluster, &user)?,
            namespace: present(&context.namespace).unwrap_or("default").into(),
            source: self.clone(),
        })
    }

    fn load_pod_account(&self) -> Result<Found> {
        let (Some(host), Some(port)) =
            (variable("KUBERNETES_SERVICE_HOST"), variable("KUBERNETES_SERVICE_PORT"))
        else {
            match &self.kubeconfig {
                Some(path) => {
                    bail!("cannot use {}: it has no current-context; pass --context", path.display())
                }
                None => bail!(
                    "no cluster found: there is no kubeconfig with a current context, and this is not a pod; \
                     pass --kubeconfig or set KUBECONFIG"
                ),
            }
        };
        let namespace = variable("POD_NAMESPACE")
            .or_else(|| std::fs::read_to_string(format!("{POD_ACCOUNT}/namespace")).ok());
        Ok(Found {
            endpoint: pod_endpoint(&host, &port, POD_ACCOUNT)
                .context("cannot use the pod's service account")?,
            namespace: namespace.as_deref().map_or("default", str::trim).into(),
            source: self.clone(),
        })
    }
}

/// The API server as a pod sees it. `folder` holds the token and the authority.
fn pod_endpoint(host: &str, port: &str, folder: &str) -> Result<Endpoint> {
    let server = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
    let address = Address::of_server(&server, Scheme::Https)
        .context("KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT")?;
    let mut cluster = Cluster::default();
    // Without the file, client-go trusts the system's authorities.
    let authority = format!("{folder}/ca.crt");
    if Path::new(&authority).exists() {
        cluster.certificate_authority = Some(authority);
    }
    let user = User { token_file: Some(format!("{folder}/token")), ..User::default() };
    Endpoint::of_cluster(address, &cluster, &user)
}

fn default_paths() -> Vec<PathBuf> {
    match std::env::var_os("KUBECONFIG") {
        Some(list) if !list.is_empty() => std::env::split_paths(&list).collect(),
        _ => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::super::tls::Trust;
    use super::*;

    #[tokio::test]
    async fn a_pod_uses_its_token_and_its_authority_over_either_family() {
        let folder = tempfile::tempdir().unwrap();
        let authority = rcgen::generate_simple_self_signed([]).unwrap().cert;
        std::fs::write(folder.path().join("ca.crt"), authority.pem()).unwrap();
        std::fs::write(folder.path().join("token"), "mounted").unwrap();
        for (host, server) in [("127.0.0.1", "https://127.0.0.1:443"), ("::1", "https://[::1]:443")] {
            let endpoint = pod_endpoint(host, "443", folder.path().to_str().unwrap()).unwrap();
            assert_eq!(endpoint.server(), server);
            assert!(matches!(&endpoint.trust, Trust::Bundle(bundle) if *bundle == [authority.der().clone()]));
            let credential = endpoint.credentials.current().await.unwrap();
            assert_eq!(credential.authorization.as_ref().unwrap(), "Bearer mounted");
        }
    }
}
