//! Keeps a user's text short and on one line.

/// Trims, and puts a space for each run of line breaks and other control characters.
pub fn one_line(text: &str) -> String {
    let breaks = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
    let text = text.trim_matches(|c: char| breaks(c) || c.is_whitespace());
    text.split(breaks).filter(|run| !run.is_empty()).collect::<Vec<_>>().join(" ")
}

/// The first `chars` characters.
pub fn cut(text: &str, chars: usize) -> &str {
    if text.len() <= chars {
        return text;
    }
    text.char_indices().nth(chars).map_or(text, |(at, _)| &text[..at])
}

/// A user's text as a reason or a change may quote it: short, and on one line.
pub fn quoted(text: &str) -> String {
    let short = cut(text, 80);
    format!("\"{}{}\"", one_line(short), if short.len() < text.len() { "..." } else { "" })
}
