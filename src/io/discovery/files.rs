//! The catalog from manifests on disk.
//!
//! Changes are found by polling. Unlike inotify, that needs no special case for an editor that
//! renames, a mounted ConfigMap that swaps a symlink, a folder that is replaced, or a network file
//! system.

use std::{
    collections::HashMap,
    fs::File,
    io, mem,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, anyhow, bail};
use rustix::io::Errno;

use super::survey::{Stamp, StampedFile, Survey, survey};
use crate::{
    core::{
        catalog::{Change, Object, manifest},
        model::Limits,
    },
    io::file::read_limited,
};

/// One file's warnings past this many are only counted.
const MAX_WARNINGS: usize = 20;
/// For this many polls, an edit waits for all files to be still, so that edits of several are
/// loaded together. After that, only the files that keep changing are held back.
const MAX_WAITS: u32 = 4;

/// The manifests that a proxy was given, and what has been loaded of them.
pub struct Files {
    watched: Vec<PathBuf>,
    /// How many objects came from standard input or a pipe, which can be read only once.
    piped: usize,
    has_paths: bool,
    limits: Limits,
    /// Each file as of the last load that succeeded, so that an edit costs only its own file.
    parsed: ParsedFiles,
    /// The survey on which the last load was based, whether or not that succeeded.
    loaded: Survey,
    /// The survey of the last poll.
    previous: Survey,
    /// How many polls in a row have found something new, or something changing.
    waits: u32,
    /// A file that is held back because it is written to all the time.
    restless: Option<PathBuf>,
}

type ParsedFiles = HashMap<PathBuf, ParsedFile>;

/// A file as it was read.
#[derive(Clone)]
struct ParsedFile {
    stamp: Stamp,
    /// Whether the file had nothing but white space, not even a comment.
    is_blank: bool,
    objects: Arc<[Object]>,
}

impl Files {
    /// How often to call [`Self::reload`]. An edit is loaded after two polls, so within twice this.
    pub const POLL: Duration = Duration::from_millis(250);

    /// Loads `paths` for the first time. The change adds all their objects.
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

