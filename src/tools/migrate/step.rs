//! One step of a migration.

use serde::Serialize;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    pub object: String,
    pub message: String,
    /// `None` for a step that is only a note.
    pub command: Option<String>,
    /// How the command changes the old mesh's behaviour, if it does.
    pub alters_old_mesh: Option<String>,
}

impl Step {
    pub fn note(object: &str, message: String) -> Self {
        Self {
            object: object.to_owned(),
            message,
            command: None,
            alters_old_mesh: None,
        }
    }

    pub fn command(object: &str, message: String, command: String) -> Self {
        Self {
            command: Some(command),
            ..Self::note(object, message)
        }
    }
}
