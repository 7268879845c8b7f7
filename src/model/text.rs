//! Making other people's text safe and helpful to show.

/// Escapes everything that could move a cursor, end a line or reorder text on a terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Cuts text to at most `max_bytes`, and marks the cut with ` ...` as upstream does in Events.
pub fn clipped(mut text: String, max_bytes: usize) -> String {
    const MARK: &str = " ...";
    if text.len() > max_bytes {
        text.truncate(text.floor_char_boundary(max_bytes.saturating_sub(MARK.len())));
        text.push_str(MARK);
        text.shrink_to_fit();
    }
    text
}

/// The candidate that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // No Kubernetes name is longer, and the distance is quadratic.
    if word.len() > 320 {
        return None;
    }
    let lower = word.to_lowercase();
    let allowed = (word.len() / 4).clamp(1, 3);
    candidates
        .into_iter()
        .filter(|candidate| *candidate != word && candidate.len().abs_diff(word.len()) <= allowed)
        .map(|candidate| (strsim::osa_distance(&lower, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= allowed)
        .min()
        .map(|(_, candidate)| candidate)
}

/// Whether `given` is `actual`, or likely a slip for it.
pub fn could_mean(given: &str, actual: &str) -> bool {
    given == actual || nearest(given, [actual]).is_some()
}

/// A clause to append to an error, or nothing if no candidate is close.
pub fn did_you_mean<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(word, candidates).map(|right| format!("; did you mean {right:?}?")).unwrap_or_default()
}

/// `1 node`, `2 nodes`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_become_escapes() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}é"), "a\\u{1b}[2J\\n\\u{202e}é");
    }

    #[test]
    fn only_long_text_is_clipped_and_never_inside_a_character() {
        assert_eq!(clipped("ééééé".into(), 10), "ééééé");
        assert_eq!(clipped("ééééé".into(), 9), "éé ...");
    }

    #[test]
    fn suggests_only_close_words() {
        assert_eq!(nearest("noSchedule", ["NoExecute", "NoSchedule"]), Some("NoSchedule"));
        assert_eq!(nearest("zone", ["region"]), None);
    }
}
