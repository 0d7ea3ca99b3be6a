//! Reads the file that the kubelet makes of the pod's [`Guards`].

use std::{fs::File, io::ErrorKind, path::Path};

use tracing::warn;

use crate::{
    core::{access::Guards, model::sidecar},
    io::file::read_limited,
};

const MAX_FILE_SIZE: usize = 4096;

/// Reads the file in the folder `credentials`. A hand-written sidecar has no such file. A file that
/// cannot be read counts as having every guard.
pub fn read(credentials: &Path) -> Guards {
    let path = credentials.join(sidecar::GUARDS_FILE);
    let file = File::open(&path);
    if let Err(error) = &file
        && error.kind() == ErrorKind::NotFound
    {
        return Guards::default();
    }
    match read_limited(&path, file, MAX_FILE_SIZE, "it may be") {
        Ok(bytes) => Guards::parse(&String::from_utf8_lossy(&bytes)),
        Err(error) => {
            warn!("{error:#}; nobody is admitted until the controller answers");
            Guards::ALL
        }
    }
}
