//! The catalog from manifests on disk.
//!
//! Changes are found by polling. Unlike inotify, that needs no special case for an editor that
//! renames, a mounted ConfigMap that swaps a symlink, a folder that is replaced, or a network file
//! system.

use std::{
    collections::HashMap,
    fs::{File, Metadata},
    io, mem,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, anyhow, bail};
use rustix::io::Errno;
use walkdir::WalkDir;

use crate::{
    core::{
        catalog::{Change, Object, manifest},
        model::{Limits, printable},
    },
    io::file::read_limited,
};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
/// One file's warnings past this many are only counted.
const MAX_WARNINGS: usize = 20;
/// For this many looks, an edit waits for all files to be still, so that edits of several are
/// loaded together. After that, only the files that keep changing are held back.
const MAX_WAITS: u32 = 4;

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
    /// The looks in a row that have found something new, and something changing.
    waits: u32,
    /// A file that is held back because it is written to all the time.
    restless: Option<PathBuf>,
}

type Parsed = HashMap<PathBuf, Version>;

/// A file as it was read.
#[derive(Clone)]
struct Version {
    stamp: Stamp,
    /// Whether it had nothing but white space, not even a comment.
    is_blank: bool,
    objects: Arc<[Object]>,
}

/// Each file and what would show a change in it, or why they cannot be listed.
type Survey = Result<Stamps, String>;
type Stamps = Vec<(PathBuf, Stamp)>;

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
        let mut watched = Vec::new();
        let mut piped = Vec::new();
        for path in paths {
            if is_piped(path) {
                let (name, bytes) = read_input(path, limits)?;
                piped.extend(parse(name, &bytes, limits)?);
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
            waits: 0,
            restless: None,
        };
        let mut change = files.load()?;
        change.added.extend(piped);
        Ok((files, change))
    }

    /// What is new in the files that have changed and then stayed as they are for one look, so
    /// that a file that is being written is not taken half done.
    pub fn reload(&mut self) -> Option<Result<Change>> {
        let current = survey(&self.watched, &self.limits);
        let previous = mem::replace(&mut self.previous, current.clone());
        let is_still = current == previous;
        if is_still {
            self.restless = None;
        }
        if is_still && current == self.loaded {
            self.waits = 0;
            return None;
        }
        self.waits = self.waits.saturating_add(1);
        let is_overdue = self.waits > MAX_WAITS;
        let wanted = match (current, previous) {
            (current, _) if is_still => current,
            (Ok(current), Ok(previous)) if is_overdue => Ok(self.settled(current, previous)),
            _ => return None,
        };
        if wanted == self.loaded {
            return None;
        }
        let before = mem::replace(&mut self.loaded, wanted);
        let earlier = self.parsed.clone();
        let change = self.load();
        let has_moved_on = match is_overdue {
            true => self.was_written_while_read(&earlier),
            false => survey(&self.watched, &self.limits) != self.loaded,
        };
        if has_moved_on || change.as_ref().is_err_and(is_passing) {
            // No verdict on these files: they changed again, or could not be opened just now.
            self.loaded = before;
            self.parsed = earlier;
            return None;
        }
        if is_still {
            self.waits = 0;
        }
        Some(change)
    }

    /// The file whose edits are held back, since it is never still.
    pub fn restless(&self) -> Option<&Path> {
        self.restless.as_deref()
    }

    /// The files of `current`, but with those that are being written as they were last loaded. A
    /// file that has been replaced by a rename is whole, however often that happens.
    fn settled(&mut self, current: Stamps, previous: Stamps) -> Stamps {
        let mut previous: HashMap<_, _> = previous.into_iter().collect();
        let mut settled = Vec::new();
        let mut changing = Vec::new();
        self.restless = None;
        for (path, stamp) in current {
            match previous.remove(&path) {
                Some(earlier) if earlier == stamp || earlier.inode != stamp.inode => {
                    settled.push((path, stamp));
                }
                Some(_) => changing.push(self.restless.insert(path).clone()),
                None => changing.push(path),
            }
        }
        for path in changing.into_iter().chain(previous.into_keys()) {
            if let Some(version) = self.parsed.get(&path) {
                settled.push((path, version.stamp.clone()));
            }
        }
        settled.sort_by(|(one, _), (other, _)| one.cmp(other));
        settled
    }

    /// Whether a file that was not in `earlier` has been written to since it was surveyed.
    fn was_written_while_read(&self, earlier: &Parsed) -> bool {
        self.loaded.iter().flatten().any(|(path, stamp)| {
            let was_read = earlier
                .get(path)
                .is_none_or(|version| version.stamp != *stamp);
            let is_whole = |now: Stamp| now == *stamp || now.inode != stamp.inode;
            was_read
                && !path
                    .metadata()
                    .is_ok_and(|metadata| is_whole(Stamp::from(&metadata)))
        })
    }

    fn load(&mut self) -> Result<Change> {
        let mut parsed = HashMap::new();
        for (path, stamp) in self.loaded.as_ref().map_err(|error| anyhow!("{error}"))? {
            let earlier = self.parsed.get(path);
            if let Some(version) = earlier.filter(|version| version.stamp == *stamp) {
                parsed.insert(path.clone(), version.clone());
                continue;
            }
            let (_, bytes) = read_input(path, &self.limits)?;
            let is_blank = is_blank(&bytes);
            // `kubectl get ... > FILE` leaves it so while it runs, and for good if it fails.
            if is_blank && earlier.is_some_and(|version| !version.is_blank) {
                bail!(
                    "{path:?} has become empty; to declare nothing, delete it or leave a comment in it"
                )
            }
            let objects = parse(path, &bytes, &self.limits)?.into();
            parsed.insert(
                path.clone(),
                Version {
                    stamp: stamp.clone(),
                    is_blank,
                    objects,
                },
            );
        }
        let change = Change {
            removed: only_in(&self.parsed, &parsed),
            added: only_in(&parsed, &self.parsed),
        };
        self.parsed = parsed;
        let is_empty = self
            .parsed
            .values()
            .all(|version| version.objects.is_empty());
        if self.has_paths && self.piped == 0 && is_empty {
            tracing::warn!(
                "the manifests hold no Service or EndpointSlice, so nothing is declared"
            );
        }
        Ok(change)
    }
}

