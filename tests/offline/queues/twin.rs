//! Random trees and workloads, held against a plain copy of the rules that works everything out afresh from the pods.

use std::time::Duration;

use fastrand::Rng;
use kube_berth::engine::Action;
use kube_berth::model::{Change, Kind, Pod};

use super::*;
use crate::support::farm::{Farm, Run, Work};
use crate::support::objects::try_decode;
use crate::support::size;

/// The engine divides in thousandths, and the twin in floating point.
const ROUNDING: f64 = 0.02;

#[derive(Clone, Debug, Default)]
struct Team {
    /// `None` for the root, which is the first.
    parent: Option<usize>,
    weight: u32,
    guarantee: u32,
    deserved: u32,
    capability: Option<u32>,
}

#[derive(Debug)]
struct Twin {
    nodes: usize,
    teams: Vec<Team>,
}

/// What a pod counts as.
#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Pending,
    Nominated,
    Placed,
    Leaving,
}

/// The GPUs of each pod, with its queue.
type Census = Vec<(usize, Standing, f64)>;

fn team_of(pod: &Pod) -> usize {
    pod.queue.as_ref().unwrap()[1..].parse().unwrap()
}

fn gpus_of(pod: &Pod) -> f64 {
    pod.demand.requests.get(GPU) as f64
}

fn census(farm: &Farm) -> Census {
    let state = farm.engine.state();
    let pods = state.pods().values().map(|record| {
        let standing = match record.slot {
            Some(_) if state.evictions.is_ordered(&record.pod) => Standing::Leaving,
            Some(_) => Standing::Placed,
            None if state.nominations.node_of(&record.pod.key).is_some() => Standing::Nominated,
            None => Standing::Pending,
        };
        (team_of(&record.pod), standing, gpus_of(&record.pod))
    });
    pods.collect()
}

impl Twin {
    fn random(rng: &mut Rng) -> Self {
        let nodes = rng.usize(1..=4);
        let (mut teams, mut unpromised) = (vec![Team::default()], nodes as u32 * 4);
        let departments = rng.usize(0..=2);
        for index in 1..=departments + rng.usize(2..=4) {
            let parent = Some(if index <= departments { 0 } else { rng.usize(0..=departments) });
            let mut team = Team { parent, weight: rng.u32(1..=3), ..Team::default() };
            if index > departments && rng.u8(..4) == 0 {
                team.guarantee = rng.u32(0..=unpromised.min(3));
                unpromised -= team.guarantee;
            }
            team.deserved = if rng.bool() { 0 } else { rng.u32(0..=8) };
            team.capability =
                (rng.u8(..3) == 0).then(|| rng.u32(if index <= departments { 12 } else { 3 }..=20));
            teams.push(team);
        }
        Self { nodes, teams }
    }

    fn capacity(&self) -> f64 {
        self.nodes as f64 * 8.0
    }

    fn children(&self, team: usize) -> Vec<usize> {
        (0..self.teams.len()).filter(|child| self.teams[*child].parent == Some(team)).collect()
    }

    fn leaves(&self) -> Vec<usize> {
        (0..self.teams.len()).filter(|team| self.children(*team).is_empty()).collect()
    }

    fn objects(&self) -> Vec<Value> {
        let queues = self.teams.iter().enumerate().skip(1).map(|(index, team)| {
            let spec = json!({
                "parent": team.parent.filter(|parent| *parent > 0).map(|parent| format!("q{parent}")), "weight": team.weight,
                "guarantee": {"resource": of_gpus(team.guarantee)}, "deserved": of_gpus(team.deserved),
                "capability": team.capability.map(of_gpus),
            });
            queue(&format!("q{index}"), spec)
        });
        gpu_nodes(self.nodes, 8).into_iter().chain(queues).collect()
    }

    fn sum(&self, census: &Census, team: usize, standings: &[Standing]) -> f64 {
        let own = census.iter().filter(|(of, standing, _)| *of == team && standings.contains(standing));
        own.map(|(.., gpus)| gpus).sum::<f64>()
            + self.children(team).iter().map(|child| self.sum(census, *child, standings)).sum::<f64>()
    }

