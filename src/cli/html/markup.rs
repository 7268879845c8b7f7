//! Writes HTML. Only a `&'static str` can become markup, so nothing from a cluster or a file ever does.

use std::fmt::Display;

use crate::model::printable;

/// An attribute's name and value.
type Attribute<'a> = (&'static str, &'a str);

/// A page, as it is put together.
#[derive(Default)]
pub(super) struct Markup(String);

impl Markup {
    pub fn finish(self) -> String {
        self.0
    }

    pub fn raw(&mut self, markup: &'static str) {
        self.0.push_str(markup);
    }

    /// Control characters are spelt out as on a terminal, so a name cannot reorder the text around it either.
    pub fn text(&mut self, text: impl Display) {
        for c in printable(&text.to_string()).chars() {
            match c {
                '&' => self.raw("&amp;"),
                '<' => self.raw("&lt;"),
                '>' => self.raw("&gt;"),
                '"' => self.raw("&quot;"),
                _ => self.0.push(c),
            }
        }
    }

    /// Writes a start tag, which is all there is to an element such as `input`.
    pub fn open(&mut self, tag: &'static str, attributes: &[Attribute<'_>]) {
        self.0.extend(["<", tag]);
        for (name, value) in attributes {
            self.0.extend([" ", name, "=\""]);
            self.text(value);
            self.raw("\"");
        }
        self.raw(">");
    }

    /// Writes an element around whatever `fill` writes.
    pub fn nest(&mut self, tag: &'static str, attributes: &[Attribute<'_>], fill: impl FnOnce(&mut Self)) {
        self.open(tag, attributes);
        fill(self);
        self.0.extend(["</", tag, ">"]);
    }

    /// Writes an element that holds only text.
    pub fn leaf(&mut self, tag: &'static str, attributes: &[Attribute<'_>], text: impl Display) {
        self.nest(tag, attributes, |html| html.text(text));
    }

    /// Writes many lines as one element, which costs a browser far less than a list does.
    pub fn lines(&mut self, lines: impl IntoIterator<Item = impl Display>) {
        self.nest("pre", &[], |html| {
            for line in lines {
                html.text(line);
                html.raw("\n");
            }
        });
    }
}
