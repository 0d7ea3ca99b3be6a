//! Keeps foreign text harmless in terminals and logs.

/// Escapes whatever could move a cursor, begin a line or reorder the text around it.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '"' | '\'' | '\\' => out.push(c),
            _ => out.extend(c.escape_debug()),
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::printable;

    #[test]
    fn escapes_controls_and_keeps_words() {
        assert_eq!(printable("a\n\x1b[2J\u{202e}\u{9b}"), r"a\n\u{1b}[2J\u{202e}\u{9b}");
        assert_eq!(printable("café \"x\""), "café \"x\"");
    }
}
