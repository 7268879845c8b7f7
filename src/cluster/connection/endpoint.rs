//! Checks a kubeconfig's or an extender's settings, and reads the files that they name.
//!
//! Errors name the field at fault and never quote its value, which may be a secret.

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use kube::client::ConfigExt;
use kube::client::middleware::ExtraHeadersLayer;
use rustls::pki_types::ServerName;
use serde_json::{Value, json};

use super::address::{Address, Login, Scheme};
use super::credentials::{Credential, Credentials};
use super::kubeconfig::{AuthProvider, Cluster, User, present};
use super::plugin::Plugin;
use super::proxy;
use super::tls::{Identity, Trust};
use crate::config::{Extender, drop_nulls};

/// One server, and all that it takes to reach it and be recognised there.
pub(in crate::cluster) struct Endpoint {
    pub(super) address: Address,
    pub(super) proxy: Option<Address>,
    pub(super) trust: Trust,
    /// The name to ask for and to expect in the server's certificate, in place of the address's.
    pub(super) server_name: Option<ServerName<'static>>,
    pub(super) identity: Option<Identity>,
    pub(super) credentials: Credentials,
    /// Adds the `Impersonate-*` headers, if there are any.
    pub(super) impersonation: ExtraHeadersLayer,
    pub allows_compression: bool,
}

impl Endpoint {
    /// A server that is shown no credentials, other than a login in its URL.
    fn anonymous(address: Address, proxy_url: Option<&str>) -> Result<Self> {
        let proxy = match proxy_url {
            // Unlike the variables, this field must have a scheme. Neither NO_PROXY nor loopback overrides it.
            Some(url) if !url.contains("://") => bail!("proxy-url: the scheme must be http, https or socks5"),
            Some(url) => Some(Address::of_proxy(url).context("proxy-url")?),
            None => proxy::from_environment(&address)?,
        };
        let credential = address.login.as_ref().map(Credential::basic).transpose()?;
        Ok(Self {
            address,
            proxy,
            trust: Trust::System,
            server_name: None,
            identity: None,
            credentials: credential.unwrap_or_default().into(),
            impersonation: impersonation(&User::default())?,
            allows_compression: true,
        })
    }

    pub(super) fn of_cluster(address: Address, cluster: &Cluster, user: &User) -> Result<Self> {
        let authority = Pem::new(
            ("certificate-authority", &cluster.certificate_authority),
            ("certificate-authority-data", &cluster.certificate_authority_data),
        );
        let certificate = Pem::new(
            ("client-certificate", &user.client_certificate),
            ("client-certificate-data", &user.client_certificate_data),
        );
        let key = Pem::new(("client-key", &user.client_key), ("client-key-data", &user.client_key_data));
        for pem in [&authority, &certificate, &key] {
            ensure!(!pem.is_given_twice(), "{} and {} cannot both be set", pem.file.name, pem.data.name);
        }
        let mut endpoint = Self::anonymous(address, present(&cluster.proxy_url))?;
        endpoint.impersonation = impersonation(user)?;
        endpoint.allows_compression = cluster.disable_compression != Some(true);
        // client-go never sends a user's credentials over plain HTTP, where anyone on the way could read them.
        if endpoint.address.scheme != Scheme::Https {
            return Ok(endpoint);
        }
        endpoint.trust = match cluster.insecure_skip_tls_verify {
            Some(true) => authority.trust_anyone("insecure-skip-tls-verify")?,
            _ => authority.trust()?,
        };
        endpoint.server_name = server_name(&cluster.tls_server_name).context("tls-server-name")?;
        endpoint.identity = certificate.identity_with(&key)?;
        // Go sends a login in the URL in place of any token.
        if endpoint.address.login.is_some() {
            return Ok(endpoint);
        }
        if let Some(credentials) = stated_credentials(user)? {
            endpoint.credentials = credentials;
        } else if let (Some(exec), None) = (&user.exec, &endpoint.identity) {
            let info = match exec.provide_cluster_info {
                Some(true) => Some(cluster_info(&endpoint.address, cluster, &authority)?),
                _ => None,
            };
            endpoint.credentials = Credentials::Plugin(Plugin::shared(exec, info).context("exec")?);
        }
        Ok(endpoint)
    }

