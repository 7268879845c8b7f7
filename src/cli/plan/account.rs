//! A plan in words and tables, from which both the text and the page are made.

use crate::cli::render::Tone;
use crate::model::{Str, counted};
use crate::simulate::Warning;
use crate::simulate::plan::{Addition, Cost, Growth, Obstacle, Plan, Room, Shrinkage, Upgrade};

/// All that is said about one plan.
pub struct Account {
    /// Such as `plan shrink`.
    pub command: &'static str,
    pub tone: Tone,
    pub verdict: String,
    /// How it was proved, and how far it may be from the best.
    pub remarks: Vec<String>,
    pub figures: Vec<(&'static str, String)>,
    pub tables: Vec<Table>,
    pub commands: Vec<String>,
    pub warnings: Vec<Warning>,
}

/// Rows under a heading. One with no rows is not shown.
pub struct Table {
    pub heading: &'static str,
    pub header: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    /// Leaves out the columns that are empty in every row.
    fn new<const N: usize>(
        heading: &'static str,
        header: [&'static str; N],
        rows: impl Iterator<Item = [String; N]>,
    ) -> Self {
        let rows: Vec<_> = rows.collect();
        let used: Vec<_> = (0..N).filter(|column| rows.iter().any(|row| !row[*column].is_empty())).collect();
        let rows = rows.iter().map(|row| used.iter().map(|column| row[*column].clone()).collect()).collect();
        Self { heading, header: used.iter().map(|column| header[*column]).collect(), rows }
    }

    fn of_obstacles(heading: &'static str, obstacles: &[Obstacle]) -> Self {
        let rows = obstacles.iter().map(|obstacle| {
            [
                or_blank(&obstacle.node),
                or_blank(&obstacle.workload),
                obstacle.cause.clone(),
                or_blank(&obstacle.fix),
            ]
        });
        Self::new(heading, ["Node", "Workload", "Why", "Fix"], rows)
    }
}

fn or_blank(value: &Option<impl ToString>) -> String {
    value.as_ref().map(ToString::to_string).unwrap_or_default()
}

/// A cost with at most four decimals, and at most two if it is 1 or more.
fn amount(cost: f64) -> String {
    let text = format!("{cost:.*}", if cost < 1.0 { 4 } else { 2 });
    text.trim_end_matches('0').trim_end_matches('.').into()
}

/// Such as `2 nodes like n1 (pool general, zone a)`.
pub(super) fn describe(addition: &Addition) -> String {
    let known = [("pool", &addition.pool), ("zone", &addition.zone)];
    let places: Vec<_> =
        known.iter().filter_map(|(what, name)| Some(format!("{what} {}", name.as_ref()?))).collect();
    let place = if places.is_empty() { String::new() } else { format!(" ({})", places.join(", ")) };
    format!("{} like {}{place}", counted(addition.count, "node"), addition.like)
}

fn distance(cost: Cost) -> String {
    let bound = amount(cost.lower_bound);
    match cost.gap_percent {
        Some(0.0) => "No plan that passes costs less.".into(),
        Some(gap) => format!("The cost is {gap}% above the lower bound of {bound}, which no plan can beat."),
        None => "A cheaper plan may exist, as the lower bound is 0.".into(),
    }
}

fn distance_in(what: &str, count: usize, lower_bound: usize) -> String {
    if count <= lower_bound {
        return format!("No plan has fewer {what}.");
    }
    format!("Its {count} {what} are {} above the lower bound of {lower_bound}.", count - lower_bound)
}

fn listed(names: &[Str]) -> String {
    names.join(", ")
}

impl Account {
    /// `distance` is how far the plan is from its lower bound. It is not shown if there is nothing to do.
    fn new<T>(
        command: &'static str,
        plan: &Plan<T>,
        verdict: String,
        distance: String,
        commands: Vec<String>,
    ) -> Self {
        let tone = match (plan.complete, commands.is_empty()) {
            (true, _) => Tone::Good,
            (false, false) => Tone::Warning,
            (false, true) => Tone::Bad,
        };
        let mut remarks = Vec::new();
        if let ([first, .., last], false) = (&plan.seeds[..], commands.is_empty()) {
            remarks =
                vec![format!("It passed the real scheduling rules under seeds {first} to {last}."), distance];
        }
        let tables = vec![Table::of_obstacles("What stands in the way", &plan.obstacles)];
        Self {
            command,
            tone,
            verdict,
            remarks,
            figures: Vec::new(),
            tables,
            commands,
            warnings: plan.warnings.clone(),
        }
    }

