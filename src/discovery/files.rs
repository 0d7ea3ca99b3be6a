//! The catalog from manifests on disk.
//!
//! Changes are found by polling. Unlike inotify, that needs no special case for an editor that
//! renames, a mounted ConfigMap that swaps a symlink, a folder that is replaced, or a network file
//! system.

use std::{
    collections::HashMap,
    fs::{File, Metadata},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::io::Errno;
use walkdir::WalkDir;

use crate::{
    catalog::{Change, Object, manifest},
    model::{Limits, printable},
};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
/// One file's warnings past this many are only counted.
const MAX_WARNINGS: usize = 20;

pub struct Files {
    watched: Vec<PathBuf>,
    /// How many objects came from standard input or a pipe, which can be read only once.
    piped: usize,
    has_paths: bool,
    limits: Limits,
    /// Each file as it was when all was last well, so that an edit costs only its own file.
    parsed: Parsed,
    loaded: Survey,
    previous: Survey,
}

type Parsed = HashMap<PathBuf, (Stamp, Arc<[Object]>)>;

/// Each file and what would show a change in it, or why they cannot be listed.
type Survey = Result<Vec<(PathBuf, Stamp)>, String>;

#[derive(Clone, PartialEq, Eq)]
struct Stamp {
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

impl Files {
    /// How often to call [`Self::reload`]. An edit is loaded after two looks, so within twice this.
    pub const POLL: Duration = Duration::from_millis(250);

    pub fn open(paths: &[PathBuf], limits: &Limits) -> Result<(Self, Change)> {
        let (mut watched, mut piped) = (Vec::new(), Vec::new());
        for path in paths {
            if is_piped(path) {
                piped.extend(read(path, limits)?);
            } else {
                watched.push(path.clone());
            }
        }
        let loaded = survey(&watched, limits);
        let mut files = Self {
            watched,
            piped: piped.len(),
            has_paths: !paths.is_empty(),
            limits: limits.clone(),
            parsed: HashMap::new(),
            previous: loaded.clone(),
            loaded,
        };
        let mut change = files.load()?;
        change.added.extend(piped);
        Ok((files, change))
    }

    /// What is new, if the files have changed and then stayed as they are for one look, so
    /// that a file that is being written is not taken half done.
    pub fn reload(&mut self) -> Option<Result<Change>> {
        let current = survey(&self.watched, &self.limits);
        if current != self.previous {
            self.previous = current;
            return None;
        }
        if current == self.loaded {
            return None;
        }
        let before = std::mem::replace(&mut self.loaded, current);
        let earlier = self.parsed.clone();
        let change = self.load();
        let is_passing = |error: &anyhow::Error| {
            matches!(
                error.downcast_ref().and_then(Errno::from_io_error),
                Some(Errno::MFILE | Errno::NFILE)
            )
        };
        if change.as_ref().is_err_and(is_passing)
            || survey(&self.watched, &self.limits) != self.loaded
        {
            // No verdict on these files: they changed again, or could not be opened just now.
            (self.loaded, self.parsed) = (before, earlier);
            return None;
        }
        Some(change)
    }

    fn load(&mut self) -> Result<Change> {
        let mut parsed = HashMap::new();
        for (path, stamp) in self.loaded.as_ref().map_err(|error| anyhow!("{error}"))? {
            let objects = match self.parsed.get(path) {
                Some((earlier, objects)) if earlier == stamp => objects.clone(),
                // `kubectl get ... > FILE` leaves it so while it runs, and for good if it fails.
                Some((earlier, _)) if earlier.size > 0 && stamp.size == 0 => {
                    bail!(
                        "{path:?} has become empty; to declare nothing, delete it or leave a comment in it"
                    )
                }
                _ => read(path, &self.limits)?.into(),
            };
            parsed.insert(path.clone(), (stamp.clone(), objects));
        }
        let change = Change {
            removed: only_in(&self.parsed, &parsed),
            added: only_in(&parsed, &self.parsed),
        };
        self.parsed = parsed;
        if self.has_paths && self.piped == 0 && self.parsed.values().all(|it| it.1.is_empty()) {
            tracing::warn!(
                "the manifests hold no Service or EndpointSlice, so nothing is declared"
            );
        }
        Ok(change)
    }
}

/// The objects of the files that `other` lacks, or has in another version.
fn only_in(these: &Parsed, other: &Parsed) -> Vec<Object> {
    let differs = |path, stamp| other.get(path).is_none_or(|(other, _)| other != stamp);
    let files = these.iter().filter(|(path, (stamp, _))| differs(*path, stamp));
    files.flat_map(|(_, (_, objects))| objects.iter().cloned()).collect()
}

/// A named file counts whatever its extension. In a folder, hidden entries do not, which leaves
/// out editors' swap files and the `..data` twin of a mounted volume.
fn survey(paths: &[PathBuf], limits: &Limits) -> Survey {
    let mut files = Vec::new();
    for path in paths {
        let walk = WalkDir::new(path).sort_by_file_name().into_iter();
        let visible = walk.filter_entry(|it| it.depth() == 0 || !is_hidden(it.path()));
        for (count, entry) in visible.enumerate() {
            let cannot_read = |path: &Path, error: &dyn std::fmt::Display| {
                printable(&format!("cannot read {}: {error}", path.display()))
            };
            if count.max(files.len()) > limits.manifest_files {
                return Err(cannot_read(path, &"more files than limits.manifestFiles"));
            }
            let entry = entry.map_err(|error| match error.io_error() {
                Some(cause) => cannot_read(error.path().unwrap_or(path), cause),
                None => cannot_read(path, &error),
            })?;
            if entry.depth() == 0 || is_manifest(entry.path()) {
                let metadata =
                    entry.path().metadata().map_err(|error| cannot_read(entry.path(), &error))?;
                if metadata.is_file() {
                    files.push((entry.into_path(), Stamp::from(&metadata)));
                }
            }
        }
    }
    Ok(files)
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn is_manifest(path: &Path) -> bool {
    path.extension().is_some_and(|it| EXTENSIONS.iter().any(|known| it.eq_ignore_ascii_case(known)))
}

impl From<&Metadata> for Stamp {
    fn from(metadata: &Metadata) -> Self {
        let changed = (metadata.ctime(), metadata.ctime_nsec());
        Self { inode: metadata.ino(), size: metadata.size(), changed }
    }
}

/// The files that `paths` stand for, each for [`read_input`].
pub fn list_files(paths: &[PathBuf], limits: &Limits) -> Result<Vec<PathBuf>> {
    let (piped, others): (Vec<_>, Vec<_>) = paths.iter().cloned().partition(|it| is_piped(it));
    let found = survey(&others, limits).map_err(anyhow::Error::msg)?;
    Ok(piped.into_iter().chain(found.into_iter().map(|(path, _)| path)).collect())
}

fn is_piped(path: &Path) -> bool {
    path == Path::new("-") || path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir())
}

/// A manifest file or `-`, and what to call it.
pub fn read_input<'a>(path: &'a Path, limits: &Limits) -> Result<(&'a Path, Vec<u8>)> {
    let (most, limit) = (limits.manifest_size, "limits.manifestSize");
    if path != Path::new("-") {
        return Ok((path, read_limited(path, File::open(path), most, limit)?));
    }
    let name = Path::new("standard input");
    Ok((name, read_limited(name, Ok(io::stdin()), most, limit)?))
}

fn read(path: &Path, limits: &Limits) -> Result<Vec<Object>> {
    let (path, bytes) = read_input(path, limits)?;
    let manifest =
        manifest::parse(&bytes, limits).map_err(|problem| anyhow!(problem.in_file(path)))?;
    for warning in manifest.warnings.iter().take(MAX_WARNINGS) {
        tracing::warn!("{}", warning.in_file(path));
    }
    if let Some(more @ 1..) = manifest.warnings.len().checked_sub(MAX_WARNINGS) {
        tracing::warn!(file = ?path, "{more} more warnings");
    }
    Ok(manifest.objects)
}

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
    ensure!(bytes.len() <= most, "{name} is larger than {limit} ({most} bytes)");
    Ok(bytes)
}
