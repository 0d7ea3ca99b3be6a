//! Lists the manifest files under some paths, each with a stamp that shows when it has changed.

use std::{
    fs::Metadata,
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use walkdir::{DirEntry, WalkDir};

use crate::core::model::{Limits, printable};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// The manifest files at one moment, or why they cannot be listed.
pub type Survey = Result<Vec<StampedFile>, SurveyError>;

#[derive(Clone, PartialEq, Eq)]
pub struct StampedFile {
    pub path: PathBuf,
    pub stamp: Stamp,
}

/// The metadata in which any edit of a file shows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    inode: u64,
    size: u64,
    ctime_seconds: i64,
    ctime_nanoseconds: i64,
}

/// Why the files cannot be listed. Paths and causes are kept as printable text, so that two surveys
/// can be compared.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SurveyError {
    #[error("cannot read {path}: more files than limits.manifestFiles")]
    TooManyFiles { path: String },
    #[error("cannot read {path}: {cause}")]
    Unreadable { path: String, cause: String },
}

/// Lists the files that `paths` stand for.
///
/// A named file counts whatever its extension. In a folder, hidden entries do not count, which
/// leaves out editors' swap files and the `..data` twin of a mounted volume.
pub fn survey(paths: &[PathBuf], limits: &Limits) -> Survey {
    let mut files = Vec::new();
    for path in paths {
        let walk = WalkDir::new(path).sort_by_file_name().into_iter();
        let visible = walk.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.path()));
        for (count, entry) in visible.enumerate() {
            if count.max(files.len()) > limits.manifest_files {
                let path = printable(&path.to_string_lossy());
                return Err(SurveyError::TooManyFiles { path });
            }
            match entry {
                Ok(entry) => files.extend(stamp_manifest(entry)?),
                Err(error) => {
                    let failed = error.path().unwrap_or(path);
                    if error.depth() > 0 && has_gone(failed) {
                        continue;
                    }
                    return Err(match error.io_error() {
                        Some(cause) => unreadable(failed, cause),
                        None => unreadable(path, &error),
                    });
                }
            }
        }
    }
    Ok(files)
}

impl Stamp {
    /// Whether the file has been written to in place since it had the `earlier` stamp. A file that
    /// has been replaced by a rename has not, and is whole.
    pub fn is_written_since(self, earlier: Self) -> bool {
        self != earlier && self.inode == earlier.inode
    }
}

impl From<&Metadata> for Stamp {
    fn from(metadata: &Metadata) -> Self {
        Self {
            inode: metadata.ino(),
            size: metadata.size(),
            ctime_seconds: metadata.ctime(),
            ctime_nanoseconds: metadata.ctime_nsec(),
        }
    }
}

/// Stamps `entry`, if it is a manifest file.
fn stamp_manifest(entry: DirEntry) -> Result<Option<StampedFile>, SurveyError> {
    let is_in_folder = entry.depth() > 0;
    let path = entry.into_path();
    if is_in_folder && !has_manifest_extension(&path) {
        return Ok(None);
    }
    match path.metadata() {
        Ok(metadata) if metadata.is_file() => {
            let stamp = Stamp::from(&metadata);
            Ok(Some(StampedFile { path, stamp }))
        }
        Ok(_) => Ok(None),
        Err(_) if is_in_folder && has_gone(&path) => Ok(None),
        Err(error) => Err(unreadable(&path, &error)),
    }
}

fn unreadable(path: &Path, cause: &dyn std::error::Error) -> SurveyError {
    SurveyError::Unreadable {
        path: printable(&path.to_string_lossy()),
        cause: printable(&cause.to_string()),
    }
}

/// Whether a file has gone since its folder was listed, as a temporary file does.
fn has_gone(path: &Path) -> bool {
    matches!(path.symlink_metadata(), Err(error) if error.kind() == io::ErrorKind::NotFound)
}

fn is_hidden(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    name.as_encoded_bytes().starts_with(b".")
}

fn has_manifest_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    EXTENSIONS
        .iter()
        .any(|known| extension.eq_ignore_ascii_case(known))
}
