//! Which queue each pod is in, and the changes to the cluster that bear on that or on the queues' sizes.

use std::sync::Arc;
use std::time::Duration;

use super::Shares;
use crate::engine::Engine;
use crate::model::{DEFAULT_QUEUE, GangId, Interned, Key, Kind, Node, Object, Pod, Str};
use crate::plugins::eviction_policy::WithinQueues;

static DEFAULT: Str = Str::new_static(DEFAULT_QUEUE);

impl Engine {
    fn queue_for<'a>(&'a self, pod: &'a Pod) -> Option<&'a Str> {
        self.shares.as_ref()?;
        let profile = &self.config().profiles[self.profile_of(pod)?];
        if !profile.has_queues(self.judge.options.gang_default) {
            return None;
        }
        let of_group = pod.gang_id().and_then(|id| self.state.gangs.group(id)?.spec.queue.as_ref());
        // Volcano's CRD writes `default` into a group that names no queue, so the annotations go before that name.
        let named = of_group.filter(|name| **name != DEFAULT).or_else(|| pod.batch.as_ref()?.queue.as_ref());
        if named.is_some() || pod.is_infrastructure() {
            return named;
        }
        let fallback = profile.args.queues.uses_default_queue.then_some(&DEFAULT);
        self.state.queues.of_namespace.get(&pod.key.namespace).or(of_group).or(fallback)
    }

    /// The pod as the engine keeps it, with the name of its queue.
    #[inline]
    pub(crate) fn assign_queue(&self, pod: Arc<Pod>) -> Arc<Pod> {
        let name = self.queue_for(&pod);
        if name == pod.queue.as_deref() {
            return pod;
        }
        let queue = name.map(|name| Interned::new(name.clone()));
        Arc::new(Pod { queue, ..Arc::unwrap_or_clone(pod) })
    }

    fn reassign(&mut self, pods: Vec<Arc<Pod>>, now: Duration) {
        for pod in pods {
            if self.queue_for(&pod) == pod.queue.as_deref() {
                self.recount(&pod, now);
            } else {
                self.upsert_pod(pod, now);
            }
        }
    }

    fn pods_where(&self, test: impl Fn(&Pod) -> bool) -> Vec<Arc<Pod>> {
        self.state.pods().values().map(|record| &record.pod).filter(|pod| test(pod)).cloned().collect()
    }

    /// The gang's PodGroup, which gives its queue and its age, has come, gone or changed.
    pub(in crate::engine) fn reassign_members(&mut self, id: &GangId, now: Duration) {
        if self.shares.is_some() {
            let records = self.state.gangs.members(id).filter_map(|key| self.state.pods().get(&key));
            let members = records.map(|record| Arc::clone(&record.pod)).collect();
            self.reassign(members, now);
        }
    }

    /// Stores or removes a Queue. The first one switches queues on, and the last one switches them off.
    pub(in crate::engine) fn set_queue_object(&mut self, key: Key, object: Option<Object>, now: Duration) {
        let old = self.state.queues.objects.get(&key.name).cloned();
        self.state.set_object(Kind::Queue, key.clone(), object);
        let new = self.state.queues.objects.get(&key.name).cloned();
        let is_wanted = !self.state.queues.objects.is_empty();
        let Some(shares) = &mut self.shares else {
            return if is_wanted {
                self.start_queues(now)
            };
        };
        if !is_wanted {
            return self.stop_queues(now);
        }
        let team = shares.tree.by_name.get(&key.name).map(|id| &mut shares.tree.teams[*id]);
        // Most updates only echo the status that we have written.
        let is_alike = old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| {
            (&old.uid, &old.spec, old.status.is_closed()) == (&new.uid, &new.spec, new.status.is_closed())
        });
        shares.outdated.queues |= !is_alike;
        if let Some(team) = team {
            if !is_alike {
                team.status = None;
            }
            team.object = new;
        }
    }

    fn start_queues(&mut self, now: Duration) {
        let options = &mut self.judge.options;
        let mut profiles = self.judge.config.profiles.iter();
        let Some(profile) = profiles.find(|profile| profile.has_queues(options.gang_default)) else { return };
        let mut settings = profile.args.queues.clone();
        if !options.paces_gangs {
            // Time stands still, so no job would ever be old enough to be reclaimed.
            settings.min_runtime = Duration::ZERO;
        }
        let former_policy = std::mem::replace(&mut options.eviction_policy, &WithinQueues);
        self.shares = Some(Shares::new(settings, former_policy));
        self.judge.rankings.clear();
        self.reassign(self.pods_where(|pod| self.queue_for(pod).is_some()), now);
    }

    fn stop_queues(&mut self, now: Duration) {
        self.end_hold(now);
        let Some(shares) = self.shares.take() else { return };
        self.judge.options.eviction_policy = shares.former_policy;
        self.judge.rankings.clear();
        let pods = self.pods_where(|pod| pod.queue.is_some());
        pods.iter().for_each(|pod| self.queue.set_ticket(&pod.key, None));
        self.reassign(pods, now);
        self.note_volcano_groups(now);
    }

    /// The phase of a Volcano group says whether its queue will have it.
    pub(super) fn note_volcano_groups(&mut self, now: Duration) {
        let groups = self.state.gangs.groups().filter(|group| group.spec.queue.is_some());
        for id in groups.map(|group| group.id.clone()).collect::<Vec<_>>() {
            self.note_group_status(&id, now);
        }
    }

    pub(in crate::engine) fn follow_node_for_queues(&mut self, old: Option<&Node>, new: Option<&Node>) {
        let Some(shares) = &mut self.shares else { return };
        if old.map(|node| (&node.allocatable, node.unschedulable))
            != new.map(|node| (&node.allocatable, node.unschedulable))
        {
            shares.outdated.nodes = true;
            shares.outdated.devices |= !self.state.devices.slices().is_empty();
        }
    }

    /// The queue that the namespace names. Pass it to [`Self::follow_object_for_queues`] after a change.
    pub(in crate::engine) fn queue_of_namespace(&self, kind: Kind, key: &Key) -> Option<Str> {
        if kind == Kind::Namespace { self.state.queues.of_namespace.get(&key.name).cloned() } else { None }
    }

    pub(in crate::engine) fn follow_object_for_queues(
        &mut self,
        kind: Kind,
        key: &Key,
        former_queue: Option<Str>,
        now: Duration,
    ) {
        let Some(shares) = &mut self.shares else { return };
        match kind {
            Kind::ResourceSlice | Kind::DeviceClass => shares.outdated.devices = true,
            Kind::ResourceClaim => self.recount_users(key, now),
            Kind::Namespace if former_queue != self.queue_of_namespace(kind, key) => {
                self.reassign(self.pods_where(|pod| pod.key.namespace == key.name), now);
            }
            _ => {}
        }
    }
}
