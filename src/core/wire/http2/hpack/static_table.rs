//! The static table (RFC 7541, appendix A).

pub const FIRST_DYNAMIC_INDEX: usize = 62;

/// The names of the entries, from index 1 on.
#[rustfmt::skip]
pub const NAMES: [&str; FIRST_DYNAMIC_INDEX - 1] = [
    ":authority", ":method", ":method", ":path", ":path", ":scheme", ":scheme", ":status",
    ":status", ":status", ":status", ":status", ":status", ":status", "accept-charset",
    "accept-encoding", "accept-language", "accept-ranges", "accept", "access-control-allow-origin",
    "age", "allow", "authorization", "cache-control", "content-disposition", "content-encoding",
    "content-language", "content-length", "content-location", "content-range", "content-type",
    "cookie", "date", "etag", "expect", "expires", "from", "host", "if-match", "if-modified-since",
    "if-none-match", "if-range", "if-unmodified-since", "last-modified", "link", "location",
    "max-forwards", "proxy-authenticate", "proxy-authorization", "range", "referer", "refresh",
    "retry-after", "server", "set-cookie", "strict-transport-security", "transfer-encoding",
    "user-agent", "vary", "via", "www-authenticate",
];

/// The values of the first entries, from index 1 on. All later entries have none.
#[rustfmt::skip]
pub const VALUES: [&str; 16] = [
    "", "GET", "POST", "/", "/index.html", "http", "https", "200", "204", "206", "304", "400", "404",
    "500", "", "gzip, deflate",
];