    pub(super) fn of_growth(plan: &Plan<Growth>, commands: Vec<String>) -> Self {
        let Growth { add, pending_before, pending_after, cost } = &plan.actions;
        let nodes: usize = add.iter().map(|addition| addition.count).sum();
        let purchase = format!("Add {}, at a cost of {}", counted(nodes, "node"), amount(cost.cost));
        let verdict = match (nodes, *pending_after) {
            (0, 0) => "No node is needed: every pod fits.".into(),
            (0, left) => format!("There is no plan: new nodes do not help {}.", counted(left, "Pending pod")),
            (_, 0) => format!("{purchase}, and no pod is Pending."),
            (_, left) => format!("{purchase}. That still leaves {}.", counted(left, "Pending pod")),
        };
        let mut account = Self::new("plan grow", plan, verdict, distance(*cost), commands);
        account.figures = vec![
            ("Nodes to add", nodes.to_string()),
            ("Cost", amount(cost.cost)),
            ("Lower bound", amount(cost.lower_bound)),
            ("Pending before", pending_before.to_string()),
            ("Pending after", pending_after.to_string()),
        ];
        let rows = add.iter().map(|new| {
            [new.count.to_string(), new.like.to_string(), or_blank(&new.pool), or_blank(&new.zone)]
        });
        account.tables.insert(0, Table::new("Nodes to add", ["Count", "Like", "Pool", "Zone"], rows));
        account
    }

    pub(super) fn of_shrinkage(plan: &Plan<Shrinkage>, commands: Vec<String>) -> Self {
        let Shrinkage { remove, keep, evictions, saving, cost_before, cost, .. } = &plan.actions;
        let all = counted(remove.len() + keep.len(), "node");
        let percent = format!("{:.0}%", saving * 100.0 / cost_before.max(f64::MIN_POSITIVE));
        let verdict = match remove.len() {
            0 => format!("No node can go, of {all}."),
            count => format!(
                "Remove {count} of {all}, which cuts the cost by {percent}, from {} to {}.",
                amount(*cost_before),
                amount(cost.cost)
            ),
        };
        let mut account = Self::new("plan shrink", plan, verdict, distance(*cost), commands);
        account.figures = vec![
            ("Nodes to remove", remove.len().to_string()),
            ("Saving", percent),
            ("Cost after", amount(cost.cost)),
            ("Lower bound", amount(cost.lower_bound)),
            ("Pods that move", evictions.to_string()),
        ];
        // What a person could do something about comes first.
        let mut keep = keep.clone();
        keep.sort_by_key(|obstacle| (obstacle.fix.is_none(), obstacle.workload.is_none()));
        account.tables.push(Table::of_obstacles("What keeps each node that stays", &keep));
        account
    }

    pub(super) fn of_room(plan: &Plan<Room>, commands: Vec<String>) -> Self {
        let Room { subject, moves, nodes, lower_bound, .. } = &plan.actions;
        let place = if nodes.len() > 3 { counted(nodes.len(), "node") } else { listed(nodes) };
        let verdict = match moves.len() {
            0 if plan.complete => format!("No move is needed: {subject} has room on {place}."),
            0 => format!("There is no plan: no moves were found that let {subject} in."),
            count => format!("Move {} to make room for {subject} on {place}.", counted(count, "pod")),
        };
        let mut account =
            Self::new("plan room", plan, verdict, distance_in("moves", moves.len(), *lower_bound), commands);
        account.figures =
            vec![("Pods to move", moves.len().to_string()), ("Lower bound", lower_bound.to_string())];
        let rows = moves.iter().map(|pod| {
            [
                format!("{}/{}", pod.namespace, pod.name),
                pod.owner.to_string(),
                pod.from.to_string(),
                or_blank(&pod.to),
            ]
        });
        account.tables.insert(0, Table::new("Pods to move", ["Pod", "Workload", "From", "Likely to"], rows));
        account
    }

    pub(super) fn of_upgrade(plan: &Plan<Upgrade>, commands: Vec<String>) -> Self {
        let Upgrade { steps, spare, lower_bound, interrupted, .. } = &plan.actions;
        let nodes: usize = steps.iter().map(|step| step.drain.len()).sum();
        let batches = steps.iter().filter(|step| !step.drain.is_empty()).count();
        let mut verdict = match (nodes, batches) {
            (0, _) => "There is no plan: none of the nodes can be drained.".into(),
            (_, 1) => format!(
                "Replace {} in 1 batch, with {}.",
                counted(nodes, "node"),
                counted(*spare, "spare node")
            ),
            _ => {
                format!("Replace {nodes} nodes in {batches} batches, with {}.", counted(*spare, "spare node"))
            }
        };
        if nodes > 0 && !plan.complete {
            verdict += &format!(" {} cannot be drained.", counted(plan.obstacles.len(), "other node"));
        }
        if !interrupted.is_empty() {
            verdict += &format!(" {} may be down for a moment.", counted(interrupted.len(), "workload"));
        }
        let mut account =
            Self::new("plan upgrade", plan, verdict, distance_in("batches", batches, *lower_bound), commands);
        if !interrupted.is_empty() {
            account.tone = Tone::Warning;
        }
        account.figures = vec![
            ("Nodes to replace", nodes.to_string()),
            ("Batches", batches.to_string()),
            ("Spare nodes", spare.to_string()),
            ("Evictions", steps.iter().map(|step| step.evictions).sum::<usize>().to_string()),
        ];
        let rows = steps.iter().enumerate().map(|(number, step)| {
            let added: usize = step.add.iter().map(|addition| addition.count).sum();
            [(number + 1).to_string(), added.to_string(), listed(&step.drain), step.evictions.to_string()]
        });
        account
            .tables
            .insert(0, Table::new("Steps", ["Step", "Nodes to add", "Then drain", "Evictions"], rows));
        account
    }
}
