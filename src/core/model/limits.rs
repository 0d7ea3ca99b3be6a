//! Every size and count that a peer or a file could otherwise make grow without bound.

const KIB: usize = 1024;

/// The `limits` section of the config file. `docs/limits.md` describes each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    pub head_size: usize,
    pub head_fields: usize,
    pub chunk_line_size: usize,
    pub trailer_size: usize,
    pub hpack_table_size: usize,
    pub observed_streams: usize,
    pub connections: usize,
    pub history: usize,
    pub metric_series: usize,
    pub manifest_size: usize,
    pub manifest_files: usize,
    pub yaml_depth: usize,
    pub yaml_alias_nodes: usize,
}

impl Limits {
    /// The largest size of a decoded HTTP/2 header block, whether it is a head or trailers.
    pub fn header_list_size(&self) -> u32 {
        self.head_size
            .max(self.trailer_size)
            .try_into()
            .unwrap_or(u32::MAX)
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            head_size: 256 * KIB,
            head_fields: 1024,
            chunk_line_size: 16 * KIB,
            trailer_size: 256 * KIB,
            hpack_table_size: 1024 * KIB,
            observed_streams: 10_000,
            connections: 100_000,
            history: 1000,
            metric_series: 2000,
            manifest_size: 128 * KIB * KIB,
            manifest_files: 20_000,
            yaml_depth: 100,
            yaml_alias_nodes: 1_000_000,
        }
    }
}
