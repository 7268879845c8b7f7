//! Client certificates. The handshake only proves that the client holds the key. The chain is judged
//! for each request, because the authorities can change and health checks need no certificate.

use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};

use crate::cluster::crypto_provider;

/// Asks each client for a certificate, and lets the handshake go on with any or none. It checks only that the
/// client holds the certificate's key. Whether the certificate counts for anything is up to an [`Authority`].
#[derive(Debug)]
pub(super) struct AnyClient(pub WebPkiSupportedAlgorithms);

impl ClientCertVerifier for AnyClient {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, leaf, signed, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, leaf, signed, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

/// A user, as a certificate names it.
pub(super) struct Subject {
    /// The common name.
    pub name: String,
    /// The organisations.
    pub groups: Vec<String>,
}

/// A bundle of certificates that may vouch for clients.
pub(super) struct Authority(Arc<dyn ClientCertVerifier>);

impl Authority {
    /// `None` if the bundle holds no certificate.
    pub fn from_pem(bundle: &[u8]) -> Option<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(bundle).flatten());
        WebPkiClientVerifier::builder_with_provider(roots.into(), crypto_provider()).build().ok().map(Self)
    }

    /// The subject of a chain's first certificate, provided that this authority vouches for it.
    pub fn subject(&self, chain: &[CertificateDer<'_>]) -> Option<Subject> {
        let (leaf, intermediates) = chain.split_first()?;
        self.0.verify_client_cert(leaf, intermediates, UnixTime::now()).ok()?;
        let (_, parsed) = x509_parser::parse_x509_certificate(leaf).ok()?;
        let name = parsed.subject().iter_common_name().next()?.as_str().ok()?;
        let groups = parsed.subject().iter_organization().filter_map(|group| group.as_str().ok());
        Some(Subject { name: name.into(), groups: groups.map(str::to_owned).collect() })
    }
}
