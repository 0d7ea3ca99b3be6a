//! Reads a file that a user has named.

use std::{
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result, ensure};

use crate::core::model::printable;

/// All of `source`, unless it has more than `most` bytes, the limit called `limit`.
pub fn read_limited(
    path: &Path,
    source: io::Result<impl Read>,
    most: usize,
    limit: &str,
) -> Result<Vec<u8>> {
    let name = printable(&path.to_string_lossy());
    let mut bytes = Vec::new();
    let read = source.and_then(|source| source.take(most as u64 + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {name}"))?;
    ensure!(
        bytes.len() <= most,
        "{name} is larger than {limit} ({most} bytes)"
    );
    Ok(bytes)
}