    fn used(&self, census: &Census, team: usize) -> f64 {
        self.sum(census, team, &[Standing::Placed, Standing::Nominated])
    }

    fn stated(&self, team: usize, field: fn(&Team) -> u32) -> f64 {
        f64::from(field(&self.teams[team]))
            .max(self.children(team).iter().map(|child| self.stated(*child, field)).sum())
    }

    fn limit(&self, team: usize) -> f64 {
        self.teams[team].capability.map_or(f64::MAX, f64::from)
    }

    /// What the queue has of these pods, or keeps idle.
    fn claimed(&self, census: &Census, team: usize, standings: &[Standing]) -> f64 {
        match &self.children(team)[..] {
            [] => self.sum(census, team, standings).max(self.teams[team].guarantee.into()),
            children => children.iter().map(|child| self.claimed(census, *child, standings)).sum(),
        }
    }

    fn demand(&self, census: &Census, team: usize) -> f64 {
        let all = [Standing::Pending, Standing::Nominated, Standing::Placed, Standing::Leaving];
        let wanted = match &self.children(team)[..] {
            [] => self.claimed(census, team, &all),
            children => children.iter().map(|child| self.demand(census, *child)).sum(),
        };
        wanted.min(self.limit(team))
    }

    /// Raises the level until the room has run out, in each of the three rounds.
    fn share(&self, census: &Census, team: usize) -> f64 {
        let Some(parent) = self.teams[team].parent else { return self.capacity() };
        let (siblings, available) = (self.children(parent), self.share(census, parent));
        let mut shares = vec![0.0; siblings.len()];
        for round in 0..3 {
            let terms = siblings.iter().map(|child| {
                let (most, weight) = match round {
                    0 => (self.stated(*child, |team| team.guarantee), None),
                    1 => (self.stated(*child, |team| team.deserved), None),
                    _ => (f64::MAX, Some(self.teams[*child].weight.into())),
                };
                (most.min(self.demand(census, *child)), weight.unwrap_or(most))
            });
            let terms: Vec<(f64, f64)> = terms.collect();
            let at = |level: f64| -> Vec<f64> {
                shares
                    .iter()
                    .zip(&terms)
                    .map(|(had, (most, weight)): (&f64, _)| had.max(most.min(had + level * weight)))
                    .collect()
            };
            let (mut low, mut high) = (0.0, 1000.0);
            for _ in 0..30 {
                let middle = (low + high) / 2.0;
                if at(middle).iter().sum::<f64>() <= available + 1e-9 { low = middle } else { high = middle }
            }
            shares = at(low);
        }
        shares[siblings.iter().position(|sibling| *sibling == team).unwrap()]
    }

    fn check(&self, farm: &Farm, actions: &[Action]) {
        let is_deed = |action: &Action| matches!(action, Action::Bind(_) | Action::Evict { .. });
        if !actions.iter().any(is_deed) {
            return;
        }
        let census = census(farm);
        for team in 0..self.teams.len() {
            let (on_nodes, limit) =
                (self.sum(&census, team, &[Standing::Placed, Standing::Leaving]), self.limit(team));
            assert!(on_nodes <= limit, "q{team} is over its capability at {}", farm.now);
            let claimed = self.claimed(&census, team, &[Standing::Placed]);
            assert!(
                claimed <= limit.min(self.capacity()),
                "a guarantee under q{team} was lent at {}",
                farm.now
            );
        }
        let mut taken = vec![0.0; self.teams.len()];
        let mut takers = Vec::new();
        for action in actions {
            let Action::Evict { preemptor, victims, .. } = action else { continue };
            for victim in victims {
                if victim.queue == preemptor.queue {
                    assert!(victim.priority < preemptor.priority);
                } else {
                    assert!(farm.now as i64 - victim.start_time >= 30, "{} was too young", victim.key);
                    taken[team_of(victim)] += gpus_of(victim);
                    takers.push(team_of(preemptor));
                }
            }
        }
        for taker in takers {
            assert!(
                self.used(&census, taker) <= self.share(&census, taker) + ROUNDING,
                "q{taker} took too much at {}",
                farm.now
            );
        }
        for (giver, taken) in taken.into_iter().enumerate().filter(|(_, taken)| *taken > 0.0) {
            assert!(
                self.used(&census, giver) + taken > self.share(&census, giver) - ROUNDING,
                "q{giver} had not borrowed at {}",
                farm.now
            );
        }
    }

