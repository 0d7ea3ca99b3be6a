//! The two things that the agent puts on a node: the plugin, and its entry in the configuration.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    os::unix::fs::{MetadataExt, fchown},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use tracing::info;

use super::conflist::Conflist;
use crate::{cni::plugin::PLUGIN, io::file::read_limited};

/// A real configuration has a few kilobytes.
const MAX_CONFLIST_SIZE: usize = 1 << 20;
/// The name of a file that is still being written. The runtime takes no such file for a configuration.
const DRAFT: &str = ".portwise-draft";

pub struct NodeFiles {
    /// The plugin, in the agent's image.
    pub plugin: PathBuf,
    /// Where the runtime finds plugins.
    pub bin_dir: PathBuf,
    /// Where the runtime finds the networks' configuration.
    pub conf_dir: PathBuf,
}

impl NodeFiles {
    /// Puts this release's plugin on the node, in one step, so that a call never meets half of it.
    pub fn copy_plugin(&self) -> Result<()> {
        let draft = self.bin_dir.join(DRAFT);
        let copy = || {
            fs::copy(&self.plugin, &draft)?;
            File::open(&draft)?.sync_all()?;
            fs::rename(&draft, self.bin_dir.join(PLUGIN))
        };
        let copied = copy();
        let _ = fs::remove_file(&draft);
        copied.with_context(|| format!("cannot copy {:?} into {:?}", self.plugin, self.bin_dir))
    }

    /// Deletes the plugin, unless a file names it in a way that [`Self::unchain`] cannot undo, as
    /// Multus's copy of a list does.
    pub fn remove_plugin(&self) -> Result<()> {
        for path in self.files()? {
            if let Ok(text) = read(&path) {
                ensure!(!text.contains(PLUGIN), "{path:?} still names it");
            }
        }
        match fs::remove_file(self.bin_dir.join(PLUGIN)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot remove {PLUGIN}")),
        }
    }

    /// Chains the plugin in the configuration that the runtime uses, which is the first by name.
    pub fn chain(&self) -> Result<()> {
        if !self.bin_dir.join(PLUGIN).exists() {
            self.copy_plugin()?;
        }
        let files = self.files()?;
        let path = files
            .iter()
            .find(|path| is_network_config(path))
            .context("the node has no CNI configuration yet")?;
        self.chain_in(path)
            .with_context(|| format!("cannot chain it in {path:?}"))
    }

    /// Takes the plugin out of every file. The network's plugin may have renamed or copied one.
    pub fn unchain(&self) -> Result<()> {
        for path in self.files()? {
            let Ok(text) = read(&path) else { continue };
            let Ok(list) = Conflist::parse(&text) else {
                continue;
            };
            let unchained = list.unchained();
            if unchained != text {
                replace(&path, &text, &unchained)
                    .with_context(|| format!("cannot write {path:?}"))?;
                info!("unchained the plugin in {path:?}");
            }
        }
        Ok(())
    }

    fn chain_in(&self, path: &Path) -> Result<()> {
        let text = read(path)?;
        let list = Conflist::parse(&text)?;
        let chained = list.chained();
        if chained == text {
            return Ok(());
        }
        // A plugin that the runtime cannot find would stop every pod of the node.
        let is_in_bin_dir = |program| self.bin_dir.join(program).symlink_metadata().is_ok();
        ensure!(
            list.other_programs().all(is_in_bin_dir),
            "not all of its plugins are in the folder that the chart's cni.binDir names"
        );
        replace(path, &text, &chained)?;
        info!("chained the plugin in {path:?}");
        Ok(())
    }

    /// The files of the configuration's folder, by name.
    fn files(&self) -> Result<Vec<PathBuf>> {
        let entries = fs::read_dir(&self.conf_dir);
        let entries = entries.with_context(|| format!("cannot read {:?}", self.conf_dir))?;
        let paths = entries.flatten().map(|entry| entry.path());
        let mut files: Vec<_> = paths.filter(|path| !path.is_dir()).collect();
        files.sort();
        Ok(files)
    }
}

fn is_network_config(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    extension == "conflist" || extension == "conf" || extension == "json"
}

fn read(path: &Path) -> Result<String> {
    let bytes = read_limited(
        path,
        File::open(path),
        MAX_CONFLIST_SIZE,
        "a configuration may be",
    )?;
    Ok(String::from_utf8(bytes)?)
}

