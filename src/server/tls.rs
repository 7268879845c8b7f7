//! The serving certificate, given or self-signed, and reloaded when its files change.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use arc_swap::ArcSwap;
use rustls::crypto::CryptoProvider;
use rustls::{ServerConfig, SupportedCipherSuite, version};
use tokio_rustls::TlsAcceptor;

use super::certificates::AnyClient;
use crate::cluster::{Identity, crypto_provider};

const RELOAD_INTERVAL: Duration = Duration::from_secs(2);

/// What the `--tls-*` flags and `--cert-dir` ask for.
#[derive(Clone, Debug, Default)]
pub(crate) struct TlsSettings {
    /// The certificate to present. Without it, one is self-signed.
    pub files: Option<KeyPairFiles>,
    /// Where to keep a self-signed certificate, so that it outlives the process.
    pub folder: Option<PathBuf>,
    pub needs_tls13: bool,
    /// The TLS 1.2 suites to allow, by Go's names. If there are none, all are allowed.
    pub cipher_suites: Vec<String>,
    /// The key exchanges to allow, by their numbers in TLS. If there are none, all are allowed.
    pub curves: Vec<u16>,
    pub allows_http2: bool,
}

/// Where a certificate and its private key are kept.
#[derive(Clone, Debug)]
pub(crate) struct KeyPairFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

/// A certificate and its private key, in PEM.
#[derive(Default, PartialEq)]
struct KeyPair {
    certificate: Vec<u8>,
    key: Vec<u8>,
}

/// The server's side of TLS. Each new connection gets the certificate that was loaded last.
pub(crate) struct Tls {
    settings: TlsSettings,
    config: ArcSwap<ServerConfig>,
}

impl KeyPair {
    fn self_signed() -> Result<Self> {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned(), "127.0.0.1".to_owned()])?;
        Ok(Self { certificate: made.cert.pem().into(), key: made.signing_key.serialize_pem().into() })
    }
}

impl KeyPairFiles {
    /// The pair in `--cert-dir`, under kube-scheduler's names. It is made if neither file is there.
    fn kept_in(folder: &Path) -> Result<Self> {
        let files =
            Self { certificate: folder.join("kube-scheduler.crt"), key: folder.join("kube-scheduler.key") };
        if !files.certificate.exists() && !files.key.exists() {
            std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
            let pair = KeyPair::self_signed()?;
            write_private(&files.certificate, &pair.certificate)?;
            write_private(&files.key, &pair.key)?;
        }
        Ok(files)
    }

    fn read(&self) -> Result<KeyPair> {
        let read =
            |path: &Path| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        Ok(KeyPair { certificate: read(&self.certificate)?, key: read(&self.key)? })
    }
}

/// Creates a file that only its owner can read.
fn write_private(path: &Path, content: &[u8]) -> Result<()> {
    let file = std::fs::File::options().write(true).create_new(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(content))
        .with_context(|| format!("cannot write {}", path.display()))
}

impl TlsSettings {
    fn allows(&self, suite: &SupportedCipherSuite) -> bool {
        // As in Go, the list does not apply to TLS 1.3.
        if self.cipher_suites.is_empty() || suite.tls13().is_some() {
            return true;
        }
        // Go also accepts the names of the ChaCha20 suites without their hash.
        let name = format!("{:?}", suite.suite());
        self.cipher_suites.iter().any(|listed| name == *listed || name == format!("{listed}_SHA256"))
    }

    fn server_config(&self, pair: &KeyPair) -> Result<ServerConfig> {
        let mut provider = CryptoProvider::clone(&crypto_provider());
        provider.cipher_suites.retain(|suite| self.allows(suite));
        let has_tls12 = provider.cipher_suites.iter().any(|suite| suite.tls13().is_none());
        ensure!(
            has_tls12 || self.needs_tls13,
            "--tls-cipher-suites names no ECDHE suite with AES-GCM or ChaCha20, and no other is implemented"
        );
        provider
            .kx_groups
            .retain(|group| self.curves.is_empty() || self.curves.contains(&group.name().into()));
        ensure!(
            !provider.kx_groups.is_empty(),
            "--tls-curve-preferences names none of 23 (P-256), 24 (P-384) and 29 (X25519), and no other is implemented"
        );
        let versions = if self.needs_tls13 { &[&version::TLS13][..] } else { rustls::ALL_VERSIONS };
        let identity = Identity::from_pem(&pair.certificate, &pair.key)?;
        let verifier = Arc::new(AnyClient(provider.signature_verification_algorithms));
        let mut config = ServerConfig::builder_with_provider(provider.into())
            .with_protocol_versions(versions)?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(identity.resolver());
        if self.allows_http2 {
            config.alpn_protocols.push(b"h2".to_vec());
        }
        config.alpn_protocols.push(b"http/1.1".to_vec());
        Ok(config)
    }
}

impl Tls {
    pub fn new(mut settings: TlsSettings) -> Result<Self> {
        if let (None, Some(folder)) = (&settings.files, &settings.folder) {
            settings.files = Some(KeyPairFiles::kept_in(folder)?);
        }
        let pair = match &settings.files {
            Some(files) => files.read()?,
            None => KeyPair::self_signed()?,
        };
        let config = settings.server_config(&pair).context("cannot set up TLS")?;
        Ok(Self { settings, config: ArcSwap::from_pointee(config) })
    }

    pub(super) fn acceptor(&self) -> TlsAcceptor {
        self.config.load_full().into()
    }

    /// Loads the files whenever they change. A pair that does not load, such as one that is half written, leaves
    /// the old one in use.
    pub(super) async fn follow_files(&self) {
        let Some(files) = &self.settings.files else { return };
        let mut last_tried = KeyPair::default();
        loop {
            if let Ok(pair) = files.read()
                && pair != last_tried
            {
                match self.settings.server_config(&pair) {
                    Ok(config) => self.config.store(Arc::new(config)),
                    Err(error) => tracing::warn!("keeping the old serving certificate: {error:#}"),
                }
                last_tried = pair;
            }
            tokio::time::sleep(RELOAD_INTERVAL).await;
        }
    }
}
