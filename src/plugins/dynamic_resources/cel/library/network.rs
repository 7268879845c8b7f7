//! Kubernetes' libraries for URLs, IP addresses and CIDR ranges.

use core::net::{IpAddr, Ipv4Addr};
use std::collections::BTreeMap;
use std::rc::Rc;

use ipnet::IpNet;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::super::Outcome;
use super::super::meter::Meter;
use super::super::value::{Error, Value};

/// What Go escapes in a path.
const PATH: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

/// An absolute URL or an absolute path, cut up as Go does it, with nothing normalised but the scheme's case.
#[derive(Debug, Default, PartialEq)]
pub struct Url {
    scheme: String,
    /// With its port.
    host: String,
    path: String,
    query: String,
}

impl Url {
    pub(super) fn parse(text: &str) -> Option<Self> {
        if text.contains(|c: char| c.is_ascii_control()) {
            return None;
        }
        let text = text.split_once('#').map_or(text, |(before, _)| before);
        let (mut rest, query) = text.split_once('?').unwrap_or((text, ""));
        let mut url = Self { query: query.into(), ..Self::default() };
        if !rest.starts_with('/') {
            let (scheme, after) = rest.split_once(':')?;
            let is_scheme = scheme.starts_with(|c: char| c.is_ascii_alphabetic())
                && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
            if !is_scheme {
                return None;
            }
            (url.scheme, rest) = (scheme.to_ascii_lowercase(), after);
        }
        if let Some(after) = rest.strip_prefix("//") {
            let (authority, path) = after.split_at(after.find('/').unwrap_or(after.len()));
            (url.host, rest) = (authority.rsplit_once('@').map_or(authority, |(_, host)| host).into(), path);
        }
        if rest.starts_with('/') {
            url.path = rest.into();
        }
        let is_escape =
            |after: &str| after.get(..2).is_some_and(|hex| hex.bytes().all(|b| b.is_ascii_hexdigit()));
        let is_valid = url.path.split('%').skip(1).all(is_escape)
            && !url.host.contains([' ', '\\', '^', '`', '{', '|', '}'])
            && url.name_and_port().1.bytes().all(|b| b.is_ascii_digit());
        is_valid.then_some(url)
    }

    pub fn length(&self) -> usize {
        self.scheme.len() + self.host.len() + self.path.len() + self.query.len()
    }

    fn name_and_port(&self) -> (&str, &str) {
        let parts = self.host.rsplit_once(':').filter(|(_, port)| !port.contains(']'));
        let (name, port) = parts.unwrap_or((&self.host, ""));
        (name.trim_start_matches('[').trim_end_matches(']'), port)
    }

    fn parameters(&self) -> Value {
        let decode =
            |text: &str| percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned();
        let mut parameters: BTreeMap<String, Vec<Value>> = BTreeMap::new();
        for pair in self.query.split('&').filter(|pair| !pair.is_empty() && !pair.contains(';')) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            parameters.entry(decode(name)).or_default().push(Value::text(decode(value)));
        }
        Value::Map(
            parameters.into_iter().map(|(name, all)| (Value::text(name), Value::List(all.into()))).collect(),
        )
    }
}

pub fn call(name: &str, arguments: &[Value], meter: &mut Meter<'_>) -> Outcome {
    use Value::{Bool, Cidr, Int, Ip, Text};
    Ok(match (name, arguments) {
        ("isURL", [Text(text)]) => Bool(Url::parse(text).is_some()),
        ("url", [Text(text)]) => Value::Url(Rc::new(Url::parse(text).ok_or_else(|| invalid("URL", text))?)),
        ("getScheme", [Value::Url(url)]) => Value::text(&url.scheme),
        ("getHost", [Value::Url(url)]) => Value::text(&url.host),
        ("getHostname", [Value::Url(url)]) => Value::text(url.name_and_port().0),
        ("getPort", [Value::Url(url)]) => Value::text(url.name_and_port().1),
        ("getEscapedPath", [Value::Url(url)]) => {
            Value::text(utf8_percent_encode(&url.path, PATH).to_string())
        }
        ("getQuery", [Value::Url(url)]) => {
            meter.charge(4 * url.query.len())?;
            url.parameters()
        }

        ("isIP", [text @ Text(_)]) => Bool(address(text).is_ok()),
        ("ip", [text @ Text(_)]) => Ip(address(text)?),
        ("ip.isCanonical", [value @ Text(text)]) => Bool(address(value)?.to_string() == *text),
        ("family", [Ip(address)]) => Int(if address.is_ipv4() { 4 } else { 6 }),
        ("isUnspecified", [Ip(address)]) => Bool(address.is_unspecified()),
        ("isLoopback", [Ip(address)]) => Bool(address.is_loopback()),
        ("isLinkLocalUnicast", [Ip(address)]) => Bool(is_link_local(*address)),
        ("isLinkLocalMulticast", [Ip(IpAddr::V4(address))]) => Bool(address.octets()[..3] == [224, 0, 0]),
        ("isLinkLocalMulticast", [Ip(IpAddr::V6(address))]) => Bool(address.segments()[0] & 0xff0f == 0xff02),
        ("isGlobalUnicast", [Ip(address)]) => Bool(is_global_unicast(*address)),

        ("isCIDR", [text @ Text(_)]) => Bool(range(text).is_ok()),
        ("cidr", [text @ Text(_)]) => Cidr(range(text)?),
        ("containsIP", [Cidr(outer), inner]) => Bool(outer.contains(&address(inner)?)),
        ("containsCIDR", [Cidr(outer), inner]) => Bool(outer.contains(&range(inner)?)),
        ("ip", [Cidr(range)]) => Ip(range.addr()),
        ("masked", [Cidr(range)]) => Cidr(range.trunc()),
        ("prefixLength", [Cidr(range)]) => Int(range.prefix_len().into()),
        _ => return Err(Error::NoOverload),
    })
}

fn invalid(what: &str, text: &str) -> Error {
    Error::new(format!("{what} {text:?} parse error during conversion from string"))
}

/// Kubernetes refuses IPv4 addresses in IPv6 form, as well as zones and leading zeros.
fn parse_address(text: &str) -> Option<IpAddr> {
    text.parse().ok().filter(|address: &IpAddr| address.to_canonical() == *address)
}

fn address(value: &Value) -> Outcome<IpAddr> {
    if let Value::Ip(address) = value {
        return Ok(*address);
    }
    let text = value.as_text()?;
    parse_address(text).ok_or_else(|| invalid("IP Address", text))
}

fn range(value: &Value) -> Outcome<IpNet> {
    if let Value::Cidr(range) = value {
        return Ok(*range);
    }
    let text = value.as_text()?;
    let has_valid_address = text.split_once('/').and_then(|(address, _)| parse_address(address)).is_some();
    text.parse().ok().filter(|_| has_valid_address).ok_or_else(|| invalid("network address", text))
}

fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

fn is_global_unicast(address: IpAddr) -> bool {
    let is_special = address.is_unspecified() || address.is_loopback() || address.is_multicast();
    !is_special && !is_link_local(address) && address != Ipv4Addr::BROADCAST
}
