//! The scheduler's flags: our own, and those of kube-scheduler 1.34 to 1.37.

use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use clap::{Arg, ArgAction, ArgMatches, Args, Command};

use crate::cli::logging::Format;
use crate::cli::{Common, Persona, path, switch};
use crate::cluster::Source;
use crate::config::{Config, GoDuration};
use crate::server::{AccessSettings, KeyPairFiles, TlsSettings};

#[derive(Args)]
pub struct Flags {
    /// The schedulerName to answer for, unless --config names its profiles [default: kube-berth]
    #[arg(long, value_name = "NAME")]
    scheduler_name: Option<String>,
    /// Also serve /metrics, /healthz, /livez and /readyz over plain HTTP, without authentication
    #[arg(long, value_name = "HOST:PORT")]
    pub metrics_address: Option<String>,
    /// How many bindings may be under way at once
    #[arg(long, value_name = "COUNT", default_value_t = 96, value_parser = clap::value_parser!(u16).range(1..))]
    pub bind_window: u16,
    /// Write the configuration, with its defaults, to this file and exit
    #[arg(long, value_name = "FILE")]
    pub write_config_to: Option<String>,
    /// The API server's address, in place of the kubeconfig's
    #[arg(long, value_name = "URL")]
    master: Option<String>,
    /// Limit requests to this many a second; ignored with --config [default: no limit]
    #[arg(long, value_name = "RATE", allow_negative_numbers = true)]
    kube_api_qps: Option<f32>,
    /// The burst allowed above --kube-api-qps [default: 100]
    #[arg(long, value_name = "COUNT")]
    kube_api_burst: Option<i32>,
    /// Retry a pod that no change has woken after this long
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    pub pod_max_in_unschedulable_pods_duration: GoDuration,
    /// From 2 up, log each decision
    #[arg(short = 'v', long = "v", value_name = "LEVEL", default_value_t = 0)]
    pub verbosity: i32,
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub logging_format: Format,
    /// Metrics to leave out
    #[arg(long, value_name = "NAMES", value_delimiter = ',', hide_short_help = true)]
    pub disabled_metrics: Vec<String>,
    #[command(flatten)]
    election: Election,
    #[command(flatten)]
    pub serving: Serving,
    #[command(flatten)]
    _inert: Inert,
}

