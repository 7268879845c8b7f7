//! One node on the map: a gauge, which opens to show the node's pods.

use super::map::{Moment, Views, percent};
use super::markup::Markup;
use crate::model::{CPU, Key, Str, format_amount};
use crate::simulate::{NodeLayout, Share};

/// A node at both moments. It exists at one of them at least.
#[derive(Clone, Copy)]
pub(super) struct Tile<'a> {
    /// As it was last seen.
    pub node: &'a NodeLayout,
    pub before: Option<&'a NodeLayout>,
    pub after: Option<&'a NodeLayout>,
}

/// What is special about a node. Each has a sign and a word, so that colour is never needed to tell them apart.
#[derive(Clone, Copy, PartialEq)]
struct Mark {
    sign: &'static str,
    word: &'static str,
}

const ADDED: Mark = Mark { sign: "+", word: "added" };
const REMOVED: Mark = Mark { sign: "×", word: "removed" };
const DOWN: Mark = Mark { sign: "!", word: "down" };
const CORDONED: Mark = Mark { sign: "=", word: "cordoned" };

/// Explains the signs that the map uses.
pub(super) fn key(html: &mut Markup, tiles: &[Tile<'_>]) {
    for mark in [ADDED, REMOVED, DOWN, CORDONED] {
        let has_it =
            |tile: &Tile<'_>| [tile.mark(Moment::Before), tile.mark(Moment::After)].contains(&Some(mark));
        if tiles.iter().any(has_it) {
            html.nest("span", &[], |html| {
                html.leaf("i", &[("class", mark.word)], mark.sign);
                html.text(format!(" {} ", mark.word));
            });
        }
    }
}

/// The pods of one sorted list that are in another, and those that are not.
fn shared_with<'a>(pods: &'a [Key], others: &[Key]) -> (Vec<&'a Key>, Vec<&'a Key>) {
    pods.iter().partition(|pod| others.binary_search(pod).is_ok())
}

impl<'a> Tile<'a> {
    pub fn at(&self, moment: Moment) -> Option<&'a NodeLayout> {
        if moment == Moment::Before { self.before } else { self.after }
    }

    fn share(&self, moment: Moment, resource: &Str) -> Option<Share> {
        self.at(moment)?.resources.get(resource).copied()
    }

    fn mark(&self, moment: Moment) -> Option<Mark> {
        match (self.before, self.after, self.at(moment)) {
            (None, ..) => Some(ADDED),
            (_, None, _) => Some(REMOVED),
            (.., Some(node)) if node.is_down => Some(DOWN),
            (.., Some(node)) if node.is_cordoned => Some(CORDONED),
            _ => None,
        }
    }

    /// Where it stands among tiles that show no names. In order of name they would be noise, so the fullest come
    /// first, and those that are marked come together at the end.
    pub fn rank(&self) -> impl Ord + use<> {
        let fullness = self.node.resources.get(CPU).copied().map_or(0, percent);
        (self.mark(Moment::After).map(|mark| mark.word), std::cmp::Reverse(fullness))
    }

    /// Its name, with a word for each mark.
    fn title(&self) -> String {
        let (before, after) = (self.mark(Moment::Before), self.mark(Moment::After));
        let name = &self.node.name;
        match (before, after) {
            (None, None) => name.to_string(),
            (Some(before), None) => format!("{name}, no longer {}", before.word),
            (_, Some(after)) if before == Some(after) => format!("{name}, {}", after.word),
            (_, Some(after)) => format!("{name}, {} after", after.word),
        }
    }

    fn gauge(&self, html: &mut Markup, views: &Views<'_>) {
        let mut class = String::from("gauge");
        for (number, resource) in views.resources.iter().enumerate() {
            if !self.node.resources.contains_key(*resource) {
                class += &format!(" lacks-r{number}");
            }
        }
        for moment in views.moments.iter().filter(|moment| self.at(**moment).is_none()) {
            class += &format!(" absent-{}", moment.class());
        }
        let (levels, title) = (views.levels(|moment, resource| self.share(moment, resource)), self.title());
        // A tile that is too small for its name gives it to a screen reader and to the pointer.
        let attributes = [("class", &*class), ("style", &levels), ("title", &title), ("aria-label", &title)];
        html.nest("summary", &attributes[..if views.has_names { 3 } else { 4 }], |html| {
            for moment in views.moments {
                if let Some(mark) = self.mark(*moment) {
                    html.leaf("i", &[("class", &format!("{} {}", moment.class(), mark.word))], mark.sign);
                }
            }
            if views.has_names {
                html.leaf("b", &[], &self.node.name);
                views.alternatives(html, |moment, resource| {
                    self.share(moment, resource).map_or("–".into(), |share| format!("{}%", percent(share)))
                });
            }
        });
    }

    /// Such as `cpu: 1 of 4 → 3.5 of 4`.
    fn amounts(&self, resource: &Str) -> Option<String> {
        let text = |share: Share| {
            format!(
                "{} of {}",
                format_amount(resource, share.requested),
                format_amount(resource, share.allocatable)
            )
        };
        match (self.share(Moment::Before, resource), self.share(Moment::After, resource)) {
            (Some(before), Some(after)) if before != after => {
                Some(format!("{resource}: {} → {}", text(before), text(after)))
            }
            (before, after) => Some(format!("{resource}: {}", text(after.or(before)?))),
        }
    }

    fn contents(&self, html: &mut Markup, views: &Views<'_>) {
        html.leaf("h4", &[], self.title());
        html.lines(views.resources.iter().filter_map(|resource| self.amounts(resource)));
        let [before, after] = [self.before, self.after].map(|node| node.map_or(&[][..], |node| &node.pods));
        let (staying, leaving) = shared_with(before, after);
        let arriving = shared_with(after, before).1;
        let rest = if arriving.is_empty() && leaving.is_empty() { "Pods" } else { "Pods that stay" };
        let terminating = self.node.terminating.iter().collect();
        let lists = [
            ("Pods that arrive", arriving),
            ("Pods that leave", leaving),
            (rest, staying),
            ("Pods that are terminating", terminating),
        ];
        for (heading, pods) in lists {
            if !pods.is_empty() {
                html.leaf("h5", &[], heading);
                html.lines(pods);
            }
        }
    }

    pub fn draw(&self, html: &mut Markup, views: &Views<'_>) {
        // Sharing a name makes the browser close one tile when another opens.
        html.nest("details", &[("name", "node")], |html| {
            self.gauge(html, views);
            html.nest("div", &[], |html| self.contents(html, views));
        });
        html.raw("\n");
    }
}