    /// Polls the files, and loads those that have changed and then stayed as they are for one poll.
    /// So a file that is being written is not taken half done. `None` if there is nothing new yet.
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
        let has_changed_again = if is_overdue {
            self.was_written_while_read(&earlier)
        } else {
            survey(&self.watched, &self.limits) != self.loaded
        };
        if has_changed_again || change.as_ref().is_err_and(is_out_of_descriptors) {
            // This load says nothing about the files, so it is undone, and a later poll tries
            // again.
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

    /// The files of `current`, but with those that are still changing as they were last loaded.
    fn settled(
        &mut self,
        current: Vec<StampedFile>,
        previous: Vec<StampedFile>,
    ) -> Vec<StampedFile> {
        let mut previous: HashMap<_, _> = previous
            .into_iter()
            .map(|file| (file.path, file.stamp))
            .collect();
        let mut settled = Vec::new();
        let mut changing = Vec::new();
        self.restless = None;
        for file in current {
            match previous.remove(&file.path) {
                Some(earlier) if file.stamp.is_written_since(earlier) => {
                    self.restless = Some(file.path.clone());
                    changing.push(file.path);
                }
                Some(_) => settled.push(file),
                None => changing.push(file.path),
            }
        }
        // The files that are left in `previous` have only just gone.
        changing.extend(previous.into_keys());
        for path in changing {
            if let Some(parsed) = self.parsed.get(&path) {
                settled.push(StampedFile {
                    path,
                    stamp: parsed.stamp,
                });
            }
        }
        settled.sort_by(|one, other| one.path.cmp(&other.path));
        settled
    }

    /// Whether a file that had to be read, since `earlier` lacks it, was written to after its
    /// survey.
    fn was_written_while_read(&self, earlier: &ParsedFiles) -> bool {
        let files = self.loaded.iter().flatten();
        let mut read = files.filter(|file| !has_version(earlier, &file.path, file.stamp));
        read.any(|file| match file.path.metadata() {
            Ok(metadata) => Stamp::from(&metadata).is_written_since(file.stamp),
            Err(_) => true,
        })
    }

    /// Reads the files of `self.loaded` that have changed, and returns what that changes.
    fn load(&mut self) -> Result<Change> {
        let mut parsed = HashMap::new();
        for file in self.loaded.clone()? {
            let version = self.read_if_changed(&file)?;
            parsed.insert(file.path, version);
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

    fn read_if_changed(&self, file: &StampedFile) -> Result<ParsedFile> {
        let path = &file.path;
        let earlier = self.parsed.get(path);
        if let Some(earlier) = earlier
            && earlier.stamp == file.stamp
        {
            return Ok(earlier.clone());
        }
        let (_, bytes) = read_input(path, &self.limits)?;
        let is_blank = is_blank(&bytes);
        // `kubectl get ... > FILE` leaves the file empty while it runs, and for good if it fails.
        if is_blank
            && let Some(earlier) = earlier
            && !earlier.is_blank
        {
            bail!(
                "{path:?} has become empty; to declare nothing, delete it or leave a comment in it"
            )
        }
        Ok(ParsedFile {
            stamp: file.stamp,
            is_blank,
            objects: parse(path, &bytes, &self.limits)?.into(),
        })
    }
}

/// The objects of the files that `other` lacks, or has in another version.
fn only_in(these: &ParsedFiles, other: &ParsedFiles) -> Vec<Object> {
    let mut objects = Vec::new();
    for (path, file) in these {
        if !has_version(other, path, file.stamp) {
            objects.extend_from_slice(&file.objects);
        }
    }
    objects
}

fn has_version(files: &ParsedFiles, path: &Path, stamp: Stamp) -> bool {
    matches!(files.get(path), Some(file) if file.stamp == stamp)
}

/// Whether the error is a lack of descriptors, which says nothing of the file.
fn is_out_of_descriptors(error: &anyhow::Error) -> bool {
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

/// The files that `paths` stand for, each for [`read_input`].
pub fn list_files(paths: &[PathBuf], limits: &Limits) -> Result<Vec<PathBuf>> {
    let (piped, others): (Vec<_>, Vec<_>) = paths.iter().cloned().partition(|path| is_piped(path));
    let mut files = piped;
    for file in survey(&others, limits)? {
        files.push(file.path);
    }
    Ok(files)
}

/// Whether `path` is standard input or a pipe, which can be read only once.
fn is_piped(path: &Path) -> bool {
    path == Path::new("-")
        || path
            .metadata()
            .is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

/// Reads a manifest file, or standard input for `-`. Returns what to call it, and its bytes.
pub fn read_input<'a>(path: &'a Path, limits: &Limits) -> Result<(&'a Path, Vec<u8>)> {
    let max_size = limits.manifest_size;
    let limit = "limits.manifestSize";
    if path != Path::new("-") {
        return Ok((path, read_limited(path, File::open(path), max_size, limit)?));
    }
    let name = Path::new("standard input");
    Ok((name, read_limited(name, Ok(io::stdin()), max_size, limit)?))
}

fn parse(path: &Path, bytes: &[u8], limits: &Limits) -> Result<Vec<Object>> {
    let manifest =
        manifest::parse(bytes, limits).map_err(|problem| anyhow!(problem.in_file(path)))?;
    for warning in manifest.warnings.iter().take(MAX_WARNINGS) {
        tracing::warn!("{}", warning.in_file(path));
    }
    if manifest.warnings.len() > MAX_WARNINGS {
        let more = manifest.warnings.len() - MAX_WARNINGS;
        tracing::warn!(file = ?path, "{more} more warnings");
    }
    Ok(manifest.objects)
}
