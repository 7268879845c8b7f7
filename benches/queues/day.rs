//! A day of made-up jobs from four teams on 512 GPUs, with queues and without. Time is simulated, so every run agrees.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::common::{header, is_quick, row};
use crate::support::farm::{Farm, Run, Work};
use crate::support::queues::{gpu_nodes, of_gpus, queue};

const NODES: usize = 64;
const GPUS: f64 = 8.0 * NODES as f64;
const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;
const SAMPLE: u64 = 60;

struct Team {
    name: &'static str,
    /// The hours in which it submits.
    hours: std::ops::Range<u64>,
    /// How many GPUs its submissions would keep busy meanwhile.
    load: f64,
    /// Members and GPUs for each, all equally likely.
    shapes: &'static [(usize, u32)],
    mean_minutes: f64,
}

/// Each deserves a quarter. Together they submit about as much as the cluster can do in a day, but not evenly.
const TEAMS: [Team; 4] = [
    Team { name: "sweeps", hours: 0..24, load: 250.0, shapes: &[(1, 1), (1, 1), (1, 2)], mean_minutes: 40.0 },
    Team {
        name: "training",
        hours: 0..24,
        load: 110.0,
        shapes: &[(2, 8), (4, 8), (8, 8)],
        mean_minutes: 90.0,
    },
    Team {
        name: "office",
        hours: 8..18,
        load: 170.0,
        shapes: &[(1, 1), (1, 4), (2, 4), (2, 8)],
        mean_minutes: 30.0,
    },
    Team {
        name: "deadline",
        hours: 12..16,
        load: 260.0,
        shapes: &[(1, 8), (4, 4), (4, 8)],
        mean_minutes: 45.0,
    },
];

fn submissions(seed: u64) -> Vec<Work> {
    let (mut rng, mut work) = (Rng::with_seed(seed), Vec::new());
    let exponential = |rng: &mut Rng, mean: f64| -mean * (1.0 - rng.f64()).ln();
    for team in &TEAMS {
        let sizes = team.shapes.iter().map(|(members, gpus)| *members as f64 * f64::from(*gpus));
        let gap = sizes.sum::<f64>() / team.shapes.len() as f64 * team.mean_minutes * 60.0 / team.load;
        let mut at = (team.hours.start * HOUR) as f64 + exponential(&mut rng, gap);
        while at < (team.hours.end * HOUR) as f64 {
            let (members, gpus) = team.shapes[rng.usize(..team.shapes.len())];
            let lasts = Some(60 + exponential(&mut rng, team.mean_minutes * 60.0 - 60.0) as u64);
            work.push(Work {
                queue: team.name.into(),
                members,
                gpus,
                millicores: 10,
                priority: 0,
                arrives: at as u64,
                lasts,
            });
            at += exponential(&mut rng, gap);
        }
    }
    work
}

/// Equal parts, with what one team does not want going to the others.
fn fair_shares(demands: [f64; 4]) -> [f64; 4] {
    let mut order = [0, 1, 2, 3];
    order.sort_by(|a, b| demands[*a].total_cmp(&demands[*b]));
    let (mut shares, mut left) = ([0.0; 4], GPUS);
    for (served, team) in order.into_iter().enumerate() {
        shares[team] = demands[team].min(left / (4 - served) as f64);
        left -= shares[team];
    }
    shares
}

/// Sums over the days that were played. GPU time is in GPU-seconds.
#[derive(Default)]
struct Totals {
    offered: f64,
    busy: f64,
    lost: f64,
    evictions: usize,
    /// By team: its fair share, and how much of that it had.
    owed: [f64; 4],
    had: [f64; 4],
    /// Each job's GPUs, and the seconds until it first started. One that never did waited until the end of the day.
    waits: Vec<(u32, u64)>,
    unstarted: usize,
}

impl Totals {
    fn sample(&mut self, farm: &Farm) {
        let sum = |team: &Team, test: &dyn Fn(&Run) -> bool| -> f64 {
            farm.runs
                .iter()
                .filter(|run| test(run) && run.work.queue == team.name)
                .map(|run| f64::from(run.work.size()))
                .sum()
        };
        let used = TEAMS.each_ref().map(|team| sum(team, &|run| run.running_since.is_some()));
        let shares = fair_shares(
            TEAMS
                .each_ref()
                .map(|team| sum(team, &|run| run.work.arrives <= farm.now && run.ended.is_none())),
        );
        self.offered += GPUS * SAMPLE as f64;
        for team in 0..TEAMS.len() {
            self.busy += used[team] * SAMPLE as f64;
            self.owed[team] += shares[team];
            self.had[team] += used[team].min(shares[team]);
        }
    }

    fn play(&mut self, objects: &[Value], seed: u64) {
        let mut farm = Farm::new(json!({}), objects, submissions(seed));
        while farm.now < DAY {
            farm.play_until(farm.now + SAMPLE, |_, _| {});
            self.sample(&farm);
        }
        for run in &farm.runs {
            self.lost += run.lost_seconds as f64 * f64::from(run.work.size());
            self.evictions += run.evictions;
            self.unstarted += usize::from(run.first_start.is_none());
            self.waits.push((run.work.size(), run.first_start.unwrap_or(DAY) - run.work.arrives));
        }
    }

    fn wait(&self, sizes: std::ops::RangeInclusive<u32>) -> String {
        let mut waits: Vec<_> =
            self.waits.iter().filter(|(size, _)| sizes.contains(size)).map(|(_, wait)| *wait).collect();
        waits.sort_unstable();
        format!("{} / {}", waits[waits.len() / 2] / 60, waits[waits.len() * 95 / 100] / 60)
    }
}

pub fn run() {
    let days = if is_quick() { 1 } else { 3 };
    let queues = TEAMS.each_ref().map(|team| queue(team.name, json!({"deserved": of_gpus(GPUS as u32 / 4)})));
    let results = [&[][..], &queues].map(|queues| {
        let mut totals = Totals::default();
        (0..days).for_each(|seed| totals.play(&[&gpu_nodes(NODES, 8), queues].concat(), seed));
        totals
    });
    header(&[&format!("A day of four teams on 512 GPUs, mean of {days}"), "Without queues", "With queues"]);
    let line = |name: &str, figure: &dyn Fn(&Totals) -> String| {
        row(&[name.into(), figure(&results[0]), figure(&results[1])])
    };
    let percent = |part: f64, whole: f64| format!("{:.1}%", 100.0 * part / whole);
    line("GPU time in use", &|totals| percent(totals.busy, totals.offered));
    line("GPU time lost to eviction", &|totals| percent(totals.lost, totals.offered));
    line("Jobs evicted", &|totals| (totals.evictions as u64 / days).to_string());
    line("Jobs submitted", &|totals| (totals.waits.len() as u64 / days).to_string());
    line("Jobs that had not started by midnight", &|totals| (totals.unstarted as u64 / days).to_string());
    for (low, high) in [(1, 2), (4, 8), (16, 16), (32, 64)] {
        let size = if low == high { low.to_string() } else { format!("{low} to {high}") };
        line(&format!("Minutes until a job of {size} GPUs starts, median / 95th percentile"), &|totals| {
            totals.wait(low..=high)
        });
    }
    for (at, team) in TEAMS.iter().enumerate() {
        line(&format!("Part of its fair share that `{}` had", team.name), &|totals| {
            percent(totals.had[at], totals.owed[at])
        });
    }
}
