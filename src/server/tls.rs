//! The serving certificate, given or self-signed, and reloaded when its files change.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use arc_swap::ArcSwap;
use rustls::crypto::CryptoProvider;
use rustls::{ServerConfig, version};
use tokio_rustls::TlsAcceptor;

use super::certificates::AnyClient;
use crate::cluster::{Identity, crypto_provider};

const RELOAD_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default)]
pub struct TlsSettings {
    /// The certificate and its key.
    pub files: Option<[PathBuf; 2]>,
    /// Where to keep a self-signed pair.
    pub folder: Option<PathBuf>,
    pub needs_tls13: bool,
    /// Go's names. Empty allows every suite.
    pub cipher_suites: Vec<String>,
    pub allows_http2: bool,
}

pub struct Tls {
    settings: TlsSettings,
    config: ArcSwap<ServerConfig>,
}

type Pems = [Vec<u8>; 2];

fn self_signed() -> Result<Pems> {
    let pair = rcgen::generate_simple_self_signed(["localhost".to_owned(), "127.0.0.1".to_owned()])?;
    Ok([pair.cert.pem().into(), pair.signing_key.serialize_pem().into()])
}

fn read(files: &[PathBuf; 2]) -> Result<Pems> {
    let [certificate, key] = files
        .each_ref()
        .map(|path| std::fs::read(path).with_context(|| format!("cannot read {}", path.display())));
    Ok([certificate?, key?])
}

impl TlsSettings {
    fn server_config(&self, [certificate, key]: &Pems) -> Result<ServerConfig> {
        let mut provider = CryptoProvider::clone(&crypto_provider());
        // As in Go, the list does not apply to TLS 1.3.
        let is_listed = |name: String| {
            self.cipher_suites.iter().any(|listed| name == *listed || name == format!("{listed}_SHA256"))
        };
        provider.cipher_suites.retain(|s| {
            self.cipher_suites.is_empty() || s.tls13().is_some() || is_listed(format!("{:?}", s.suite()))
        });
        let has_tls12 = provider.cipher_suites.iter().any(|suite| suite.tls13().is_none());
        ensure!(
            has_tls12 || self.needs_tls13,
            "--tls-cipher-suites names no ECDHE suite with AES-GCM or ChaCha20, and no other is implemented"
        );
        let versions = if self.needs_tls13 { &[&version::TLS13][..] } else { rustls::ALL_VERSIONS };
        let identity = Identity::from_pem(certificate, key)?;
        let verifier = Arc::new(AnyClient(provider.signature_verification_algorithms));
        let builder =
            ServerConfig::builder_with_provider(provider.into()).with_protocol_versions(versions)?;
        let mut config = builder.with_client_cert_verifier(verifier).with_cert_resolver(identity.resolver());
        config.alpn_protocols =
            self.allows_http2.then(|| b"h2".to_vec()).into_iter().chain([b"http/1.1".to_vec()]).collect();
        Ok(config)
    }
}

impl Tls {
    pub fn new(mut settings: TlsSettings) -> Result<Self> {
        if let (None, Some(folder)) = (&settings.files, &settings.folder) {
            let files = ["kube-scheduler.crt", "kube-scheduler.key"].map(|name| folder.join(name));
            if !files.iter().any(|file| file.exists()) {
                std::fs::create_dir_all(folder)
                    .with_context(|| format!("cannot create {}", folder.display()))?;
                for (path, pem) in files.iter().zip(self_signed()?) {
                    let file = std::fs::File::options().write(true).create_new(true).mode(0o600).open(path);
                    file.and_then(|mut file| file.write_all(&pem))
                        .with_context(|| format!("cannot write {}", path.display()))?;
                }
            }
            settings.files = Some(files);
        }
        let pems = settings.files.as_ref().map_or_else(self_signed, read)?;
        let config = settings.server_config(&pems).context("cannot set up TLS")?;
        Ok(Self { settings, config: ArcSwap::from_pointee(config) })
    }

    pub(super) fn acceptor(&self) -> TlsAcceptor {
        self.config.load_full().into()
    }

    /// A pair that does not load, such as one that is half written, leaves the old one in use.
    pub(super) async fn follow_files(&self) {
        let Some(files) = &self.settings.files else { return };
        let mut last = Pems::default();
        loop {
            if let Some(pems) = read(files).ok().filter(|pems| *pems != last) {
                match self.settings.server_config(&pems) {
                    Ok(config) => self.config.store(Arc::new(config)),
                    Err(error) => tracing::warn!("keeping the old serving certificate: {error:#}"),
                }
                last = pems;
            }
            tokio::time::sleep(RELOAD_INTERVAL).await;
        }
    }
}
