//! What a sidecar needs to serve after a restart while the controller is away.
//!
//! It is one JSON file, in a folder that is in memory and that no other container mounts.

use std::{
    fs::{self, File, OpenOptions},
    io::{BufWriter, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::certificate::Certified;
use crate::{
    core::{
        api::{Answer, Caller, Network, PodAccess},
        catalog::Object,
        model::MeshMode,
    },
    io::file::read_limited,
};

const VERSION: u32 = 1;
/// The answers that were used longest ago are left out past this size, which the policies share.
const MAX_ANSWERS_SIZE: usize = 8 << 20;
const MAX_FILE_SIZE: usize = 10 << 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    /// When all of this was last known to be current.
    pub current_at: SystemTime,
    pub caller: Option<Caller>,
    pub certificate: Option<Certified>,
    pub controller_roots: Option<String>,
    pub network: Network,
    pub access: Option<PodAccess>,
    pub mode: Option<MeshMode>,
    #[serde(skip_serializing)]
    pub answers: Vec<Answer<Vec<Object>>>,
}

#[derive(Serialize)]
struct Written<'a> {
    version: u32,
    #[serde(flatten)]
    state: &'a State,
    answers: Vec<&'a Answer<Vec<Object>>>,
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

pub struct StateFile {
    path: PathBuf,
}

impl StateFile {
    /// `None` if there is no such folder, as in a pod that an earlier release has injected.
    pub fn in_folder(folder: &Path) -> Option<Self> {
        folder.is_dir().then(|| Self {
            path: folder.join("state.json"),
        })
    }

    /// `None` at a pod's first start.
    pub fn read(&self) -> Result<Option<State>> {
        if !self.path.exists() {
            return Ok(None);
        }
        let bytes = read_limited(
            &self.path,
            File::open(&self.path),
            MAX_FILE_SIZE,
            "it may be",
        )?;
        let Versioned { version } = serde_json::from_slice(&bytes)?;
        ensure!(
            version == VERSION,
            "it has version {version}, and this release reads only {VERSION}"
        );
        Ok(Some(serde_json::from_slice(&bytes)?))
    }

    /// Replaces the file in one step.
    pub fn write(&self, state: &State) -> Result<()> {
        let mut answers = Vec::new();
        let mut room = MAX_ANSWERS_SIZE.saturating_sub(json_size(&state.access)?);
        for answer in &state.answers {
            let Some(left) = room.checked_sub(json_size(answer)?) else {
                continue;
            };
            room = left;
            answers.push(answer);
        }
        let draft = self.path.with_extension("draft");
        let mut options = OpenOptions::new();
        let file = options
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&draft)?;
        // The whole text in memory would be a tenth of a sidecar's.
        let mut file = BufWriter::new(file);
        serde_json::to_writer(
            &mut file,
            &Written {
                version: VERSION,
                state,
                answers,
            },
        )?;
        file.flush()?;
        Ok(fs::rename(draft, &self.path)?)
    }
}

fn json_size(value: &impl Serialize) -> Result<usize> {
    Ok(serde_json::to_vec(value)?.len())
}
