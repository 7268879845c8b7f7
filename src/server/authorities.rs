//! The certificate authorities that may vouch for a caller, and who a certificate then says the caller is.

use std::path::Path;

use anyhow::{Context, Result};
use http::HeaderMap;
use rustls::pki_types::CertificateDer;
use serde_json::Value;

use super::AccessSettings;
use super::certificates::{Authority, Subject};

/// The authorities in force. The default vouches for nobody.
#[derive(Default)]
pub(super) struct Authorities {
    /// Issues the certificates of callers who speak for themselves.
    clients: Option<Authority>,
    front_proxy: Option<FrontProxy>,
}

/// A proxy that authenticates users itself, shows its own certificate, and names the user in headers.
struct FrontProxy {
    authority: Authority,
    /// The common names that the proxy's certificate may have. If there are none, any will do.
    allowed_names: Vec<String>,
    user_headers: Vec<String>,
    group_headers: Vec<String>,
}

impl Authorities {
    /// `published` is the ConfigMap in which the cluster lists its authorities, or null. A file that a flag names
    /// takes the place of the matching entry.
    pub fn new(settings: &AccessSettings, published: &Value) -> Result<Self> {
        let entry = |key: &str| published["data"][key].as_str().unwrap_or_default();
        let list = |key: &str| serde_json::from_str(entry(key)).unwrap_or_default();
        let clients = match &settings.client_ca_file {
            Some(path) => Some(read_authority(path)?),
            None => Authority::from_pem(entry("client-ca-file").as_bytes()),
        };
        let front_proxy = match &settings.proxy_ca_file {
            Some(path) => Some(FrontProxy {
                authority: read_authority(path)?,
                allowed_names: settings.proxy_names.clone(),
                user_headers: settings.proxy_user_headers.clone(),
                group_headers: settings.proxy_group_headers.clone(),
            }),
            None => Authority::from_pem(entry("requestheader-client-ca-file").as_bytes()).map(|authority| {
                FrontProxy {
                    authority,
                    allowed_names: list("requestheader-allowed-names"),
                    user_headers: list("requestheader-username-headers"),
                    group_headers: list("requestheader-group-headers"),
                }
            }),
        };
        Ok(Self { clients, front_proxy })
    }

    /// The user whom a caller's certificates prove, if any.
    pub fn identify(&self, chain: &[CertificateDer<'_>], headers: &HeaderMap) -> Option<Subject> {
        if let Some(proxy) = &self.front_proxy
            && let Some(user) = proxy.stated_user(chain, headers)
        {
            return Some(user);
        }
        self.clients.as_ref()?.subject(chain)
    }
}

impl FrontProxy {
    /// The user in the headers, provided that the certificate shows that this proxy wrote them.
    fn stated_user(&self, chain: &[CertificateDer<'_>], headers: &HeaderMap) -> Option<Subject> {
        let proxy = self.authority.subject(chain)?;
        if !self.allowed_names.is_empty() && !self.allowed_names.contains(&proxy.name) {
            return None;
        }
        let name = header_values(headers, &self.user_headers).next()?;
        Some(Subject { name, groups: header_values(headers, &self.group_headers).collect() })
    }
}

fn header_values(headers: &HeaderMap, names: &[String]) -> impl Iterator<Item = String> {
    let values = names.iter().flat_map(|name| headers.get_all(name));
    values.filter_map(|value| value.to_str().ok()).filter(|text| !text.is_empty()).map(str::to_owned)
}

fn read_authority(path: &Path) -> Result<Authority> {
    let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Authority::from_pem(&pem).with_context(|| format!("{} holds no certificate", path.display()))
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
    use serde_json::json;

    use super::*;

    /// An authority in PEM, and a certificate that it issued to `name`.
    fn issued_to(name: &str) -> (String, CertificateDer<'static>) {
        let mut root = CertificateParams::default();
        root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let key = KeyPair::generate().unwrap();
        let pem = root.self_signed(&key).unwrap().pem();
        let mut leaf = CertificateParams::default();
        leaf.distinguished_name.push(DnType::CommonName, name);
        (pem, leaf.signed_by(&KeyPair::generate().unwrap(), &Issuer::new(root, key)).unwrap().into())
    }

    #[test]
    fn only_an_allowed_front_proxy_can_name_the_user() {
        let (client_authority, client) = issued_to("ann");
        let (proxy_authority, proxy) = issued_to("gateway");
        let identify = |allowed_names: &str, certificate: &CertificateDer<'static>| {
            let published = json!({"data": {
                "client-ca-file": client_authority,
                "requestheader-client-ca-file": proxy_authority,
                "requestheader-allowed-names": allowed_names,
                "requestheader-username-headers": r#"["X-Remote-User"]"#,
            }});
            let mut headers = HeaderMap::new();
            headers.insert("x-remote-user", "bob".parse().unwrap());
            let authorities = Authorities::new(&AccessSettings::default(), &published).unwrap();
            authorities.identify(std::slice::from_ref(certificate), &headers).map(|user| user.name)
        };
        assert_eq!(identify("[]", &proxy).as_deref(), Some("bob"));
        assert_eq!(identify(r#"["gateway"]"#, &proxy).as_deref(), Some("bob"));
        assert_eq!(identify(r#"["other"]"#, &proxy), None);
        assert_eq!(identify("[]", &client).as_deref(), Some("ann"));
    }
}
