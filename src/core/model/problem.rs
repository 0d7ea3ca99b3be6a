//! Something wrong at one line of a file.

use std::path::Path;

use super::printable;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// The line, counted from 1, or 0 if the parser does not know it.
    pub line: u64,
    pub message: String,
}

impl Problem {
    /// Formats the problem as `FILE:LINE: MESSAGE`, safe to print.
    pub fn in_file(&self, path: &Path) -> String {
        let line = if self.line == 0 {
            String::new()
        } else {
            format!(":{}", self.line)
        };
        printable(&format!("{}{line}: {}", path.display(), self.message))
    }
}
