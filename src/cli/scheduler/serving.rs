//! Starts the servers for probes and metrics that the flags ask for.

use std::net::ToSocketAddrs;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::runtime::Handle;

use super::{Scheduler, Serving, Vital};
use crate::cli::path;
use crate::cluster::{Api, Complaints, Source};
use crate::server::{Access, Routes, Server, Tls, listen};

/// The ports to open, for the scheduler or for `shadow`.
pub(in crate::cli) struct Ports<'a> {
    pub serving: &'a Serving,
    pub metrics_address: Option<&'a str>,
    /// Where callers are reviewed, unless the flags name other kubeconfigs.
    pub source: &'a Source,
    pub complaints: &'a Arc<Complaints>,
}

impl Scheduler {
    pub(super) async fn serve(&self) -> Result<()> {
        let routes = Routes {
            health: Arc::clone(&self.health),
            metrics: Arc::clone(&self.metrics),
            snapshots: Arc::clone(&self.snapshots),
            config: self.config.to_value(),
            disabled_metrics: self.flags.disabled_metrics.clone(),
            reports: None,
            building: Default::default(),
        };
        let ports = Ports {
            serving: &self.flags.serving,
            metrics_address: self.flags.metrics_address.as_deref(),
            source: &self.source,
            complaints: &self.complaints,
        };
        ports.open(routes, &self.vital, &self.admin).await
    }
}

impl Ports<'_> {
    /// Opens the ports, and answers on them from the admin thread.
    pub async fn open(self, routes: Routes, vital: &Vital, admin: &Handle) -> Result<()> {
        let (serving, routes) = (self.serving, Arc::new(routes));
        let mut servers = Vec::new();
        if let Some(given) = self.metrics_address {
            let whole = if given.starts_with(':') { format!("0.0.0.0{given}") } else { given.into() };
            let address = whole.to_socket_addrs().ok().and_then(|mut found| found.next());
            servers.push((
                address.with_context(|| format!("--metrics-address: {given:?} is not HOST:PORT"))?,
                None,
            ));
        }
        let tls = serving.tls()?;
        if serving.secure_port != 0 {
            let authenticator = self.reviewer(&serving.authentication_kubeconfig, &routes).await?;
            let authorizer = self.reviewer(&serving.authorization_kubeconfig, &routes).await?;
            let access =
                Access::new(serving.access(), authenticator, authorizer, Arc::clone(self.complaints)).await?;
            servers
                .push(((serving.bind_address, serving.secure_port).into(), Some((Tls::new(tls)?, access))));
        }
        let max_streams =
            Some(serving.http2_max_streams_per_connection).filter(|count| *count > 0).unwrap_or(100);
        let _context = admin.enter();
        for (address, secure) in servers {
            let listener = listen(address, serving.permit_port_sharing == Some(true))?;
            tracing::info!(
                "serving on {}://{}",
                if secure.is_some() { "https" } else { "http" },
                listener.local_addr()?
            );
            let server = Server { routes: Arc::clone(&routes), secure, max_streams };
            vital.spawn_task(admin, "a server", server.run(listener));
        }
        Ok(())
    }

    async fn reviewer(&self, kubeconfig: &Option<String>, routes: &Routes) -> Result<Api> {
        let own = |file| Source { kubeconfig: Some(file), ..Source::default() };
        let mut api = Api::connect(&path(kubeconfig).map_or(self.source.clone(), own)).await?;
        api.metrics = Some(Arc::clone(&routes.metrics));
        Ok(api)
    }
}
