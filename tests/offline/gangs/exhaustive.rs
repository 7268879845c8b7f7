//! The planner against a search through every assignment, on small random clusters. `GANG_CASES` makes a longer run.
//!
//! The search shares nothing with the engine: it has its own plain model of each rule.

use kube_berth::engine::Options;
use kube_berth::model::GangForm::{Labels, Volcano};
use serde_json::{Value, json};

use super::Yard;
use crate::support::gangs::*;
use crate::support::objects::*;
use crate::support::size;

const GANG_PRIORITY: i32 = 10;

#[derive(Debug)]
struct Host {
    cpu: u32,
    gpus: u32,
    rack: usize,
    is_fast: bool,
}

#[derive(Clone, Debug, Default)]
struct Member {
    cpu: u32,
    gpus: u32,
    needs_fast: bool,
    opens_port: bool,
    /// No other worker may be on its node.
    avoids_workers: bool,
    /// It must be in a rack that has a head.
    follows_head: bool,
    is_head: bool,
}

#[derive(Debug)]
struct Resident {
    host: usize,
    cpu: u32,
    priority: i32,
}

#[derive(Debug)]
struct Case {
    hosts: Vec<Host>,
    residents: Vec<Resident>,
    members: Vec<Member>,
    minimum: usize,
    needs_head: bool,
    needs_one_rack: bool,
}

impl Case {
    fn random(seed: u64, has_victims: bool) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let hosts: Vec<_> = (0..rng.usize(2..=5))
            .map(|_| Host {
                cpu: rng.u32(4..=10),
                gpus: rng.u32(0..=2) * 2,
                rack: rng.usize(..2),
                is_fast: rng.bool(),
            })
            .collect();
        let mut residents = Vec::new();
        for (host, Host { cpu, .. }) in hosts.iter().enumerate() {
            let mut left = *cpu;
            for _ in 0..rng.usize(..if has_victims { 4 } else { 2 }) {
                let priority = if has_victims && rng.u32(..4) > 0 { rng.i32(0..3) } else { 20 };
                let cpu = rng.u32(1..=3).min(left);
                left -= cpu;
                residents.extend((cpu > 0).then_some(Resident { host, cpu, priority }));
            }
        }
        let mut members = Vec::new();
        let count = rng.usize(2..=7);
        while members.len() < count {
            let is_head = members.is_empty();
            let sort = Member {
                cpu: rng.u32(1..=5),
                gpus: if rng.u32(..4) == 0 { rng.u32(1..=2) } else { 0 },
                needs_fast: rng.u32(..6) == 0,
                opens_port: rng.u32(..8) == 0,
                avoids_workers: !is_head && rng.u32(..8) == 0,
                follows_head: !is_head && rng.u32(..6) == 0,
                is_head,
            };
            members.extend(std::iter::repeat_n(sort, if is_head { 1 } else { rng.usize(1..=3) }));
        }
        members.truncate(count);
        rng.shuffle(&mut members);
        let minimum = if rng.u32(..3) == 0 { rng.usize(1..=count) } else { count };
        Self { hosts, residents, members, minimum, needs_head: rng.bool(), needs_one_rack: rng.u32(..4) == 0 }
    }

    fn manifests(&self) -> Vec<Value> {
        let job = Job::new(if self.needs_head { Volcano } else { Labels }, "job", self.minimum);
        let mut objects =
            Vec::from_iter(self.needs_head.then(|| job.group_with(json!({"minTaskMember": {"head": 1}}))));
        for (index, host) in self.hosts.iter().enumerate() {
            let labels = json!({RACK: host.rack.to_string(), "fast": host.is_fast.to_string()});
            objects.push(
                with_gpus(node(&format!("n{index}"), host.cpu), host.gpus)
                    .with(json!({"metadata": {"labels": labels}})),
            );
        }
        for (index, resident) in self.residents.iter().enumerate() {
            let old = pod(&format!("old-{index}"), &resident.cpu.to_string());
            objects.push(old.with(on(&format!("n{}", resident.host))).with(priority(resident.priority)));
        }
        for (index, member) in self.members.iter().enumerate() {
            let task = if member.is_head { "head" } else { "worker" };
            let mut pod = with_gpus(job.member(index, &member.cpu.to_string()), member.gpus);
            pod = pod
                .with(priority(GANG_PRIORITY))
                .with(role(task))
                .with(json!({"metadata": {"labels": {"task": task}}}));
            let term = |key: &str, task: &str| json!({REQUIRED: [{"topologyKey": key, "labelSelector": {"matchLabels": {"task": task}}}]});
            for (applies, more) in [
                (member.needs_fast, json!({"spec": {"nodeSelector": {"fast": "true"}}})),
                (
                    member.avoids_workers,
                    json!({"spec": {"affinity": {"podAntiAffinity": term(HOST, "worker")}}}),
                ),
                (member.follows_head, json!({"spec": {"affinity": {"podAffinity": term(RACK, "head")}}})),
                (self.needs_one_rack, requires(RACK)),
            ] {
                pod = if applies { pod.with(more) } else { pod };
            }
            if member.opens_port {
                pod["spec"]["containers"][0]["ports"] = json!([{"hostPort": 80}]);
            }
            objects.push(pod);
        }
        objects
    }

    /// Whether the members that have a host so far break a rule which further members cannot mend.
    fn is_broken(&self, seats: &[Option<usize>], is_gone: &dyn Fn(usize) -> bool) -> bool {
        let seated = || seats.iter().zip(&self.members).filter_map(|(seat, member)| Some(((*seat)?, member)));
        let overfills = |(index, host): (usize, &Host)| {
            let here: Vec<_> =
                seated().filter(|(seat, _)| *seat == index).map(|(_, member)| member).collect();
            let staying =
                self.residents.iter().enumerate().filter(|(at, old)| old.host == index && !is_gone(*at));
            let cpu = staying.map(|(_, old)| old.cpu).sum::<u32>()
                + here.iter().map(|member| member.cpu).sum::<u32>();
            cpu > host.cpu
                || here.iter().map(|member| member.gpus).sum::<u32>() > host.gpus
                || here.iter().any(|member| member.needs_fast && !host.is_fast)
                || here.iter().filter(|member| member.opens_port).count() > 1
                || (here.iter().any(|member| member.avoids_workers)
                    && here.iter().filter(|member| !member.is_head).count() > 1)
        };
        let racks: std::collections::BTreeSet<_> = seated().map(|(seat, _)| self.hosts[seat].rack).collect();
        self.hosts.iter().enumerate().any(overfills) || (self.needs_one_rack && racks.len() > 1)
    }

    fn is_valid(&self, seats: &[Option<usize>], is_gone: &dyn Fn(usize) -> bool) -> bool {
        let seated = || {
            seats
                .iter()
                .zip(&self.members)
                .filter_map(|(seat, member)| Some((self.hosts[(*seat)?].rack, member)))
        };
        let head = seated().find(|(_, member)| member.is_head).map(|(rack, _)| rack);
        !self.is_broken(seats, is_gone)
            && seated().count() >= self.minimum
            && (head.is_some() || !self.needs_head)
            && seated().all(|(rack, member)| !member.follows_head || head == Some(rack))
    }

    fn is_possible(&self, seats: &mut Vec<Option<usize>>, is_gone: &dyn Fn(usize) -> bool) -> bool {
        if self.is_broken(seats, is_gone)
            || seats.iter().filter(|seat| seat.is_none()).count() > self.members.len() - self.minimum
        {
            return false;
        }
        if seats.len() == self.members.len() {
            return self.is_valid(seats, is_gone);
        }
        (0..self.hosts.len()).map(Some).chain([None]).any(|seat| {
            seats.push(seat);
            let is_possible = self.is_possible(seats, is_gone);
            seats.pop();
            is_possible
        })
    }
}