#[derive(Args)]
#[command(next_help_heading = "Leader election (these override --config)")]
struct Election {
    /// Schedule only while holding a Lease [default: true]
    #[arg(long, value_name = "BOOL")]
    leader_elect: Option<bool>,
    /// [default: 15s]
    #[arg(long, value_name = "DURATION")]
    leader_elect_lease_duration: Option<GoDuration>,
    /// [default: 10s]
    #[arg(long, value_name = "DURATION")]
    leader_elect_renew_deadline: Option<GoDuration>,
    /// [default: 2s]
    #[arg(long, value_name = "DURATION")]
    leader_elect_retry_period: Option<GoDuration>,
    /// Only "leases"
    #[arg(long, value_name = "KIND", hide_short_help = true)]
    leader_elect_resource_lock: Option<String>,
    /// [default: the first profile's name, or kube-scheduler if one is default-scheduler]
    #[arg(long, value_name = "NAME")]
    leader_elect_resource_name: Option<String>,
    /// [default: kube-system]
    #[arg(long, value_name = "NAMESPACE")]
    leader_elect_resource_namespace: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Secure serving")]
pub struct Serving {
    /// The port for HTTPS; 0 turns it off
    #[arg(long, value_name = "PORT", default_value_t = 10259)]
    pub secure_port: u16,
    #[arg(long, value_name = "IP", default_value = "0.0.0.0")]
    pub bind_address: IpAddr,
    /// Reloaded when it changes [default: self-signed]
    #[arg(long, value_name = "FILE")]
    tls_cert_file: Option<String>,
    #[arg(long, value_name = "FILE")]
    tls_private_key_file: Option<String>,
    /// Where to keep a self-signed certificate [default: in memory]
    #[arg(long, value_name = "FOLDER", hide_short_help = true)]
    cert_dir: Option<String>,
    /// Nothing below TLS 1.2 is ever accepted
    #[arg(long, value_name = "VERSION", hide_short_help = true, value_parser = ["", "VersionTLS10", "VersionTLS11", "VersionTLS12", "VersionTLS13"])]
    tls_min_version: Option<String>,
    /// Go's names for the TLS 1.2 suites to allow
    #[arg(long, value_name = "NAMES", value_delimiter = ',', hide_short_help = true)]
    tls_cipher_suites: Vec<String>,
    /// Go's numbers for the key exchanges to allow. Of these, 23, 24 and 29 are implemented
    #[arg(long, value_name = "NUMBERS", value_delimiter = ',', hide_short_help = true)]
    tls_curve_preferences: Vec<u16>,
    /// Not implemented: it stops start-up
    #[arg(long, value_name = "PAIR", hide_short_help = true)]
    tls_sni_cert_key: Vec<String>,
    #[arg(long, value_name = "BOOL", hide_short_help = true)]
    disable_http2_serving: Option<bool>,
    /// 0 means 100
    #[arg(long, value_name = "COUNT", default_value_t = 0, hide_short_help = true)]
    pub http2_max_streams_per_connection: u32,
    #[arg(long, value_name = "BOOL", hide_short_help = true)]
    pub permit_port_sharing: Option<bool>,
    /// For TokenReviews [default: the scheduler's own connection]
    #[arg(long, value_name = "FILE")]
    pub authentication_kubeconfig: Option<String>,
    /// For SubjectAccessReviews [default: the scheduler's own connection]
    #[arg(long, value_name = "FILE")]
    pub authorization_kubeconfig: Option<String>,
    /// Authorities for client certificates [default: those that the cluster publishes]
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    client_ca_file: Option<String>,
    #[arg(long, value_name = "BOOL", hide_short_help = true)]
    authentication_skip_lookup: Option<bool>,
    /// [default: true]
    #[arg(long, value_name = "BOOL", hide_short_help = true)]
    authentication_tolerate_lookup_failure: Option<bool>,
    #[arg(long, value_name = "DURATION", default_value = "10s", hide_short_help = true)]
    authentication_token_webhook_cache_ttl: GoDuration,
    #[arg(
        long,
        value_name = "PATHS",
        value_delimiter = ',',
        default_value = "/healthz,/readyz,/livez",
        hide_short_help = true
    )]
    authorization_always_allow_paths: Vec<String>,
    #[arg(long, value_name = "DURATION", default_value = "10s", hide_short_help = true)]
    authorization_webhook_cache_authorized_ttl: GoDuration,
    #[arg(long, value_name = "DURATION", default_value = "10s", hide_short_help = true)]
    authorization_webhook_cache_unauthorized_ttl: GoDuration,
    /// Authorities for a front proxy, which names the user in headers
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    requestheader_client_ca_file: Option<String>,
    #[arg(long, value_name = "NAMES", value_delimiter = ',', hide_short_help = true)]
    requestheader_allowed_names: Vec<String>,
    #[arg(
        long,
        value_name = "HEADERS",
        value_delimiter = ',',
        default_value = "x-remote-user",
        hide_short_help = true
    )]
    requestheader_username_headers: Vec<String>,
    #[arg(
        long,
        value_name = "HEADERS",
        value_delimiter = ',',
        default_value = "x-remote-group",
        hide_short_help = true
    )]
    requestheader_group_headers: Vec<String>,
}

/// Flags that tune Go's runtime, logger or client, and so have nothing to act on here.
struct Inert;

impl clap::FromArgMatches for Inert {
    fn from_arg_matches(_: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self)
    }

    fn update_from_arg_matches(&mut self, _: &ArgMatches) -> Result<(), clap::Error> {
        Ok(())
    }
}

