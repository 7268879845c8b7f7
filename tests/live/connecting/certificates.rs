//! The certificates that the table of kubeconfigs refers to, good and bad.

use std::path::Path;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, SigningKey,
};
use rustls::pki_types::pem::PemObject;
use tokio_rustls::TlsAcceptor;

/// A certificate, with what it takes to sign others.
struct Issued {
    certificate: Certificate,
    issuer: Issuer<'static, KeyPair>,
}

/// Changes a certificate before it is signed.
type Adjust = fn(&mut CertificateParams);

fn ordinary(_: &mut CertificateParams) {}

fn authority(params: &mut CertificateParams) {
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
}

fn expired(params: &mut CertificateParams) {
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
}

fn for_clients(params: &mut CertificateParams) {
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
}

fn not_for_signing(params: &mut CertificateParams) {
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
}

fn administrator(params: &mut CertificateParams) {
    params.distinguished_name.push(DnType::OrganizationName, "system:masters");
}

fn on_loopback(params: &mut CertificateParams) {
    params.subject_alt_names.push(rcgen::SanType::IpAddress([127, 0, 0, 1].into()));
}

/// Writes `NAME.crt` and `NAME.key` for the host `NAME.test`. Without a parent it is self-signed.
fn issue(folder: &Path, name: &str, parent: Option<&Issued>, adjustments: &[Adjust]) -> Issued {
    let mut params = CertificateParams::new([format!("{name}.test")]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    adjustments.iter().for_each(|adjust| adjust(&mut params));
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let certificate = match parent {
        Some(parent) => params.signed_by(&key, &parent.issuer).unwrap(),
        None => params.self_signed(&key).unwrap(),
    };
    std::fs::write(folder.join(format!("{name}.crt")), certificate.pem()).unwrap();
    std::fs::write(folder.join(format!("{name}.key")), key.serialize_pem()).unwrap();
    Issued { certificate, issuer: Issuer::new(params, key) }
}

/// Writes every certificate, and returns the flags that make an API server present each under its own name.
pub fn write_all(folder: &Path) -> Vec<String> {
    let root = issue(folder, "root", None, &[authority]);
    let admin = issue(folder, "admin", Some(&root), &[administrator]);
    std::fs::write(folder.join("admin-v1.crt"), as_version_1(&admin.certificate, &root)).unwrap();
    issue(folder, "stranger", None, &[authority]);
    issue(folder, "proxy", Some(&root), &[on_loopback]);

    let mut flags = vec![format!("--client-ca-file={}", folder.join("root.crt").display())];
    let mut serve = |name: &str, parent: Option<&Issued>, adjustments: &[Adjust]| {
        issue(folder, name, parent, adjustments);
        let stem = folder.join(name).display().to_string();
        flags.push(format!("--tls-sni-cert-key={stem}.crt,{stem}.key:{name}.test,alias-of-{name}.test"));
    };
    serve("api.cluster", Some(&root), &[]);
    serve("expired", Some(&root), &[expired]);
    serve("self-signed", None, &[authority]);
    serve("self-signed-expired", None, &[authority, expired]);
    serve("self-signed-client", None, &[authority, for_clients]);
    let unfit_issuers: [(&str, &[Adjust]); 4] = [
        ("leaf", &[ordinary]),
        ("expired-root", &[authority, expired]),
        ("client-root", &[authority, for_clients]),
        ("unsigning-root", &[authority, not_for_signing]),
    ];
    for (name, adjustments) in unfit_issuers {
        serve(&format!("under-{name}"), Some(&issue(folder, name, None, adjustments)), &[]);
    }
    flags
}

pub fn acceptor(folder: &Path, name: &str) -> TlsAcceptor {
    let certificate = PemObject::from_pem_file(folder.join(format!("{name}.crt"))).unwrap();
    let key = PemObject::from_pem_file(folder.join(format!("{name}.key"))).unwrap();
    #[expect(deprecated, reason = "the one provider that is built in will do")]
    let config =
        rustls::ServerConfig::builder().with_no_client_auth().with_single_cert(vec![certificate], key);
    Arc::new(config.unwrap()).into()
}

/// One DER value.
fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let header = match u16::try_from(content.len()).unwrap().to_be_bytes() {
        [0, low @ ..128] => vec![tag, low],
        [0, low] => vec![tag, 0x81, low],
        [high, low] => vec![tag, 0x82, high, low],
    };
    [header, content].concat()
}

/// The same subject and key in an X.509 v1 certificate, which neither rcgen nor a recent openssl writes by default.
fn as_version_1(certificate: &Certificate, parent: &Issued) -> String {
    const INTEGER: u8 = 0x02;
    const BIT_STRING: u8 = 0x03;
    const UTC_TIME: u8 = 0x17;
    const SEQUENCE: u8 = 0x30;
    const ECDSA_WITH_SHA256: &[u8] =
        &[0x30, 0x0a, 0x06, 0x08, 0x2a, 0x86, 0x48, 0xce, 0x3d, 0x04, 0x03, 0x02];
    let (_, model) = x509_parser::parse_x509_certificate(certificate.der()).unwrap();
    let serial = der(INTEGER, &[&[1]]);
    let validity = der(SEQUENCE, &[&der(UTC_TIME, &[b"200101000000Z"]), &der(UTC_TIME, &[b"491231000000Z"])]);
    let (issuer, subject) = (model.issuer().as_raw(), model.subject().as_raw());
    let body =
        der(SEQUENCE, &[&serial, ECDSA_WITH_SHA256, issuer, &validity, subject, model.public_key().raw]);
    let signature = der(BIT_STRING, &[&[0], &parent.issuer.key().sign(&body).unwrap()]);
    let whole = der(SEQUENCE, &[&body, ECDSA_WITH_SHA256, &signature]);
    assert_eq!(x509_parser::parse_x509_certificate(&whole).unwrap().1.version().0, 0);
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(whole))
}