    fn compare_figures(&self, farm: &mut Farm) {
        let (census, report) =
            (census(farm), farm.engine.queue_report(Duration::from_secs(farm.now)).unwrap());
        for figures in report.queues.iter().filter(|figures| figures.name.starts_with('q')) {
            let (team, gpus) =
                (figures.name[1..].parse().unwrap(), figures.resources.get(GPU).copied().unwrap_or_default());
            assert_eq!(
                (gpus.used, gpus.waiting),
                (self.used(&census, team), self.sum(&census, team, &[Standing::Pending]))
            );
            assert!(
                (gpus.share - self.share(&census, team)).abs() < ROUNDING,
                "the share of q{team} is {}",
                gpus.share
            );
        }
    }

    /// Whether the job could start if no other ran.
    fn could_start(&self, work: &Work) -> bool {
        let team = work.queue[1..].parse().unwrap();
        let alone = vec![(team, Standing::Placed, work.size().into())];
        (0..self.teams.len()).all(|team| {
            self.claimed(&alone, team, &[Standing::Placed]) <= self.limit(team).min(self.capacity())
        })
    }

    fn job(&self, rng: &mut Rng, arrives: u64, lasts: Option<u64>) -> Work {
        let queue = format!("q{}", rng.choice(self.leaves()).unwrap());
        let (members, gpus) = (rng.choice([1, 1, 1, 2, 3, 4]).unwrap(), rng.choice([1, 1, 2, 4, 8]).unwrap());
        Work {
            queue,
            members,
            gpus,
            millicores: 10,
            priority: rng.choice([0, 0, 0, 5]).unwrap(),
            arrives,
            lasts,
        }
    }
}

/// Says which case failed. `QUEUE_CASES` raises their number.
fn for_each_case(test: impl Fn(&Twin, &mut Rng)) {
    for seed in size("QUEUE_FIRST_CASE", 0)..size("QUEUE_CASES", 15) {
        let mut rng = Rng::with_seed(seed);
        let twin = Twin::random(&mut rng);
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| test(&twin, &mut rng)));
        assert!(result.is_ok(), "case {seed}: {twin:?}");
    }
}

#[test]
fn limits_hold_and_any_fixed_workload_stops_evicting() {
    let evictions = std::cell::Cell::new(0);
    for_each_case(|twin, rng| {
        let arrivals: Vec<_> = (0..rng.usize(5..40)).map(|_| rng.u64(..100)).collect();
        let work = arrivals.into_iter().map(|arrives| twin.job(rng, arrives, None)).collect();
        let mut farm = Farm::new(json!({}), &twin.objects(), work);
        for end in [50, 100, 150, 900] {
            farm.play_until(end, |farm, actions| twin.check(farm, actions));
            twin.compare_figures(&mut farm);
        }
        assert!(farm.last_eviction.is_none_or(|at| at < 600), "it still evicts at {:?}", farm.last_eviction);
        evictions.set(evictions.get() + farm.runs.iter().map(|run| run.evictions).sum::<usize>());
    });
    assert!(evictions.get() > 0);
}

#[test]
fn a_fixed_workload_stops_evicting_when_cpu_is_scarce_too() {
    for_each_case(|twin, rng| {
        let mut work = Vec::new();
        for _ in 0..rng.usize(5..30) {
            let (arrives, millicores) = (rng.u64(..100), 1000 * rng.choice([1, 8, 24, 48, 64]).unwrap());
            let job = twin.job(rng, arrives, None);
            work.push(Work { millicores, gpus: if rng.u8(..4) == 0 { 0 } else { job.gpus }, ..job });
        }
        let mut farm = Farm::new(json!({}), &twin.objects(), work);
        farm.play_until(900, |_, _| {});
        assert!(farm.last_eviction.is_none_or(|at| at < 600), "it still evicts at {:?}", farm.last_eviction);
    });
}

