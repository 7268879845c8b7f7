//! An answer as one page for a browser.
//!
//! A command fills in a [`Document`], and the same code draws every one. The page has no script and loads nothing.
//! Radio buttons and the style sheet switch the map, and the browser's own search opens the node that has a pod.

mod answers;
mod map;
mod markup;
mod shadow;
mod tile;

pub(super) use answers::{check, plan, simulation, triage};
pub(super) use shadow::shadow;

use super::render::Tone;
use crate::simulate::{Comparison, Standing, Warning};
use markup::Markup;

/// Even if some text did get through as markup, the browser would run and fetch nothing.
const HEAD: &str = r#"<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
"#;
/// The rows of a table beyond these are folded away. A search still finds them.
const OPEN_ROWS: usize = 50;

/// All that a page shows, in the order in which it does.
pub(super) struct Document {
    /// Such as `plan shrink`.
    command: &'static str,
    tone: Tone,
    verdict: String,
    /// Sentences that qualify the verdict.
    pub lead: Vec<String>,
    /// The few numbers that matter most, each with its name.
    pub figures: Vec<(&'static str, String)>,
    pub map: Option<Comparison>,
    pub stuck: Vec<Stuck>,
    pub sections: Vec<Section>,
}

/// A workload in trouble, and what to do about it.
pub(super) struct Stuck {
    pub workload: String,
    /// Such as `2 of 3`.
    pub pods: String,
    /// The kind of trouble, in a few words.
    pub reason: String,
    pub cause: String,
    pub fix: Option<String>,
}

/// A heading and what stands under it. One with no content is left out.
pub(super) struct Section {
    heading: String,
    blocks: Vec<Block>,
}

/// One piece of a section.
pub(super) enum Block {
    Text(String),
    List(Vec<String>),
    Table {
        header: Vec<&'static str>,
        rows: Vec<Vec<String>>,
    },
    /// Lines to copy, such as commands.
    Code(String),
}

impl Stuck {
    /// `None` if the workload has no trouble.
    pub fn of(standing: &Standing) -> Option<Self> {
        let trouble = standing.trouble.as_ref()?;
        Some(Self {
            workload: standing.workload.to_string(),
            pods: format!("{} of {}", standing.achieved(), standing.wanted),
            reason: trouble.reason.heading().into(),
            cause: trouble.cause.clone(),
            fix: trouble.fix.clone(),
        })
    }
}

impl Section {
    pub fn new(heading: impl Into<String>, blocks: impl IntoIterator<Item = Block>) -> Self {
        Self {
            heading: heading.into(),
            blocks: blocks.into_iter().filter(|block| !block.is_empty()).collect(),
        }
    }
}

impl Block {
    fn is_empty(&self) -> bool {
        match self {
            Self::Text(text) | Self::Code(text) => text.is_empty(),
            Self::List(items) => items.is_empty(),
            Self::Table { rows, .. } => rows.is_empty(),
        }
    }

    fn write(&self, html: &mut Markup) {
        match self {
            Self::Text(text) => html.leaf("p", &[], text),
            Self::List(items) => {
                html.nest("ul", &[], |html| items.iter().for_each(|item| html.leaf("li", &[], item)))
            }
            Self::Code(text) => html.nest("div", &[("class", "code")], |html| html.lines(text.lines())),
            Self::Table { header, rows } => {
                folded(html, rows, |html, rows| table(html, header, rows));
            }
        }
    }
}

/// Writes the first few items in plain sight, and the rest behind a line that opens.
fn folded<T>(html: &mut Markup, items: &[T], write: impl Fn(&mut Markup, &[T])) {
    let (shown, rest) = items.split_at(items.len().min(OPEN_ROWS));
    write(html, shown);
    if !rest.is_empty() {
        html.nest("details", &[("class", "more")], |html| {
            html.leaf("summary", &[], format!("{} more", rest.len()));
            write(html, rest);
        });
    }
}

fn table(html: &mut Markup, header: &[&str], rows: &[Vec<String>]) {
    html.nest("table", &[], |html| {
        html.nest("tr", &[], |html| {
            header.iter().for_each(|name| html.leaf("th", &[("scope", "col")], name))
        });
        for row in rows {
            html.nest("tr", &[], |html| row.iter().for_each(|cell| html.leaf("td", &[], cell)));
        }
    });
}

fn stuck_workloads(html: &mut Markup, workloads: &[Stuck]) {
    for stuck in workloads {
        html.nest("article", &[("class", "stuck")], |html| {
            html.nest("h3", &[], |html| {
                html.text(format!("{} ", stuck.workload));
                html.leaf("small", &[], format!("Pods: {}", stuck.pods));
            });
            html.nest("p", &[], |html| {
                html.leaf("b", &[], format!("{}: ", stuck.reason));
                html.text(&stuck.cause);
            });
            if let Some(fix) = &stuck.fix {
                html.nest("p", &[("class", "fix")], |html| {
                    html.raw("<b>Fix: </b>");
                    html.text(fix);
                });
            }
        });
    }
}

impl Document {
    pub fn new(command: &'static str, tone: Tone, verdict: impl Into<String>) -> Self {
        let verdict = verdict.into();
        Self {
            command,
            tone,
            verdict,
            lead: Vec::new(),
            figures: Vec::new(),
            map: None,
            stuck: Vec::new(),
            sections: Vec::new(),
        }
    }

