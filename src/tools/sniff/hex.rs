//! Bytes as people paste them: `00 0a`, `000A`, `0x00, 0x0a`, `00:0a` or `\x00\x0a`.

pub fn parse(text: &str) -> Result<Vec<u8>, String> {
    let text = text
        .trim_start_matches('\u{feff}')
        .to_ascii_lowercase()
        .replace("\\x", " ")
        .replace("0x", " 0x");
    let groups = text.split(|c: char| c.is_whitespace() || c == ',' || c == ':');
    let bytes = groups.map(|group| {
        let shown: String = group.chars().take(20).collect();
        // Go and C print 0xa for 0x0a.
        let digits = group
            .strip_prefix("0x")
            .map_or(group.to_owned(), |it| format!("{it:0>2}"));
        hex::decode(digits).map_err(|_| format!("{shown:?} is not pairs of hex digits"))
    });
    bytes
        .collect::<Result<Vec<_>, _>>()
        .map(|groups| groups.concat())
}

/// Whether this was meant as hex, even if a digit is missing.
pub fn is_likely(text: &str) -> bool {
    let is_digits = text.trim().len() > 8
        && text
            .chars()
            .all(|c| c.is_ascii_hexdigit() || c.is_whitespace());
    is_digits || parse(text).is_ok_and(|bytes| !bytes.is_empty())
}

/// Whether this is the output of xxd, hexdump, od or `tcpdump -x`, whose offsets would pass for bytes.
pub fn is_dump(text: &str) -> bool {
    let offset = text.split_whitespace().next().unwrap_or_default();
    let has_colon = offset.ends_with(':');
    let zeros = offset.trim_start_matches("0x").trim_end_matches(':');
    let next = text.split_whitespace().nth(1).unwrap_or_default();
    zeros.len() >= 4
        && zeros.bytes().all(|it| it == b'0')
        && (has_colon || (1..zeros.len()).contains(&next.len()) && zeros.len() >= 6)
}
