//! Backups of etcd, and restores that wind every object and the count of versions back.

use std::collections::BTreeSet;
use std::time::Duration;

use kube_berth::model::{Kind, Str};

use super::World;
use super::server::Server;

#[derive(Default)]
pub struct Etcd {
    backup: Option<Server>,
    /// The kinds that the scheduler has yet to list since the last restore.
    pub broken_watches: BTreeSet<Kind>,
    /// The pods that had been given a node when a restore came. Their writes were planned for a cluster that no
    /// longer exists, and the scheduler cannot know that, so the promises about claims leave them out.
    pub caught_out: BTreeSet<Str>,
}

impl World {
    pub(super) fn back_up_or_restore(&mut self) {
        let Some(backup) = self.etcd.backup.take() else {
            self.etcd.backup = Some(self.server.clone());
            return;
        };
        self.trace(|| "restore".into());
        // The API servers are stopped for a restore, so every request under way is lost.
        // The replies that they had sent before then reach the engine long before any new list does.
        self.pass_time(Duration::from_millis(1));
        while self.conclude() {}
        self.calls.clear();
        self.server.restore(backup);
        self.etcd.broken_watches = Kind::ALL.iter().copied().collect();
        self.etcd.caught_out.extend(self.account.assumed.keys().cloned());
        for pod in self.server.truth.pods().filter(|pod| pod.node_name.is_none()) {
            self.tally.lost_bindings += usize::from(self.account.bound.remove(&pod.uid));
        }
    }
}