    /// Adds a section for the warnings, and counts them among the figures so that nobody overlooks them.
    pub fn warn(&mut self, warnings: &[Warning]) {
        if !warnings.is_empty() {
            self.figures.push(("Warnings", warnings.len().to_string()));
        }
        let texts = warnings.iter().map(|warning| warning.text.clone());
        self.sections.push(Section::new("Warnings", [Block::List(texts.collect())]));
    }

    fn header(&self, html: &mut Markup) {
        let (class, sign, meaning) = match self.tone {
            Tone::Good => ("good", "✓", "Good"),
            Tone::Bad => ("bad", "✕", "Bad"),
            Tone::Warning | Tone::Heading | Tone::Faint => ("wary", "!", "Take care"),
        };
        html.leaf("p", &[("class", "command")], format!("kube-berth {}", self.command));
        html.nest("div", &[("class", &format!("verdict {class}"))], |html| {
            html.leaf("span", &[("role", "img"), ("aria-label", meaning)], sign);
            html.leaf("h1", &[], &self.verdict);
        });
        if !self.lead.is_empty() {
            html.leaf("p", &[("class", "lead")], self.lead.join(" "));
        }
        html.nest("dl", &[("class", "figures")], |html| {
            for (name, value) in &self.figures {
                html.nest("div", &[], |html| {
                    html.leaf("dt", &[], name);
                    html.leaf("dd", &[], value);
                });
            }
        });
        html.nest("nav", &[("aria-label", "Sections")], |html| {
            if self.map.is_some() {
                html.leaf("a", &[("href", "#map")], "Map");
            }
            if !self.stuck.is_empty() {
                html.leaf("a", &[("href", "#stuck")], "Stuck workloads");
            }
            for (number, section) in self.sections.iter().enumerate() {
                html.leaf("a", &[("href", &format!("#section-{number}"))], &section.heading);
            }
        });
    }

    fn body(&self, html: &mut Markup) {
        if let Some(comparison) = &self.map {
            map::draw(html, comparison);
        }
        if !self.stuck.is_empty() {
            html.nest("section", &[("id", "stuck")], |html| {
                html.leaf("h2", &[], "Stuck workloads");
                folded(html, &self.stuck, stuck_workloads);
            });
        }
        for (number, section) in self.sections.iter().enumerate() {
            html.nest("section", &[("id", &format!("section-{number}"))], |html| {
                html.leaf("h2", &[], &section.heading);
                section.blocks.iter().for_each(|block| block.write(html));
            });
        }
    }

    pub fn finish(mut self) -> String {
        self.sections.retain(|section| !section.blocks.is_empty());
        let mut html = Markup::default();
        html.raw(HEAD);
        html.leaf("title", &[], format!("kube-berth {}: {}", self.command, self.verdict));
        html.nest("style", &[], |html| {
            html.raw(include_str!("page.css"));
            map::write_switches(html);
        });
        html.raw("</head><body>");
        html.nest("header", &[], |html| self.header(html));
        html.nest("main", &[], |html| self.body(html));
        html.raw("</body></html>\n");
        html.finish()
    }
}