#[test]
fn shares_converge_to_within_one_job() {
    for_each_case(|twin, rng| {
        let gpus = rng.choice([1, 1, 2, 4]).unwrap();
        let mut work = Vec::new();
        for team in twin.leaves() {
            let (queue, arrives) = (format!("q{team}"), rng.u64(..60));
            work.extend(vec![
                Work {
                    queue,
                    members: 1,
                    gpus,
                    millicores: 10,
                    priority: 0,
                    arrives,
                    lasts: None
                };
                rng.usize(..24) / gpus as usize
            ]);
        }
        let mut farm = Farm::new(json!({}), &twin.objects(), work);
        farm.play_until(300, |farm, actions| twin.check(farm, actions));
        let census = census(&farm);
        for team in
            twin.leaves().into_iter().filter(|team| twin.sum(&census, *team, &[Standing::Pending]) > 0.0)
        {
            let (used, share) = (twin.used(&census, team), twin.share(&census, team));
            assert!(
                used + f64::from(gpus) > share - ROUNDING,
                "q{team} has {used} of {share} in jobs of {gpus}"
            );
        }
    });
}

#[test]
fn every_gang_that_can_fit_starts_in_a_stream_of_small_jobs() {
    const END: u64 = 2000;
    for_each_case(|twin, rng| {
        let mut work: Vec<_> = (0..4).map(|_| Work { priority: 0, ..twin.job(rng, 60, Some(40)) }).collect();
        // The stream alone keeps the cluster nearly full, and never lets it drain.
        let gap = 6 / twin.nodes as u64 + 2;
        for arrives in (0..END).step_by(gap as usize) {
            let lasts = Some(rng.u64(20..100));
            work.push(Work { members: 1, gpus: 1, priority: 0, ..twin.job(rng, arrives, lasts) });
        }
        let mut farm = Farm::new(json!({}), &twin.objects(), work);
        let is_owed_a_start = |run: &Run| run.first_start.is_none() && twin.could_start(&run.work);
        while farm.now < END && farm.runs[..4].iter().any(is_owed_a_start) {
            farm.play_until(farm.now + 100, |farm, actions| twin.check(farm, actions));
            twin.compare_figures(&mut farm);
        }
        for run in &farm.runs[..4] {
            assert_eq!(run.first_start.is_some(), twin.could_start(&run.work), "{:?}", run.work);
        }
    });
}

#[test]
fn after_failed_writes_and_other_trees_the_books_agree_and_no_job_is_forgotten() {
    let replace_queues = |farm: &mut Farm, twin: &Twin, removes_first: bool| {
        let now = Duration::from_secs(farm.now);
        for key in farm.engine.state().keys(Kind::Queue).into_iter().filter(|_| removes_first) {
            farm.engine.apply(Change::Remove(Kind::Queue, key), now);
        }
        for object in twin.objects().iter().filter(|object| object["kind"] == "Queue") {
            farm.engine.apply(Change::Upsert(try_decode(object).unwrap()), now);
        }
    };
    for_each_case(|twin, rng| {
        let times: Vec<_> = (0..rng.usize(5..25)).map(|_| (rng.u64(..200), rng.u64(10..60))).collect();
        let work = times.into_iter().map(|(arrives, lasts)| twin.job(rng, arrives, Some(lasts))).collect();
        let mut farm = Farm::new(json!({}), &twin.objects(), work);
        farm.faults = Some(rng.fork());
        for end in [50, 90, 130, 170] {
            farm.play_until(end, |_, _| {});
            replace_queues(&mut farm, &Twin::random(rng), rng.bool());
        }
        // The other trees may have left queues that this one lacks.
        replace_queues(&mut farm, twin, true);
        farm.play_until(220, |_, _| {});
        farm.faults = None;
        farm.play_until(2500, |_, _| {});
        twin.compare_figures(&mut farm);
        for run in farm.runs.iter().filter(|run| twin.could_start(&run.work)) {
            assert!(run.ended.is_some(), "{:?}", run.work);
        }
    });
}