/// Replaces a file in one step, and keeps its owner and mode. If the file no longer says `old`,
/// its writer's newer text stays.
fn replace(path: &Path, old: &str, new: &str) -> io::Result<()> {
    let path = path.canonicalize()?;
    let draft = path.with_file_name(DRAFT);
    let exchange = || renameat_with(CWD, &draft, CWD, &path, RenameFlags::EXCHANGE);
    let swap = || {
        let metadata = path.metadata()?;
        let mut file = File::create(&draft)?;
        file.set_permissions(metadata.permissions())?;
        fchown(&file, Some(metadata.uid()), Some(metadata.gid()))?;
        file.write_all(new.as_bytes())?;
        file.sync_all()?;
        exchange()?;
        if fs::read(&draft)? != old.as_bytes() {
            exchange()?;
            return Err(io::Error::other("another program is writing it"));
        }
        Ok(())
    };
    let swapped = swap();
    let _ = fs::remove_file(&draft);
    swapped
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use tempfile::TempDir;

    use super::*;

    const LIST: &str = r#"{"cniVersion": "1.0.0", "plugins": [{"type": "bridge"}]}"#;

    fn node() -> (TempDir, NodeFiles) {
        let root = TempDir::new().unwrap();
        let files = NodeFiles {
            plugin: root.path().join("plugin"),
            bin_dir: root.path().join("bin"),
            conf_dir: root.path().join("conf"),
        };
        fs::create_dir(&files.bin_dir).unwrap();
        fs::create_dir(&files.conf_dir).unwrap();
        fs::write(&files.plugin, "ours").unwrap();
        fs::write(files.bin_dir.join("bridge"), "theirs").unwrap();
        (root, files)
    }

    fn is_chained(path: &Path) -> bool {
        read(path).unwrap().contains(PLUGIN)
    }

    #[test]
    fn the_first_list_is_chained_and_every_copy_is_unchained() {
        let (root, files) = node();
        let [first, second, backup] =
            ["10-a.conflist", "20-b.conflist", "10-a.bak"].map(|name| files.conf_dir.join(name));
        fs::write(root.path().join("real"), LIST).unwrap();
        symlink("../real", &first).unwrap();
        fs::set_permissions(&first, fs::Permissions::from_mode(0o600)).unwrap();
        fs::write(&second, LIST).unwrap();
        files.chain().unwrap();
        assert!(is_chained(&first) && first.is_symlink() && !is_chained(&second));
        assert_eq!(first.metadata().unwrap().mode() & 0o777, 0o600);

        fs::copy(&first, &backup).unwrap();
        files.unchain().unwrap();
        files.remove_plugin().unwrap();
        let texts: Vec<_> = files
            .files()
            .unwrap()
            .iter()
            .map(|path| read(path).unwrap())
            .collect();
        assert_eq!(texts, [LIST; 3]);
        assert_eq!(fs::read_dir(&files.bin_dir).unwrap().count(), 1);
    }

    #[test]
    fn nothing_is_chained_if_the_runtime_looks_for_plugins_elsewhere() {
        let (_root, files) = node();
        let path = files.conf_dir.join("10-a.conflist");
        fs::write(&path, LIST.replace("}]", r#"}, {"type": "elsewhere"}]"#)).unwrap();
        assert!(format!("{:#}", files.chain().unwrap_err()).contains("cni.binDir"));
        assert!(!is_chained(&path));
    }

    #[test]
    fn the_plugin_stays_while_any_file_names_it() {
        let (_root, files) = node();
        files.copy_plugin().unwrap();
        let delegate = Conflist::parse(LIST).unwrap().chained();
        let multus = format!(r#"{{"type": "multus", "delegates": [{delegate}]}}"#);
        fs::write(files.conf_dir.join("00-multus.conf"), multus).unwrap();
        files.unchain().unwrap();
        assert!(
            files
                .remove_plugin()
                .unwrap_err()
                .to_string()
                .contains("00-multus.conf")
        );
        assert!(files.bin_dir.join(PLUGIN).exists());
    }

    #[test]
    fn a_file_that_has_changed_since_it_was_read_is_left_alone() {
        let (_root, files) = node();
        let path = files.conf_dir.join("10-a.conflist");
        fs::write(&path, "newer").unwrap();
        assert!(replace(&path, "older", "ours").is_err());
        assert_eq!(read(&path).unwrap(), "newer");
        assert_eq!(files.files().unwrap(), [path]);
    }
}