    pub fn of_extender(extender: &Extender) -> Result<Self> {
        let tls = extender.tls_config.clone().unwrap_or_default();
        let authority = Pem::new(("tlsConfig.caFile", &tls.ca_file), ("tlsConfig.caData", &tls.ca_data));
        let certificate =
            Pem::new(("tlsConfig.certFile", &tls.cert_file), ("tlsConfig.certData", &tls.cert_data));
        let key = Pem::new(("tlsConfig.keyFile", &tls.key_file), ("tlsConfig.keyData", &tls.key_data));
        let wants_tls =
            extender.enable_https || tls.insecure || authority.is_given() || certificate.is_given();
        let default_scheme = if wants_tls { Scheme::Https } else { Scheme::Http };
        let address = Address::of_server(&extender.url_prefix, default_scheme).context("urlPrefix")?;
        let mut endpoint = Self::anonymous(address, None)?;
        // kube-scheduler takes `enableHTTPS` without an authority to mean that there is nothing to verify.
        endpoint.trust = if tls.insecure || (extender.enable_https && !authority.is_given()) {
            authority.trust_anyone("tlsConfig.insecure")?
        } else {
            authority.trust()?
        };
        endpoint.server_name = server_name(&tls.server_name).context("tlsConfig.serverName")?;
        endpoint.identity = certificate.identity_with(&key)?;
        Ok(endpoint)
    }

    /// Such as `https://10.0.0.1:6443`, for logs.
    pub fn server(&self) -> String {
        self.address.origin()
    }

    /// The proxy's address without its login, for logs.
    pub fn proxy(&self) -> Option<String> {
        self.proxy.as_ref().map(Address::origin)
    }

    /// Runs the credential plugin, if there is one and it is due. A person may take longer to log in than a
    /// request may take, so this comes before the first request.
    pub async fn log_in(&self) -> Result<()> {
        self.credentials.current().await.map(drop).map_err(anyhow::Error::msg)
    }
}

/// A setting, with its name for errors.
struct Field<'a> {
    name: &'static str,
    value: Option<&'a str>,
}

/// Certificates or a key, which may be given as the path of a file or as base64.
struct Pem<'a> {
    file: Field<'a>,
    data: Field<'a>,
}

impl<'a> Pem<'a> {
    fn new(file: (&'static str, &'a Option<String>), data: (&'static str, &'a Option<String>)) -> Self {
        let field = |(name, value)| Field { name, value: present(value) };
        Self { file: field(file), data: field(data) }
    }

    fn is_given(&self) -> bool {
        self.file.value.is_some() || self.data.value.is_some()
    }

    fn is_given_twice(&self) -> bool {
        self.file.value.is_some() && self.data.value.is_some()
    }

    /// The field that [`Self::read`] reads.
    fn name(&self) -> &'static str {
        if self.data.value.is_some() { self.data.name } else { self.file.name }
    }

    fn read(&self) -> Result<Option<Vec<u8>>> {
        let content = match (self.data.value, self.file.value) {
            // Go's decoder skips line breaks, and the `base64` command adds them.
            (Some(data), _) => BASE64_STANDARD
                .decode(data.replace(['\r', '\n'], ""))
                .map_err(|_| anyhow!("it is not base64")),
            (None, Some(path)) => std::fs::read(path).with_context(|| format!("cannot read {path}")),
            (None, None) => return Ok(None),
        };
        content.map(Some).context(self.name())
    }

    /// Trusts the certificates here, or the system's authorities if there are none.
    fn trust(&self) -> Result<Trust> {
        match self.read()? {
            Some(bundle) => Trust::bundle(&bundle).context(self.name()),
            None => Ok(Trust::System),
        }
    }

    /// Turns verification off, as the field named `switch` asks. Naming an authority as well is a contradiction.
    fn trust_anyone(&self, switch: &str) -> Result<Trust> {
        ensure!(!self.is_given(), "{} and {switch} cannot both be set", self.name());
        Ok(Trust::Anyone)
    }

    /// Pairs the certificate here with its key. A key without a certificate is ignored, as in client-go.
    fn identity_with(&self, key: &Self) -> Result<Option<Identity>> {
        let Some(chain) = self.read()? else { return Ok(None) };
        let Some(key_pem) = key.read()? else {
            bail!("{} needs {} or {}", self.name(), key.file.name, key.data.name);
        };
        Identity::from_pem(&chain, &key_pem)
            .map(Some)
            .with_context(|| format!("{} and {}", self.name(), key.name()))
    }
}

