//! This replica's part in the election: wait until it could schedule, win the lease, and hold it to the end.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::sync::{mpsc, oneshot, watch};

use crate::cluster::{Elector, Fence, Input, Writer};
use crate::model::Str;
use crate::telemetry::Health;

/// The task that makes this replica the leader. It runs on the admin thread.
pub(super) struct Candidacy {
    /// Absent when leader election is off, and then the replica leads from the start.
    pub elector: Option<Elector>,
    pub fence: Arc<Fence>,
    pub health: Arc<Health>,
    pub inputs: mpsc::Sender<Input>,
    pub writer: Arc<Writer>,
    /// The source of the Event that announces a new leader.
    pub component: Str,
    /// Set once this replica leads.
    pub is_leading: watch::Sender<bool>,
}

impl Candidacy {
    /// Fails if the lease is lost. Otherwise it gives the lease up once `drained` says that writing is over.
    pub async fn run(mut self, drained: oneshot::Receiver<()>) -> Result<()> {
        tokio::select! {
            () = self.lead() => bail!("lost the lease"),
            Ok(()) = drained => {}
        }
        if let Some(elector) = &mut self.elector
            && self.health.is_leading()
        {
            elector.release().await;
        }
        Ok(())
    }

    /// Returns only when the lease has been lost.
    async fn lead(&mut self) {
        match &mut self.elector {
            None => self.fence.open_until(Duration::MAX),
            Some(elector) => {
                elector.acquire(|| self.health.is_fit_to_lead()).await;
                let (path, event) = elector.announcement(&self.component);
                self.writer.post_event(path, event);
            }
        }
        self.health.start_leading();
        self.is_leading.send_replace(true);
        // If the engine's inbox is full, it is about to wake anyway.
        let _ = self.inputs.try_send(Input::Nudge);
        match &mut self.elector {
            None => std::future::pending().await,
            Some(elector) => elector.keep().await,
        }
    }
}