/// The objects of the files that `other` lacks, or has in another version.
fn only_in(these: &Parsed, other: &Parsed) -> Vec<Object> {
    let files = these.iter().filter(|(path, version)| {
        other
            .get(*path)
            .is_none_or(|other| other.stamp != version.stamp)
    });
    files
        .flat_map(|(_, version)| version.objects.iter().cloned())
        .collect()
}

/// Whether the error is a lack of descriptors, which says nothing of the file.
fn is_passing(error: &anyhow::Error) -> bool {
    matches!(
        error.downcast_ref().and_then(Errno::from_io_error),
        Some(Errno::MFILE | Errno::NFILE)
    )
}

/// Whether there is only white space and a byte order mark, in UTF-8 or UTF-16.
fn is_blank(bytes: &[u8]) -> bool {
    bytes
        .iter()
        .all(|byte| byte.is_ascii_whitespace() || b"\0\xef\xbb\xbf\xfe\xff".contains(byte))
}

/// A named file counts whatever its extension. In a folder, hidden entries do not, which leaves
/// out editors' swap files and the `..data` twin of a mounted volume.
fn survey(paths: &[PathBuf], limits: &Limits) -> Survey {
    let mut files = Vec::new();
    for path in paths {
        let walk = WalkDir::new(path).sort_by_file_name().into_iter();
        let visible = walk.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.path()));
        for (count, entry) in visible.enumerate() {
            let cannot_read = |path: &Path, error: &dyn std::fmt::Display| {
                printable(&format!("cannot read {}: {error}", path.display()))
            };
            if count.max(files.len()) > limits.manifest_files {
                return Err(cannot_read(path, &"more files than limits.manifestFiles"));
            }
            // A temporary file can go between the listing and the look at it.
            if entry
                .as_ref()
                .is_err_and(|error| error.depth() > 0 && error.path().is_some_and(has_gone))
            {
                continue;
            }
            let entry = entry.map_err(|error| match error.io_error() {
                Some(cause) => cannot_read(error.path().unwrap_or(path), cause),
                None => cannot_read(path, &error),
            })?;
            if entry.depth() == 0 || is_manifest(entry.path()) {
                let metadata = match entry.path().metadata() {
                    Err(_) if entry.depth() > 0 && has_gone(entry.path()) => continue,
                    found => found.map_err(|error| cannot_read(entry.path(), &error))?,
                };
                if metadata.is_file() {
                    files.push((entry.into_path(), Stamp::from(&metadata)));
                }
            }
        }
    }
    Ok(files)
}

fn has_gone(path: &Path) -> bool {
    path.symlink_metadata()
        .is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
}

fn is_hidden(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn is_manifest(path: &Path) -> bool {
    path.extension().is_some_and(|extension| {
        EXTENSIONS
            .iter()
            .any(|known| extension.eq_ignore_ascii_case(known))
    })
}

impl From<&Metadata> for Stamp {
    fn from(metadata: &Metadata) -> Self {
        let changed = (metadata.ctime(), metadata.ctime_nsec());
        Self {
            inode: metadata.ino(),
            size: metadata.size(),
            changed,
        }
    }
}

/// The files that `paths` stand for, each for [`read_input`].
pub fn list_files(paths: &[PathBuf], limits: &Limits) -> Result<Vec<PathBuf>> {
    let (piped, others): (Vec<_>, Vec<_>) = paths.iter().cloned().partition(|path| is_piped(path));
    let found = survey(&others, limits).map_err(anyhow::Error::msg)?;
    Ok(piped
        .into_iter()
        .chain(found.into_iter().map(|(path, _)| path))
        .collect())
}

fn is_piped(path: &Path) -> bool {
    path == Path::new("-")
        || path
            .metadata()
            .is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

/// A manifest file or `-`, and what to call it.
pub fn read_input<'a>(path: &'a Path, limits: &Limits) -> Result<(&'a Path, Vec<u8>)> {
    let most = limits.manifest_size;
    let limit = "limits.manifestSize";
    if path != Path::new("-") {
        return Ok((path, read_limited(path, File::open(path), most, limit)?));
    }
    let name = Path::new("standard input");
    Ok((name, read_limited(name, Ok(io::stdin()), most, limit)?))
}

fn parse(path: &Path, bytes: &[u8], limits: &Limits) -> Result<Vec<Object>> {
    let manifest =
        manifest::parse(bytes, limits).map_err(|problem| anyhow!(problem.in_file(path)))?;
    for warning in manifest.warnings.iter().take(MAX_WARNINGS) {
        tracing::warn!("{}", warning.in_file(path));
    }
    if let Some(more @ 1..) = manifest.warnings.len().checked_sub(MAX_WARNINGS) {
        tracing::warn!(file = ?path, "{more} more warnings");
    }
    Ok(manifest.objects)
}
