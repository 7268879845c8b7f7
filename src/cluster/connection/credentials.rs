//! What each request shows to prove who sends it, and when that is renewed.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use http::HeaderValue;

use super::address::Login;
use super::plugin::Plugin;
use super::tls::Identity;

/// The kubelet replaces a pod's token at least two minutes before it expires.
const TOKEN_FILE_LIFETIME: Duration = Duration::from_secs(60);

/// The proof that goes with one request. The default is none at all.
#[derive(Default)]
pub(super) struct Credential {
    pub authorization: Option<HeaderValue>,
    /// A certificate that a plugin issued. One from the kubeconfig belongs to the endpoint instead.
    pub identity: Option<Identity>,
}

impl Credential {
    pub fn bearer(token: &str) -> Result<Self> {
        let mut value = HeaderValue::try_from(format!("Bearer {token}"))
            .map_err(|_| anyhow!("the token holds a line break or another control character"))?;
        value.set_sensitive(true);
        Ok(Self { authorization: Some(value), identity: None })
    }

    pub fn basic(login: &Login) -> Result<Self> {
        Ok(Self { authorization: Some(login.basic_header()?), identity: None })
    }
}

/// Where each request gets its [`Credential`].
#[derive(Clone)]
pub(super) enum Credentials {
    Fixed(Arc<Credential>),
    File(Arc<TokenFile>),
    Plugin(Arc<Plugin>),
}

impl From<Credential> for Credentials {
    fn from(credential: Credential) -> Self {
        Self::Fixed(Arc::new(credential))
    }
}

impl Credentials {
    /// `fallback` is the kubeconfig's `token`, which is used only for as long as the file cannot be read.
    pub fn from_file(path: &Path, fallback: Option<&str>) -> Result<Self> {
        let credential = match (read_token(path), fallback) {
            (Err(_), Some(token)) => Credential::bearer(token)?,
            (read, _) => read?,
        };
        let last = Mutex::new(Reading { credential: Arc::new(credential), at: Instant::now() });
        Ok(Self::File(Arc::new(TokenFile { path: path.into(), last })))
    }

    pub async fn current(&self) -> Result<Arc<Credential>, String> {
        match self {
            Self::Fixed(credential) => Ok(Arc::clone(credential)),
            Self::File(file) => Ok(file.current(Instant::now())),
            Self::Plugin(plugin) => plugin.current().await,
        }
    }

    /// Notes that the server answered 401. Only a plugin needs telling, since `Api` then reads every file again.
    pub fn refused(&self, credential: &Arc<Credential>) {
        if let Self::Plugin(plugin) = self {
            plugin.refused(credential);
        }
    }
}

/// A token in a file that something else keeps fresh.
pub(super) struct TokenFile {
    path: PathBuf,
    last: Mutex<Reading>,
}

struct Reading {
    credential: Arc<Credential>,
    at: Instant,
}

impl TokenFile {
    fn current(&self, now: Instant) -> Arc<Credential> {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if now.duration_since(last.at) >= TOKEN_FILE_LIFETIME {
            last.at = now;
            // The file may be missing or empty while it is being replaced. The old token is still good then.
            if let Ok(fresh) = read_token(&self.path) {
                last.credential = Arc::new(fresh);
            }
        }
        Arc::clone(&last.credential)
    }
}

fn read_token(path: &Path) -> Result<Credential> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let token = text.trim_start_matches('\u{feff}').trim();
    ensure!(!token.is_empty(), "{} is empty", path.display());
    Credential::bearer(token).with_context(|| path.display().to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_file_is_read_again_each_minute_and_an_empty_one_keeps_the_old_token() {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        std::fs::write(&path, "\u{feff}first\r\n").unwrap();
        let Ok(Credentials::File(file)) = Credentials::from_file(&path, Some("stale")) else { panic!() };
        let start = Instant::now();
        let header_after = |seconds, content| {
            std::fs::write(&path, content).unwrap();
            file.current(start + Duration::from_secs(seconds)).authorization.clone().unwrap()
        };
        assert_eq!(header_after(0, "second\n"), "Bearer first");
        assert_eq!(header_after(61, "second\n"), "Bearer second");
        assert_eq!(header_after(122, ""), "Bearer second");
    }
}
