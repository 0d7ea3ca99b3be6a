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

/// Quotes `text` as one word for a POSIX shell. Characters that are not printable are escaped.
pub fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:@=".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        return text.to_owned();
    }
    format!("'{}'", printable(text).replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::{printable, shell_word};

    #[test]
    fn a_shell_word_runs_nothing() {
        assert_eq!(shell_word("service/a-1"), "service/a-1");
        assert_eq!(shell_word("a'; $(b)\nc"), r"'a'\''; $(b)\nc'");
    }

    #[test]
    fn escapes_controls_and_keeps_words() {
        assert_eq!(
            printable("a\n\x1b[2J\u{202e}\u{9b}"),
            r"a\n\u{1b}[2J\u{202e}\u{9b}"
        );
        assert_eq!(printable("café \"x\""), "café \"x\"");
    }
}
