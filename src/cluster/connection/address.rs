//! The URL of a server or a proxy, read as leniently as Go reads it.

use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use http::uri::{Authority, PathAndQuery};
use http::{HeaderValue, Uri};
use percent_encoding::percent_decode_str;

/// The protocol that an address names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Scheme {
    Http,
    Https,
    /// Only for a proxy. Go leaves it to resolve names, whether it is written `socks5` or `socks5h`.
    Socks5,
}

impl Scheme {
    fn name(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
            Self::Socks5 => "socks5",
        }
    }

    fn default_port(self) -> u16 {
        match self {
            Self::Http => 80,
            Self::Https => 443,
            Self::Socks5 => 1080,
        }
    }
}

/// A user name and a password. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone)]
pub(super) struct Login {
    pub user: String,
    pub password: String,
}

impl Login {
    /// The value of an `Authorization` or `Proxy-Authorization` header.
    pub fn basic_header(&self) -> Result<HeaderValue> {
        let encoded = BASE64_STANDARD.encode(format!("{}:{}", self.user, self.password));
        let mut value = HeaderValue::try_from(format!("Basic {encoded}"))?;
        value.set_sensitive(true);
        Ok(value)
    }
}

/// A URL taken apart. Its errors never quote it, because it may hold a password.
#[derive(Clone)]
pub(super) struct Address {
    pub scheme: Scheme,
    /// The host, and the port if one was written.
    authority: Authority,
    /// Goes before the path of every request, as gateways such as Rancher need. It has no trailing slash.
    pub path: String,
    pub login: Option<Login>,
}

impl Address {
    /// Reads a proxy's URL. A bare `HOST:PORT` is an HTTP proxy.
    pub fn of_proxy(text: &str) -> Result<Self> {
        Self::parse(text, Scheme::Http)
    }

    /// Reads a server's URL. `default_scheme` applies to a bare `HOST:PORT`.
    pub fn of_server(text: &str, default_scheme: Scheme) -> Result<Self> {
        let address = Self::parse(text, default_scheme)?;
        ensure!(address.scheme != Scheme::Socks5, "only a proxy can have the scheme socks5");
        Ok(address)
    }

    fn parse(text: &str, default_scheme: Scheme) -> Result<Self> {
        let (scheme, rest) = match text.split_once("://") {
            None => (default_scheme, text),
            Some((name, rest)) => match name.to_ascii_lowercase().as_str() {
                "http" => (Scheme::Http, rest),
                "https" => (Scheme::Https, rest),
                "socks5" | "socks5h" => (Scheme::Socks5, rest),
                _ => bail!("the scheme must be http or https, or socks5 for a proxy"),
            },
        };
        let without_query = rest.split(['?', '#']).next().unwrap_or_default();
        let (authority, path) =
            without_query.split_at(without_query.find('/').unwrap_or(without_query.len()));
        // A password may hold an unescaped `@`, so the last one ends it.
        let (login, host_and_port) = match authority.rsplit_once('@') {
            Some((login, host_and_port)) => (Some(parse_login(login)), host_and_port),
            None => (None, authority),
        };
        let authority = parse_authority(host_and_port).context("it is neither a URL nor HOST:PORT")?;
        let path = path.trim_end_matches('/');
        ensure!(path.is_empty() || path.parse::<PathAndQuery>().is_ok(), "its path is not valid in a URL");
        Ok(Self { scheme, authority, path: path.into(), login })
    }

    /// The name or the IP address, without the brackets of an IPv6 literal.
    pub fn host(&self) -> &str {
        self.authority.host().trim_matches(['[', ']'])
    }

    pub fn ip(&self) -> Option<IpAddr> {
        self.host().parse::<IpAddr>().ok().map(|ip| ip.to_canonical())
    }

    pub fn port(&self) -> u16 {
        self.authority.port_u16().unwrap_or(self.scheme.default_port())
    }

    /// Such as `https://10.0.0.1:6443`. It holds no credentials, so it may be logged.
    pub fn origin(&self) -> String {
        format!("{}://{}", self.scheme.name(), self.authority)
    }

    /// The origin with its port spelt out, since hyper does not know the default for SOCKS.
    pub fn to_uri(&self) -> Result<Uri> {
        Ok(format!("{}://{}:{}", self.scheme.name(), self.authority.host(), self.port()).parse()?)
    }
}

fn parse_login(text: &str) -> Login {
    let (user, password) = text.split_once(':').unwrap_or((text, ""));
    let decode = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
    Login { user: decode(user), password: decode(password) }
}

fn parse_authority(text: &str) -> Option<Authority> {
    let authority: Authority = text.strip_suffix(':').unwrap_or(text).parse().ok()?;
    // `Authority` takes any text for a port and then reports none, which would send requests to the default one.
    let has_bad_port = authority.port().is_none() && authority.as_str() != authority.host();
    if has_bad_port || authority.host().is_empty() { None } else { Some(authority) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_go_reads() {
        for (text, expected) in [
            ("api.test:6443", "http://api.test:6443"),
            ("HTTPS://api.test/", "https://api.test"),
            ("https://api.test:/k8s/clusters/c-1/?x=1#y", "https://api.test/k8s/clusters/c-1"),
            ("[fd00::1]:6443", "http://[fd00::1]:6443"),
            ("https://ann:p@ss%2F@api.test", "https://api.test"),
        ] {
            let address = Address::of_server(text, Scheme::Http).unwrap();
            assert_eq!(address.origin() + &address.path, expected);
        }
        let proxy = Address::of_proxy("socks5h://ann:p@ss%2F@proxy.test").unwrap();
        assert_eq!(proxy.to_uri().unwrap(), "socks5://proxy.test:1080/");
        assert_eq!(proxy.login.unwrap().password, "p@ss/");
    }

    #[test]
    fn refuses_the_rest_without_quoting_it() {
        for text in [
            "",
            "https://",
            ":6443",
            "a b",
            "a:99999",
            "a:port",
            "fd00::1",
            "ftp://a",
            "a/b c",
            "u:secret#@a",
        ] {
            let error = Address::of_server(text, Scheme::Http).err().expect(text);
            assert!(!format!("{error:#}").contains("secret"));
        }
    }
}
