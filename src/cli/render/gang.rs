//! The part of `explain` that is about a gang, as text.

use super::{Page, SHORT_LIST, Tone};
use crate::model::counted;
use crate::simulate::{GangExplanation, GangStatus};

pub(super) fn gang(page: &mut Page, gang: &GangExplanation) {
    let name = format!("The gang {}/{}", gang.namespace, gang.name);
    let (members, nodes) = (counted(gang.fitting, "more member"), counted(gang.nodes.len(), "node"));
    match gang.status {
        GangStatus::Running => {
            page.heading(Tone::Good, format!("{name} has its minimum, so this pod is scheduled alone."))
        }
        GangStatus::Fits => {
            page.heading(Tone::Good, format!("{name} has room for the {members} that it needs, on {nodes}."))
        }
        GangStatus::Preempts => {
            let victims = page.names(&gang.victims, SHORT_LIST);
            page.heading(Tone::Heading, format!("{name} fits on {nodes} once it has preempted {victims}."));
        }
        GangStatus::Short | GangStatus::Waits => page.heading(Tone::Bad, format!("{name} cannot start.")),
    }
    let minimum = gang.minimum.map_or("unknown".into(), |minimum| minimum.to_string());
    page.line(format!(
        "  - its minimum is {minimum}; {} placed, {} succeeded, {} pending",
        gang.placed, gang.succeeded, gang.pending
    ));
    if let Some(message) = &gang.message {
        page.line(format!("  - {message}"));
    }
    if !gang.fixes.is_empty() {
        page.heading(
            Tone::Good,
            "Each of these was tried on a copy of the cluster, and lets the gang start:",
        );
    }
    for (number, fix) in gang.fixes.iter().enumerate() {
        page.line(format!("  {}. {fix}", number + 1));
    }
}
