//! Reads a file that a user has named.

use std::{
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result, ensure};

use crate::core::model::printable;

/// Reads all of `source`, which was opened from `path`. More than `max_size` bytes are an error,
/// which names the setting `limit_name`.
pub fn read_limited(
    path: &Path,
    source: io::Result<impl Read>,
    max_size: usize,
    limit_name: &str,
) -> Result<Vec<u8>> {
    let name = printable(&path.to_string_lossy());
    let mut bytes = Vec::new();
    let read = source.and_then(|source| source.take(max_size as u64 + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {name}"))?;
    ensure!(
        bytes.len() <= max_size,
        "{name} is larger than {limit_name} ({max_size} bytes)"
    );
    Ok(bytes)
}
