//! YAML, cut into documents by line. A long `List` is cut between its items too.

use std::io::{BufRead, Read};

use super::documents::unpack;
use super::workers::Workers;
use super::{InputError, MAX_OBJECT_BYTES, Origin, Sink, Source, TOO_LARGE, tree};

/// An alias cannot reach across a cut, so only a list that nobody wrote by hand is cut.
const CUT_AFTER_BYTES: usize = 1 << 20;
const LIST_HEAD: &str = "items:\n";

/// Hands the sink every object in one piece of the file.
pub(super) fn parse(text: &str, origin: &Origin, sink: &mut impl Sink) -> Result<(), InputError> {
    let documents = tree::documents(text)
        .map_err(|fault| origin.below(fault.line.saturating_sub(1)).error(fault.cause))?;
    documents.into_iter().try_for_each(|value| unpack(value, Source { origin, text, prefix: "" }, sink))
}

pub fn read(top: Origin, reader: &mut dyn BufRead, sink: &mut impl Sink) -> Result<(), InputError> {
    std::thread::scope(|scope| {
        let mut workers = Workers::new(scope, sink);
        let result = cut(&top, reader, |text, origin| workers.add(text, origin));
        // A fault in an earlier piece is the one to report.
        workers.finish().and(result)
    })
}

/// Hands `take` each piece of the file, with where it starts.
fn cut(
    top: &Origin,
    reader: &mut dyn BufRead,
    mut take: impl FnMut(String, Origin) -> Result<(), InputError>,
) -> Result<(), InputError> {
    let (mut text, mut start, mut line, mut is_in_list) = (String::new(), top.clone(), String::new(), false);
    for number in 0.. {
        line.clear();
        let limited = Read::take(&mut *reader, MAX_OBJECT_BYTES as u64 + 1).read_line(&mut line);
        if limited.map_err(|error| top.below(number).error(error))? == 0 {
            break;
        }
        // Files joined with `cat` have a byte-order mark at each seam.
        let line = line.trim_start_matches('\u{feff}');
        let is_marker = line
            .strip_prefix("---")
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(char::is_whitespace));
        if is_marker && !text.starts_with('%') {
            take(text, start)?;
            (text, start, is_in_list) = (String::new(), top.below(number), false);
        } else if is_in_list && line.starts_with("- ") && text.len() > CUT_AFTER_BYTES {
            take(text, start)?;
            (text, start) = (LIST_HEAD.into(), top.below(number - 1));
        } else if line.starts_with(|c: char| c.is_ascii_alphabetic()) {
            is_in_list = line.trim_end() == LIST_HEAD.trim_end();
        }
        text.push_str(line);
        if text.len() > MAX_OBJECT_BYTES {
            return Err(start.error(TOO_LARGE));
        }
    }
    take(text, start)
}
