//! Chooses a proxy from the environment, as Go does.
//!
//! hyper-util has a matcher, but it follows curl: it proxies loopback, reads `ALL_PROXY`, and understands
//! neither ports nor `*.` in `NO_PROXY`. kubeadm copies these variables into the scheduler's manifest, so
//! they must mean here exactly what they mean to kube-scheduler.

use std::net::IpAddr;

use anyhow::{Context, Result};
use ipnet::IpNet;

use super::address::{Address, Scheme};
use super::variable;

/// The proxy that leads to `server`, or `None` if it is reached directly.
pub(super) fn from_environment(server: &Address) -> Result<Option<Address>> {
    let name = if server.scheme == Scheme::Https { "HTTPS_PROXY" } else { "HTTP_PROXY" };
    let Some(url) = in_either_case(name) else { return Ok(None) };
    if is_exempt(server, &in_either_case("NO_PROXY").unwrap_or_default()) {
        return Ok(None);
    }
    Address::of_proxy(&url).map(Some).context(name)
}

fn in_either_case(name: &str) -> Option<String> {
    variable(name).or_else(|| variable(&name.to_lowercase()))
}

fn is_exempt(server: &Address, no_proxy: &str) -> bool {
    if server.host() == "localhost" || server.ip().is_some_and(|ip| ip.is_loopback()) {
        return true;
    }
    no_proxy.split(',').any(|entry| covers(&entry.trim().to_lowercase(), server))
}

/// Whether one entry of `NO_PROXY` covers the server. An entry that makes no sense covers nothing.
fn covers(entry: &str, server: &Address) -> bool {
    if entry == "*" {
        return true;
    }
    if let Ok(range) = entry.parse::<IpNet>() {
        return server.ip().is_some_and(|ip| range.contains(&ip));
    }
    let (host, port) = split_port(entry);
    if host.is_empty() || !(port.is_empty() || port == server.port().to_string()) {
        return false;
    }
    if let Some(ip) = server.ip() {
        return host.parse::<IpAddr>().is_ok_and(|listed| listed.to_canonical() == ip);
    }
    // `.example.com` and `*.example.com` cover only the names below it. `example.com` also covers itself.
    let name = server.host().to_lowercase();
    match host.strip_prefix("*.").or(host.strip_prefix('.')) {
        Some(domain) => name.ends_with(&format!(".{domain}")),
        None => name == host || name.ends_with(&format!(".{host}")),
    }
}

/// The host and the port, which is empty if there is none. A bare IPv6 address has colons but no port.
fn split_port(entry: &str) -> (&str, &str) {
    match entry.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
            (host.trim_matches(['[', ']']), port)
        }
        _ => (entry, ""),
    }
}
