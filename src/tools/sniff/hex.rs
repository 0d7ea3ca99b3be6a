//! Bytes as people paste them: `00 0a`, `000A`, `0x00, 0x0a`, `00:0a` or `\x00\x0a`.

#[derive(Debug, thiserror::Error)]
#[error("{group:?} is not pairs of hex digits")]
pub struct InvalidHex {
    /// The start of the first group of characters that is not hex.
    group: String,
}

pub fn parse(text: &str) -> Result<Vec<u8>, InvalidHex> {
    let text = text
        .trim_start_matches('\u{feff}')
        .to_ascii_lowercase()
        .replace("\\x", " ")
        .replace("0x", " 0x");
    let mut bytes = Vec::new();
    for group in text.split(|c: char| c.is_whitespace() || c == ',' || c == ':') {
        let decoded = match group.strip_prefix("0x") {
            // Go and C print 0xa for 0x0a.
            Some(digits) => hex::decode(format!("{digits:0>2}")),
            None => hex::decode(group),
        };
        bytes.extend(decoded.map_err(|_| InvalidHex {
            group: group.chars().take(20).collect(),
        })?);
    }
    Ok(bytes)
}

/// Whether this was meant as hex, even if a digit is missing.
pub fn is_likely(text: &str) -> bool {
    let is_digits = text.trim().len() > 8
        && text
            .chars()
            .all(|c| c.is_ascii_hexdigit() || c.is_whitespace());
    is_digits || matches!(parse(text), Ok(bytes) if !bytes.is_empty())
}

/// Whether this is the output of xxd, hexdump, od or `tcpdump -x`, whose offsets would pass for bytes.
pub fn is_dump(text: &str) -> bool {
    let mut words = text.split_whitespace();
    let first = words.next().unwrap_or_default();
    let second = words.next().unwrap_or_default();
    let offset = first.trim_start_matches("0x").trim_end_matches(':');
    if offset.len() < 4 || offset.bytes().any(|digit| digit != b'0') {
        return false;
    }
    // Without a colon, an offset shows by being longer than the groups that follow it.
    first.ends_with(':') || (offset.len() >= 6 && (1..offset.len()).contains(&second.len()))
}
