//! Text for a terminal. Every line passes through `printable`, so no name can carry an escape sequence.

pub(super) mod check;
pub(super) mod explanation;
mod gang;
mod plan;
mod queues;
pub(super) mod shadow;
pub(super) mod simulation;
mod usage;
mod workloads;

use std::io::IsTerminal;

pub use check::{check, check_as_markdown};
pub use explanation::{explanation, triage};
pub(super) use plan::plan;
pub use queues::queues;
pub use shadow::shadow;
pub use simulation::{capacity, simulation};

use crate::model::{clipped, printable};

/// Rows of one list that are shown without `-o wide`.
const SHORT_LIST: usize = 20;
/// Names in one line that are shown without `-o wide`.
const SHORT_NAMES: usize = 3;
/// The longest line without `-o wide`. The scheduler's longest message fits.
const SHORT_LINE_BYTES: usize = 10 << 10;
/// The longest cell without `-o wide`. A table pads every row to its longest cell.
const SHORT_CELL_BYTES: usize = 512;

const HANGING_INDENT: usize = 4;
const LEAST_WIDTH: usize = 40;

/// What kind of news a heading brings. Each number is the terminal's code for how it looks.
#[derive(Clone, Copy)]
pub enum Tone {
    Heading = 1,
    Faint = 2,
    Bad = 31,
    Good = 32,
    Warning = 33,
}

/// Breaks a line between words. What follows a break is indented a little further than the line's start.
fn wrapped(line: &str, width: usize) -> String {
    if line.chars().count() <= width {
        return line.into();
    }
    let indent = line.len() - line.trim_start_matches(' ').len();
    let (mut text, mut column) = (" ".repeat(indent), indent);
    for (position, word) in line[indent..].split(' ').enumerate() {
        let length = word.chars().count();
        if position > 0 && column + 1 + length > width {
            text += &format!("\n{}", " ".repeat(indent + HANGING_INDENT));
            column = indent + HANGING_INDENT;
        } else if position > 0 {
            text.push(' ');
            column += 1;
        }
        text += word;
        column += length;
    }
    text
}

/// The text of one answer, as it is put together.
pub struct Page {
    text: String,
    /// How many columns there are, unless the text is going to a file or a pipe.
    width: Option<usize>,
    is_wide: bool,
    has_color: bool,
}

impl Page {
    pub fn new(is_wide: bool) -> Self {
        let has_color = std::io::stdout().is_terminal()
            && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let stated = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
        let width = stated.or_else(|| comfy_table::Table::new().width()).filter(|width| *width > 0);
        Self {
            text: String::new(),
            width: width.map(|width| usize::from(width).max(LEAST_WIDTH)),
            is_wide,
            has_color,
        }
    }

    pub fn finish(self) -> String {
        self.text
    }

    fn fitted(&self, text: &str) -> String {
        let text = clipped(printable(text), self.limit(SHORT_LINE_BYTES));
        wrapped(text.trim_end(), self.width.unwrap_or(usize::MAX))
    }

    fn line(&mut self, text: impl AsRef<str>) {
        self.text += &self.fitted(text.as_ref());
        self.text.push('\n');
    }

    /// Starts a section.
    fn heading(&mut self, tone: Tone, text: impl AsRef<str>) {
        let (gap, text) = (if self.text.is_empty() { "" } else { "\n" }, self.fitted(text.as_ref()));
        self.text += &if self.has_color {
            format!("{gap}\x1b[{}m{text}\x1b[0m\n", tone as u8)
        } else {
            format!("{gap}{text}\n")
        };
    }

    fn limit(&self, short: usize) -> usize {
        if self.is_wide { usize::MAX } else { short }
    }

    fn more(&mut self, total: usize, shown: usize) {
        if total > shown {
            self.line(format!("  ... and {} more; -o wide shows all", total - shown));
        }
    }

    /// Writes each line, or the first `short` of them and a count of the rest.
    fn lines(&mut self, lines: impl ExactSizeIterator<Item = impl AsRef<str>>, short: usize) {
        let total = lines.len();
        for line in lines.take(self.limit(short)) {
            self.line(line);
        }
        self.more(total, self.limit(short));
    }

    fn table(&mut self, header: &[&str], rows: impl ExactSizeIterator<Item = Vec<String>>, short: usize) {
        let (mut table, total) = (comfy_table::Table::new(), rows.len());
        table
            .load_style(comfy_table::presets::NOTHING)
            .set_header(header.iter().map(|heading| printable(heading)));
        if let Some(width) = self.width {
            table
                .set_content_arrangement(comfy_table::ContentArrangement::Dynamic)
                .set_width(width as u16 - 1);
        }
        table.add_rows(rows.take(self.limit(short)).map(|row| {
            row.iter().map(|cell| clipped(printable(cell), self.limit(SHORT_CELL_BYTES))).collect::<Vec<_>>()
        }));
        table.lines().for_each(|line| self.line(format!(" {line}")));
        self.more(total, self.limit(short));
    }

    /// `a, b, c and 9 more`.
    fn names(&self, names: &[impl AsRef<str>], short: usize) -> String {
        let shown: Vec<_> = names.iter().take(self.limit(short)).map(AsRef::as_ref).collect();
        match names.len() - shown.len() {
            0 => shown.join(", "),
            more => format!("{} and {more} more", shown.join(", ")),
        }
    }
}

/// JSON and YAML escape only the lowest control characters, and a terminal obeys others too.
pub fn escape_data(text: &str) -> String {
    let escape = |c: char| {
        if c != '\n' && printable(c.encode_utf8(&mut [0; 4])).len() != c.len_utf8() {
            format!("\\u{:04x}", c as u32)
        } else {
            c.into()
        }
    };
    if text.bytes().all(|byte| byte == b'\n' || (b' '..=b'~').contains(&byte)) {
        text.into()
    } else {
        text.chars().map(escape).collect()
    }
}
