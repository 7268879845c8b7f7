//! Finds the line of a field. It parses the text again, which only an error is worth.

use serde_saphyr::granit_parser::Event;

use super::tree;

/// A list or a map that has begun and not yet ended.
struct Open<'a> {
    /// What is left of the path within it. `None` if the path does not lead here.
    rest: Option<&'a str>,
    is_map: bool,
    /// Keys count too.
    children: usize,
    /// The last key of a map.
    key: String,
}

/// What is left of a path after one step, if the path goes on with that. A key may hold dots.
fn after<'a>(path: &'a str, step: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(step)?;
    rest.strip_prefix('.').or(rest.is_empty().then_some(rest))
}

/// How many lines into `text` the field is, or else the nearest parent that is there.
pub fn line_offset(text: &str, path: &str) -> usize {
    let path = path.replace('[', ".").replace(']', "");
    let (mut open, mut line, mut shortest_rest) = (Vec::<Open<'_>>::new(), 1, path.len());
    for (event, span) in tree::events(text).map_while(Result::ok) {
        if matches!(event, Event::SequenceEnd | Event::MappingEnd) {
            open.pop();
        }
        if !event.is_node() {
            continue;
        }
        let rest = match open.last_mut() {
            None => Some(path.as_str()),
            Some(parent) => {
                parent.children += 1;
                if !parent.is_map {
                    parent.rest.and_then(|rest| after(rest, &(parent.children - 1).to_string()))
                } else if parent.children % 2 == 0 {
                    parent.rest.and_then(|rest| after(rest, &parent.key))
                } else {
                    event.scalar().map_or("", |(key, _)| key).clone_into(&mut parent.key);
                    None
                }
            }
        };
        if let Some(rest) = rest.filter(|rest| rest.len() <= shortest_rest && !open.is_empty()) {
            (line, shortest_rest) = (span.start.line(), rest.len());
        }
        let is_map = matches!(event, Event::MappingStart(..));
        if is_map || matches!(event, Event::SequenceStart(..)) {
            open.push(Open { rest, is_map, children: 0, key: String::new() });
        }
    }
    line.saturating_sub(1)
}
