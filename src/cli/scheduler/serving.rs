//! Starts the servers for probes and metrics that the flags ask for.

use std::net::ToSocketAddrs;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::Scheduler;
use crate::cli::path;
use crate::cluster::Source;
use crate::server::{Access, Routes, Server, Tls, listen};

impl Scheduler {
    /// Opens the ports, and answers on them from the admin thread.
    pub(super) async fn serve(&self) -> Result<()> {
        let serving = &self.flags.serving;
        let routes = Arc::new(Routes {
            health: Arc::clone(&self.health),
            metrics: Arc::clone(&self.metrics),
            snapshots: Arc::clone(&self.snapshots),
            config: self.config.to_value(),
            disabled_metrics: self.flags.disabled_metrics.clone(),
            building: Default::default(),
        });
        let mut servers = Vec::new();
        if let Some(given) = &self.flags.metrics_address {
            let whole = if given.starts_with(':') { format!("0.0.0.0{given}") } else { given.clone() };
            let address = whole.to_socket_addrs().ok().and_then(|mut found| found.next());
            servers.push((
                address.with_context(|| format!("--metrics-address: {given:?} is not HOST:PORT"))?,
                None,
            ));
        }
        let tls = serving.tls()?;
        if serving.secure_port != 0 {
            let source = |flag| {
                path(flag).map_or(self.source.clone(), |file| Source {
                    kubeconfig: Some(file),
                    ..Source::default()
                })
            };
            let authenticator = self.connect(&source(&serving.authentication_kubeconfig)).await?;
            let authorizer = self.connect(&source(&serving.authorization_kubeconfig)).await?;
            let access =
                Access::new(serving.access(), authenticator, authorizer, Arc::clone(&self.complaints))
                    .await?;
            servers
                .push(((serving.bind_address, serving.secure_port).into(), Some((Tls::new(tls)?, access))));
        }
        let max_streams =
            Some(serving.http2_max_streams_per_connection).filter(|count| *count > 0).unwrap_or(100);
        let _context = self.admin.enter();
        for (address, secure) in servers {
            let listener = listen(address, serving.permit_port_sharing == Some(true))?;
            tracing::info!(
                "serving on {}://{}",
                if secure.is_some() { "https" } else { "http" },
                listener.local_addr()?
            );
            let server = Server { routes: Arc::clone(&routes), secure, max_streams };
            self.vital.spawn_task(&self.admin, "a server", server.run(listener));
        }
        Ok(())
    }
}