impl Args for Inert {
    fn augment_args(command: Command) -> Command {
        const SWITCHES: &str = "profiling contention-profiling permit-address-sharing log-json-split-stream log-text-split-stream";
        const VALUED: &str = "vmodule log-flush-frequency log-json-info-buffer-size log-text-info-buffer-size \
            allow-metric-labels allow-metric-labels-manifest show-hidden-metrics-for-version kube-api-content-type \
            requestheader-extra-headers-prefix requestheader-uid-headers";
        let flag = |name: &'static str| {
            Arg::new(name)
                .long(name)
                .action(ArgAction::Append)
                .hide_short_help(true)
                .help_heading("Accepted, with no effect")
        };
        command
            .args(SWITCHES.split(' ').map(flag).map(switch))
            .args(VALUED.split(' ').map(|name| flag(name).value_name("VALUE")))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

/// Lets a flag that was given override a field of the configuration.
fn set<T: Clone>(field: &mut T, flag: &Option<T>) {
    if let Some(value) = flag {
        field.clone_from(value);
    }
}

impl Flags {
    pub(in crate::cli) fn config(&self, common: &Common, persona: Persona) -> Result<Config> {
        common.release.features(None)?;
        let mut document = common.document()?;
        if path(&common.config).is_none() {
            set(&mut document.client_connection.qps, &self.kube_api_qps);
            set(&mut document.client_connection.burst, &self.kube_api_burst);
        }
        // Upstream ignores the flag even when the file names no kubeconfig, which only ever surprises.
        if document.client_connection.kubeconfig.is_empty() {
            set(&mut document.client_connection.kubeconfig, &common.kubeconfig);
        }
        let (election, flags) = (&mut document.leader_election, &self.election);
        election.leader_elect = flags.leader_elect.or(election.leader_elect);
        set(&mut election.lease_duration, &flags.leader_elect_lease_duration);
        set(&mut election.renew_deadline, &flags.leader_elect_renew_deadline);
        set(&mut election.retry_period, &flags.leader_elect_retry_period);
        set(&mut election.resource_lock, &flags.leader_elect_resource_lock);
        set(&mut election.resource_name, &flags.leader_elect_resource_name);
        set(&mut election.resource_namespace, &flags.leader_elect_resource_namespace);
        let name = self.scheduler_name.as_deref().unwrap_or(persona.scheduler_name());
        let config = Config::resolve(document, name).with_context(|| common.config_origin())?;
        let is_used =
            self.scheduler_name.is_none() || config.profiles.iter().any(|profile| profile.name == name);
        ensure!(
            is_used,
            "--scheduler-name: {} names its own profiles, and none is {name}",
            common.config_origin()
        );
        Ok(config)
    }

    pub(in crate::cli) fn source(&self, common: &Common, config: &Config) -> Result<Source> {
        let server = self.master.clone().filter(|url| !url.is_empty());
        let kubeconfig = path(&Some(config.document.client_connection.kubeconfig.clone()));
        Ok(Source { kubeconfig, context: common.context.clone(), server })
    }
}

impl Serving {
    pub fn tls(&self) -> Result<TlsSettings> {
        ensure!(
            self.tls_sni_cert_key.is_empty(),
            "--tls-sni-cert-key is not implemented; use --tls-cert-file with every name in one certificate"
        );
        Ok(TlsSettings {
            files: match (path(&self.tls_cert_file), path(&self.tls_private_key_file)) {
                (Some(certificate), Some(key)) => Some(KeyPairFiles { certificate, key }),
                (None, None) => None,
                _ => bail!("--tls-cert-file and --tls-private-key-file go together"),
            },
            folder: path(&self.cert_dir),
            needs_tls13: self.tls_min_version.as_deref() == Some("VersionTLS13"),
            cipher_suites: self.tls_cipher_suites.iter().filter(|name| !name.is_empty()).cloned().collect(),
            curves: self.tls_curve_preferences.clone(),
            allows_http2: self.disable_http2_serving != Some(true),
        })
    }

    pub fn access(&self) -> AccessSettings {
        AccessSettings {
            open_paths: self.authorization_always_allow_paths.clone(),
            client_ca_file: path(&self.client_ca_file),
            proxy_ca_file: path(&self.requestheader_client_ca_file),
            proxy_names: self
                .requestheader_allowed_names
                .iter()
                .filter(|name| !name.is_empty())
                .cloned()
                .collect(),
            proxy_user_headers: self.requestheader_username_headers.clone(),
            proxy_group_headers: self.requestheader_group_headers.clone(),
            skips_lookup: self.authentication_skip_lookup == Some(true),
            tolerates_lookup_failure: self.authentication_tolerate_lookup_failure != Some(false),
            token_ttl: self.authentication_token_webhook_cache_ttl.0,
            allowed_ttl: self.authorization_webhook_cache_authorized_ttl.0,
            denied_ttl: self.authorization_webhook_cache_unauthorized_ttl.0,
        }
    }
}
