//! The `-o` flag, and printing an answer in the format that it names.

use anyhow::Result;
use clap::{Args, ValueEnum};

use super::html::Document;
use super::print;
use super::render::{self, Page};

/// The formats that every answer has, besides plain text.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Format {
    Json,
    Yaml,
    /// Text, with nothing left out
    Wide,
}

/// The flag of a command whose answer is text or data.
#[derive(Args)]
pub(super) struct Output {
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Format>,
}

impl Output {
    pub fn print<T: serde::Serialize>(&self, answer: &T, render: fn(&mut Page, &T)) -> Result<()> {
        let text = match self.output {
            Some(Format::Json) => render::escape_data(&serde_json::to_string_pretty(answer)?) + "\n",
            Some(Format::Yaml) => render::escape_data(&serde_saphyr::to_string(answer)?),
            format => {
                let mut page = Page::new(format == Some(Format::Wide));
                render(&mut page, answer);
                page.finish()
            }
        };
        print(text.as_bytes())
    }
}

/// The formats of an answer that can also be drawn.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum PageFormat {
    Json,
    Yaml,
    /// Text, with nothing left out
    Wide,
    /// One page with a map of the cluster, which needs no network
    Html,
}

/// The flag of a command whose answer can also be a page for a browser.
#[derive(Args)]
pub(super) struct PageOutput {
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<PageFormat>,
}

impl PageOutput {
    /// The same choice among the other formats, or `None` if a page is wanted.
    pub fn without_page(&self) -> Option<Output> {
        let output = match self.output {
            None => None,
            Some(PageFormat::Json) => Some(Format::Json),
            Some(PageFormat::Yaml) => Some(Format::Yaml),
            Some(PageFormat::Wide) => Some(Format::Wide),
            Some(PageFormat::Html) => return None,
        };
        Some(Output { output })
    }

    pub fn is_page(&self) -> bool {
        self.output == Some(PageFormat::Html)
    }

    /// `draw` is called only if a page is wanted.
    pub fn print<T: serde::Serialize>(
        &self,
        answer: &T,
        render: fn(&mut Page, &T),
        draw: impl FnOnce() -> Document,
    ) -> Result<()> {
        match self.without_page() {
            Some(output) => output.print(answer, render),
            None => print(draw().finish().as_bytes()),
        }
    }
}
