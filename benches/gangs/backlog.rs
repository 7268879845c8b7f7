//! A backlog of 3,000 pods on 1,000 nodes of 8 GPUs and a real API server, in 234 gangs and without any.

use kube_berth::model::GangForm;

use crate::common::{header, is_quick, row};
use crate::lap::{Lap, Runner, lap};
use crate::median;
use crate::support::client::collection_of;
use crate::support::gangs::{Job, with_gpus};
use crate::support::objects::{node, pod};
use crate::support::plane::Plane;
use crate::support::until;

/// How many gangs there are of each size.
const SIZES: [(usize, usize); 9] =
    [(1, 512), (1, 256), (2, 128), (4, 64), (14, 32), (30, 16), (47, 8), (73, 4), (62, 2)];

pub fn run() {
    let sizes = SIZES.iter().flat_map(|(count, size)| std::iter::repeat_n(*size, *count));
    let jobs: Vec<_> =
        sizes.enumerate().map(|(at, size)| Job::new(GangForm::Volcano, &format!("job{at}"), size)).collect();
    let members = || jobs.iter().flat_map(|job| (0..job.minimum).map(move |index| (job, index)));
    let grouped: Vec<_> = members().map(|(job, index)| with_gpus(job.member(index, "4"), 2)).collect();
    let lone: Vec<_> =
        members().map(|(job, index)| with_gpus(pod(&format!("{}-{index}", job.name), "4"), 2)).collect();
    assert_eq!((jobs.len(), grouped.len()), (234, 3000));

    let plane = Plane::start();
    plane.kubectl("apply -f deploy/helm/kube-berth/files/crds");
    let groups: Vec<_> = jobs.iter().filter_map(Job::group).collect();
    let collection = collection_of(&groups[0]);
    until("the CRD", || plane.api.try_get(&collection).is_ok());
    plane.api.create_all((0..1000).map(|index| with_gpus(node(&format!("node-{index}"), 96), 8)));
    // They take turns, since the API server's pace drifts.
    let round = |_| {
        let without = lap(&plane, Runner::Berth, &lone, 1000);
        plane.api.create_all(groups.clone());
        let with = lap(&plane, Runner::Berth, &grouped, 1000);
        plane.api.delete(&collection);
        [without, with]
    };
    let laps: Vec<_> = (0..if is_quick() { 1 } else { 5 }).map(round).collect();
    let figure = |at: usize, read: fn(&Lap) -> f64| median(laps.iter().map(|pair| read(&pair[at])).collect());
    header(&["Backlog of 3,000 pods", "Pods a second", "CPU ms a pod", "Peak MiB"]);
    for (at, name) in ["without groups", "in 234 gangs"].into_iter().enumerate() {
        let rate = figure(at, |lap| lap.rate);
        row(&[
            name.into(),
            format!("{rate:.0} ({:.0}%)", 100.0 * rate / figure(0, |lap| lap.rate)),
            format!("{:.3}", figure(at, |lap| lap.cpu_per_pod)),
            format!("{:.0}", figure(at, |lap| lap.peak_mib)),
        ]);
    }
}
