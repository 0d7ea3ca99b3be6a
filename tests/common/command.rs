//! Runs the binary once, to its end.

use std::{
    fs,
    io::Write,
    process::{Command, Stdio},
};

use serde_json::Value;

use crate::harness::BINARY;

pub struct Done {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// `input` is on standard input, and in the file `input.yaml`.
pub fn run(arguments: &str, input: impl AsRef<[u8]>) -> Done {
    let (folder, input) = (tempfile::tempdir().unwrap(), input.as_ref().to_vec());
    fs::write(folder.path().join("input.yaml"), &input).unwrap();
    let mut command = Command::new(BINARY);
    command
        .args(arguments.split_whitespace())
        .current_dir(&folder);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stdin = child.stdin.take().unwrap();
    // It may exit without reading.
    std::thread::spawn(move || stdin.write_all(&input));
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    Done {
        status: output.status.code().unwrap(),
        stdout,
        stderr,
    }
}

impl Done {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|_| panic!("{}{}", self.stdout, self.stderr))
    }

    pub fn list(&self) -> Vec<Value> {
        serde_json::from_value(self.json()).unwrap()
    }
}

/// Checks that nothing in `text` could act on a terminal.
pub fn assert_plain(text: &str) {
    assert!(
        text.chars().all(|c| c == '\n' || (' '..='~').contains(&c)),
        "{text:?}"
    );
}