fn server_name(field: &Option<String>) -> Result<Option<ServerName<'static>>> {
    let Some(name) = present(field) else { return Ok(None) };
    let name = name.trim_matches(['[', ']']).to_owned();
    name.try_into().map(Some).map_err(|_| anyhow!("it is neither a host name nor an IP address"))
}

/// The token or the password that the kubeconfig states, any of which takes the place of a plugin.
fn stated_credentials(user: &User) -> Result<Option<Credentials>> {
    let (token, token_file) = (present(&user.token), present(&user.token_file));
    if let Some(name) = present(&user.username) {
        ensure!(token.or(token_file).is_none(), "a token and a username cannot both be set");
        let login = Login { user: name.into(), password: user.password.clone().unwrap_or_default() };
        return Ok(Some(Credential::basic(&login)?.into()));
    }
    if let Some(path) = token_file {
        return Credentials::from_file(path.as_ref(), token).map(Some).context("tokenFile");
    }
    if let Some(token) = token {
        return Ok(Some(Credential::bearer(token).context("token")?.into()));
    }
    let Some(provider) = &user.auth_provider else { return Ok(None) };
    ensure!(user.exec.is_none(), "auth-provider and exec cannot both be set");
    Ok(Some(provider_token(provider).context("auth-provider")?.into()))
}

/// Renewing the token would mean rewriting the user's kubeconfig, so that is left to kubectl.
fn provider_token(provider: &AuthProvider) -> Result<Credential> {
    ensure!(
        present(&provider.name) == Some("oidc"),
        "only oidc is supported, as in kubectl; use the provider's exec plugin"
    );
    let token = provider.config.as_ref().and_then(|config| present(config.get("id-token")?));
    Credential::bearer(token.context("it has no id-token; run any kubectl command to get one")?)
}

fn impersonation(user: &User) -> Result<ExtraHeadersLayer> {
    let mut carrier = kube::Config::new(http::Uri::default());
    let role = &mut carrier.auth_info;
    role.impersonate = present(&user.as_user).map(str::to_owned);
    role.impersonate_uid = present(&user.as_uid).map(str::to_owned);
    role.impersonate_groups = user.as_groups.clone().filter(|groups| !groups.is_empty());
    role.impersonate_user_extra = user.as_user_extra.clone().filter(|extra| !extra.is_empty());
    let has_details = role.impersonate_uid.is_some()
        || role.impersonate_groups.is_some()
        || role.impersonate_user_extra.is_some();
    ensure!(
        role.impersonate.is_some() || !has_details,
        "as-uid, as-groups and as-user-extra need a user in `as`"
    );
    carrier.extra_headers_layer().map_err(|_| anyhow!("a name to impersonate holds a control character"))
}

/// The `spec.cluster` that a plugin is given when it sets `provideClusterInfo`.
fn cluster_info(address: &Address, cluster: &Cluster, authority: &Pem<'_>) -> Result<Value> {
    let mut info = json!({
        "server": address.origin() + &address.path,
        "tls-server-name": present(&cluster.tls_server_name),
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify.filter(|is_set| *is_set),
        "certificate-authority-data": authority.read()?.map(|pem| BASE64_STANDARD.encode(pem)),
        "proxy-url": present(&cluster.proxy_url),
        "disable-compression": cluster.disable_compression.filter(|is_set| *is_set),
    });
    drop_nulls(&mut info);
    info["config"] = json!(cluster.plugin_extension());
    Ok(info)
}
