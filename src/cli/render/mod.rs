//! Text for a terminal. Every line passes through `printable`, so no name can carry an escape sequence.

mod explanation;
mod simulation;

use std::io::IsTerminal;

pub use explanation::explanation;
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

#[derive(Clone, Copy)]
enum Tone {
    Heading = 1,
    Bad = 31,
    Good = 32,
}

pub struct Page {
    text: String,
    is_wide: bool,
    has_color: bool,
}

impl Page {
    pub fn new(is_wide: bool) -> Self {
        let has_color = std::io::stdout().is_terminal()
            && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        Self { text: String::new(), is_wide, has_color }
    }

    pub fn finish(self) -> String {
        self.text
    }

    fn line(&mut self, text: impl AsRef<str>) {
        self.text += clipped(printable(text.as_ref()), self.limit(SHORT_LINE_BYTES)).trim_end();
        self.text.push('\n');
    }

    /// Starts a section.
    fn heading(&mut self, tone: Tone, text: impl AsRef<str>) {
        let (gap, text) = (
            if self.text.is_empty() { "" } else { "\n" },
            clipped(printable(text.as_ref()), self.limit(SHORT_LINE_BYTES)),
        );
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
        table.load_style(comfy_table::presets::NOTHING).set_header(header);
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