/// Returns how many of the cases were possible, and how many of those were found.
fn compare(has_victims: bool) -> (usize, usize) {
    let (mut possible, mut found) = (0, 0);
    for seed in 0..size("GANG_CASES", 400) {
        let case = Case::random(seed, has_victims);
        let mut yard = Yard::configured(json!({}), Options { seed, ..Options::default() }, case.manifests());
        let evicted = yard.run().evicted.clone();
        let is_evicted = |at: usize| evicted.contains(&format!("old-{at}"));
        let host = |node: Option<&str>| node.map(|name| name[1..].parse().unwrap());
        let names = || (0..case.members.len()).map(|index| format!("job-{index}"));
        let planned: Vec<_> = names()
            .map(|name| host(yard.statuses.get(&name).and_then(|status| status.nominated_node.as_deref())))
            .collect();
        // Members beyond the minimum preempt for themselves, so only a gang without any shows the plan alone.
        if !evicted.is_empty() && yard.bound.is_empty() {
            assert!(case.is_valid(&planned, &is_evicted), "seed {seed} evicts without a plan: {case:?}");
            for spared in (0..case.residents.len()).filter(|at| is_evicted(*at)) {
                let is_needless = case.is_valid(&planned, &|at| at != spared && is_evicted(at));
                assert!(!is_needless, "seed {seed} evicts old-{spared} for nothing: {case:?}");
            }
        }
        for _ in 0..case.members.len() {
            yard.bury().wait(1);
        }
        let is_gone = |at: usize| yard.evicted.contains(&format!("old-{at}"));
        let seats: Vec<_> = names().map(|name| host(yard.pod(&name).unwrap().node_name.as_deref())).collect();
        let is_started = !yard.bound.is_empty();
        assert!(!is_started || case.is_valid(&seats, &is_gone), "seed {seed} starts as {seats:?}: {case:?}");
        assert!(is_started || yard.evicted.is_empty(), "seed {seed} evicts in vain: {case:?}");
        if case.is_possible(&mut Vec::new(), &|at| case.residents[at].priority < GANG_PRIORITY) {
            possible += 1;
            found += usize::from(is_started);
            if !is_started {
                println!("missed seed {seed}: {case:?}");
            }
        }
    }
    println!("found {found} of {possible} possible gangs");
    (possible, found)
}

#[test]
fn no_impossible_gang_starts_and_nearly_every_possible_one_does() {
    let (possible, found) = compare(false);
    assert!(possible > 100 && found * 100 >= possible * 99);
}

#[test]
fn the_same_holds_with_preemption_and_no_victim_is_needless() {
    let (possible, found) = compare(true);
    assert!(possible > 100 && found * 100 >= possible * 99);
}
