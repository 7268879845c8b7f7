//! How many more whole gangs fit, found by placing them one by one.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::upsert;
use crate::engine::{Engine, GangVerdict};
use crate::model::{Change, GangId, Interned, Kind, Membership, Object, Pod, PodGroup, Str};
use crate::simulate::cluster::NOW;

/// How many gangs fit, each of the minimum number of copies of one member.
#[derive(Clone, Debug, Default, Serialize)]
pub struct GangCapacity {
    pub gangs: usize,
    pub size: usize,
}

/// What counting gangs found.
#[derive(Default)]
pub(in crate::simulate) struct Counted {
    pub capacity: GangCapacity,
    /// How many members each node took.
    pub nodes: BTreeMap<Str, usize>,
    /// Why the next gang does not start. `None` if counting stopped at the limit.
    pub message: Option<String>,
}

/// Places copies of the member's gang, up to `limit` members in all. Returns `None` if the pod is scheduled alone.
pub(in crate::simulate) fn count_gangs(
    engine: &mut Engine,
    member: &Pod,
    limit: usize,
) -> Option<Result<Counted, String>> {
    let membership =
        member.gang.as_deref().filter(|membership| engine.honours_gang(member, membership.gang.form))?;
    let (original, group) = (&membership.gang, engine.state().gangs.group(&membership.gang).cloned());
    let Some(size) = group.as_ref().map(|group| group.spec.min_members.max(1)).or(membership.minimum())
    else {
        return Some(Err(format!("nothing says how many members {original} needs")));
    };
    if !member.volumes.is_empty() || !member.device_claims.is_empty() {
        return Some(Err(format!(
            "the members of {original} have claims, so gangs cannot be counted; use simulate"
        )));
    }
    let mut counted = Counted { capacity: GangCapacity { gangs: 0, size }, ..Counted::default() };
    while (counted.capacity.gangs + 1) * size <= limit {
        let name = format!("{}#{}", original.key.name, counted.capacity.gangs + 1);
        let id = GangId { form: original.form, key: original.key.sibling(&name.as_str().into()) };
        if let (Some(group), Some(kind)) = (&group, id.form.kind()) {
            let mut copy = PodGroup { id: id.clone(), ..PodGroup::clone(group) };
            // Every copy is of one member, so it has only that member's role.
            copy.spec.role_minimums.clear();
            engine.apply(Change::Upsert(Object::PodGroup(kind, Arc::new(copy))), NOW);
        }
        let gang = Some(Interned::new(Membership { gang: id.clone(), ..membership.clone() }));
        let keys: Vec<_> = (0..size).map(|index| id.key.sibling(&format!("{name}-{index}").into())).collect();
        for key in &keys {
            upsert(
                engine,
                Pod { key: key.clone(), uid: key.name.clone(), gang: gang.clone(), ..member.clone() },
            );
        }
        // Room that only an eviction would make is not spare room.
        let verdict = match engine.why_limited(&keys[0], NOW) {
            Some(limit) => GangVerdict::Waits(limit),
            None => engine.preview_gang(&id, None, NOW),
        };
        counted.message = Some(match verdict {
            GangVerdict::Fits(plan) => {
                for seat in plan.seats {
                    let node = engine.state().nodes.name(seat.slot).clone();
                    upsert(engine, seat.pod.placed_on(&node));
                    *counted.nodes.entry(node).or_default() += 1;
                }
                counted.capacity.gangs += 1;
                continue;
            }
            GangVerdict::Short(shortfall) => format!("The next gang {shortfall}"),
            GangVerdict::Waits(complaint) => complaint.message,
            GangVerdict::Singly(_) | GangVerdict::Running => return None,
        });
        keys.into_iter().for_each(|key| engine.apply(Change::Remove(Kind::Pod, key), NOW));
        break;
    }
    Some(Ok(counted))
}
