//! Whom to trust and what certificate to show, where Go's rules differ from those of rustls.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use kube::client::ConfigExt;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use x509_parser::prelude::{X509Certificate, X509Version};

/// The provider that kube builds in. With a second one in the program, rustls would panic.
#[expect(deprecated, reason = "it lacks post-quantum key exchange, which no peer requires")]
pub(crate) fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn parse<'a>(certificate: &'a CertificateDer<'_>) -> Option<X509Certificate<'a>> {
    x509_parser::parse_x509_certificate(certificate).ok().map(|(_, parsed)| parsed)
}

/// A certificate chain and its private key, which are known to belong together.
#[derive(Clone)]
pub(crate) struct Identity(Arc<CertifiedKey>);

impl Identity {
    pub(crate) fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self> {
        let chain: Vec<_> = CertificateDer::pem_slice_iter(chain).flatten().collect();
        let leaf = chain.first().and_then(parse).context("the certificate is not a PEM certificate")?;
        // The parser's own message may quote the key.
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| anyhow!("the key is not an unencrypted PEM private key"))?;
        let key = crypto_provider().key_provider.load_private_key(key).map_err(|_| {
            anyhow!("the key must be RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519")
        })?;
        // rustls can make this comparison, but its parser refuses X.509 v1, which MicroK8s issues.
        let is_pair = key.public_key().is_none_or(|public| *public == *leaf.public_key().raw);
        ensure!(is_pair, "the key does not belong to the certificate");
        Ok(Self(Arc::new(CertifiedKey::new(chain, key))))
    }

    /// Presents this identity in every handshake, as a client or as a server.
    pub(crate) fn resolver(&self) -> Arc<SingleCertAndKey> {
        Arc::new(Arc::clone(&self.0).into())
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.cert == other.0.cert
    }
}

/// Which certificates a server may present.
pub(super) enum Trust {
    /// Those that the operating system's authorities vouch for.
    System,
    /// Those in a bundle, and those that its authorities vouch for.
    Bundle(Vec<CertificateDer<'static>>),
    /// Any at all, because the user turned verification off.
    Anyone,
}

impl Trust {
    /// As in Go, a block that does not parse is skipped, as long as another one does.
    pub fn bundle(pem: &[u8]) -> Result<Self> {
        let certificates: Vec<_> =
            CertificateDer::pem_slice_iter(pem).flatten().filter(|der| parse(der).is_some()).collect();
        ensure!(!certificates.is_empty(), "it holds no PEM certificate");
        Ok(Self::Bundle(certificates))
    }

    /// Settings that verify servers in this way, and show no certificate.
    pub fn client_config(&self) -> Result<ClientConfig> {
        let mut settings = kube::Config::new(http::Uri::default());
        settings.accept_invalid_certs = matches!(self, Self::Anyone);
        if !matches!(self, Self::System) {
            // Without a list of its own kube loads the system's, and a container image may have none.
            settings.root_cert = Some(Vec::new());
        }
        let mut config = settings.rustls_client_config().map_err(|error| anyhow!("{error}"))?;
        if let Self::Bundle(bundle) = self {
            let algorithms = config.crypto_provider().signature_verification_algorithms;
            let verifier = BundleVerifier { bundle: bundle.clone(), algorithms };
            config.dangerous().set_certificate_verifier(Arc::new(verifier));
        }
        Ok(config)
    }
}

/// Verifies a server against a bundle, as Go does.
///
/// rustls takes every certificate in a bundle for an authority, and none for the server's own. Go accepts a
/// server whose own certificate is in the bundle, which is how self-signed and pinned ones work. It is also
/// stricter about issuers: only a current certificate that is marked as an authority may vouch for another.
#[derive(Debug)]
struct BundleVerifier {
    bundle: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl BundleVerifier {
    fn authorities(&self, now: UnixTime) -> RootCertStore {
        let mut roots = RootCertStore::empty();
        let issuers =
            self.bundle.iter().filter(|der| parse(der).is_some_and(|issuer| can_vouch(&issuer, now)));
        roots.add_parsable_certificates(issuers.cloned());
        roots
    }
}

/// Whether a certificate in the bundle may be the issuer of a server's.
fn can_vouch(issuer: &X509Certificate<'_>, now: UnixTime) -> bool {
    // Version 1 has no extensions, so it cannot carry the mark of an authority.
    let is_authority = issuer.is_ca() || issuer.version() == X509Version::V1;
    let may_sign =
        issuer.key_usage().is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()));
    is_authority && may_sign && check_dates_and_purpose(issuer, now).is_ok()
}

/// Being in the bundle spares a certificate the need for an issuer. It must still be current, and not be
/// restricted to uses other than serving.
fn check_dates_and_purpose(certificate: &X509Certificate<'_>, now: UnixTime) -> Result<(), CertificateError> {
    let now = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);
    if now < certificate.validity().not_before.timestamp() {
        return Err(CertificateError::NotValidYet);
    }
    if now > certificate.validity().not_after.timestamp() {
        return Err(CertificateError::Expired);
    }
    match certificate.extended_key_usage() {
        Ok(None) => Ok(()),
        Ok(Some(usage)) if usage.value.server_auth || usage.value.any => Ok(()),
        _ => Err(CertificateError::InvalidPurpose),
    }
}

impl ServerCertVerifier for BundleVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let parsed = ParsedCertificate::try_from(leaf)?;
        if self.bundle.iter().any(|trusted| trusted == leaf) {
            check_dates_and_purpose(&parse(leaf).ok_or(CertificateError::BadEncoding)?, now)?;
        } else {
            let roots = self.authorities(now);
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }
        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, leaf, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, leaf, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
