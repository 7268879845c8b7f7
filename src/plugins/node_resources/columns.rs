//! Keeps a column for each size of pod, and chooses the cheapest way to bring one up to date.

use smallvec::SmallVec;

use super::Needs;
use super::column::{Column, Leaderboard};
use super::kernel::Weights;
use super::loads::Loads;
use super::scorer::{BalanceRule, Scorer};
use super::source::Source;
use crate::model::{Demand, Interned, Map, Str};
use crate::plugins::dynamic_resources::backing_class;
use crate::plugins::{Plugin, Profile, Tuning};
use crate::state::{NodeSet, Nodes, Slot, State, WORD};

/// What is kept for one size of pod.
#[derive(Default)]
struct Kept {
    /// How far into the log of changed nodes it is up to date. `None` if it must be rebuilt.
    position: Option<u64>,
    /// The cluster's release decides this, and may change while the column is kept.
    balance_rule: BalanceRule,
    /// The pod's resources that a DeviceClass backs. Classes come and go while the column is kept.
    backed: Vec<Str>,
    lacking: NodeSet,
    column: Column,
}

/// The two plugins' weights in lowest terms, and their common factor, which is 0 if a sum might not fit in an `i16`.
fn reduced_weights(profile: &Profile) -> (Weights, i64) {
    let weights =
        [Plugin::NodeResourcesFit, Plugin::NodeResourcesBalancedAllocation].map(|p| profile.weight(p));
    // Euclid's algorithm.
    let [mut unit, mut rest] = weights.map(i64::abs);
    while rest != 0 {
        (unit, rest) = (rest, unit % rest);
    }
    let [fit, balanced] = weights.map(|weight| weight / unit.max(1));
    if fit < 0 || balanced < 0 || (fit + balanced) * 100 >= i16::MAX.into() {
        return (Weights::default(), 0);
    }
    (Weights { fit: fit as i16, balanced: balanced as i16 }, unit)
}

/// The columns that are kept, by the index of the profile and the size of the pod.
#[derive(Default)]
pub(crate) struct Columns {
    kept: Map<(usize, Interned<Demand>), Kept>,
    loads: Loads,
}

impl Columns {
    /// Makes room for another column, and returns one whose memory it can reuse.
    fn evict(&mut self) -> Option<Kept> {
        // Of a few, take the stalest. Strict LRU would miss every time on a rotation longer than the cache.
        let (stalest, _) = self.kept.iter().take(4).min_by_key(|(_, kept)| kept.position)?;
        let kept = self.kept.remove(&stalest.clone())?;
        Some(Kept { position: None, ..kept })
    }

    /// The column for pods of this size, brought up to date. `index` is the profile's.
    pub fn refresh<'a>(
        &'a mut self,
        state: &'a State,
        index: usize,
        profile: &'a Profile,
        demand: &'a Interned<Demand>,
        tuning: &Tuning,
    ) -> Leaderboard<'a> {
        let nodes = &state.nodes;
        let key = (index, demand.clone());
        let words = nodes.live().words().len();
        let is_full = self.kept.len() >= tuning.max_columns && !self.kept.contains_key(&key);
        let spare = if is_full { self.evict() } else { None };
        let kept = self.kept.entry(key).or_insert_with(|| spare.unwrap_or_default());
        let balance_rule = BalanceRule::of(&state.features);
        if kept.balance_rule != balance_rule {
            (kept.balance_rule, kept.position) = (balance_rule, None);
        }
        let scorer = Scorer::new(nodes.ledger(), profile, demand, balance_rule);
        let names = demand.requests.others.iter().map(|(name, _)| name);
        let backed = names.filter(|name| backing_class(state, profile, name).is_some());
        if !backed.clone().eq(&kept.backed) {
            (kept.backed, kept.position) = (backed.cloned().collect(), None);
        }
        // A score that counts devices changes when the log of nodes does not, so it cannot be stored.
        let counts_devices = kept.backed.iter().any(|name| scorer.weighs(name));
        let (mut weights, unit) =
            if counts_devices { (Weights::default(), 0) } else { reduced_weights(profile) };
        if scorer.balanced.is_empty() {
            weights.balanced = 0;
        }
        let position = kept.position.filter(|_| kept.column.words() == words);
        let changed = position.and_then(|position| nodes.log().since(position));
        // A size that is seldom seen would spend more on keeping its exact scores than it gains from them.
        let is_seldom_seen = changed.as_ref().is_none_or(|slots| slots.len() > tuning.max_exact_repairs);
        let estimator = if is_seldom_seen { self.loads.estimator(nodes, &scorer, weights) } else { None };
        let needs = Needs::new(state, profile, demand);
        let source = Source { live: nodes.live(), ledger: nodes.ledger(), needs, scorer, weights, estimator };
        match (changed, &source.estimator) {
            (None, _) => kept.column.rebuild(&source, &mut kept.lacking),
            (Some(slots), Some(estimator)) => {
                kept.column.catch_up(&source, estimator, &mut kept.lacking, slots.len())
            }
            (Some(slots), None) => {
                let slots: SmallVec<[Slot; WORD]> = slots.filter(|slot| slot / WORD < words).collect();
                slots.chunks(WORD).for_each(|slots| kept.column.repair(&source, &mut kept.lacking, slots));
            }
        }
        kept.position = Some(nodes.log().position());
        Leaderboard { column: &mut kept.column, source, lacking: &kept.lacking, unit }
    }

    /// Frees the columns that have fallen too far behind to repair.
    pub fn drop_stale(&mut self, nodes: &Nodes) {
        self.kept.retain(|_, kept| kept.position.is_some_and(|at| nodes.log().since(at).is_some()));
    }
}
