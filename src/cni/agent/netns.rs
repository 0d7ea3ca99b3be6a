//! Finds a pod's network namespace from the node, and works in it.

use std::{
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::Path,
    thread,
};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// A real container ID has 64 digits. A short one could be part of any cgroup's name.
const MIN_ID_LENGTH: usize = 32;

/// The node's own network namespace, which the agent shares, and which must never get a redirect.
#[derive(Clone, Copy)]
pub struct NodeNetwork {
    inode: u64,
}

impl NodeNetwork {
    pub fn current() -> Result<Self> {
        let metadata = fs::metadata("/proc/self/ns/net").context("cannot read /proc")?;
        Ok(Self {
            inode: metadata.ino(),
        })
    }

    /// The network namespace of a running container. Every runtime puts the container's ID into the
    /// name of its cgroup.
    pub fn find_container(self, id: &str) -> Result<Option<OwnedFd>> {
        ensure!(id.len() >= MIN_ID_LENGTH, "{id:?} is no container's ID");
        let is_member = |process: &Path| {
            fs::read_to_string(process.join("cgroup")).is_ok_and(|cgroups| cgroups.contains(id))
        };
        let processes = fs::read_dir("/proc")?.flatten().map(|entry| entry.path());
        for process in processes.filter(|process| is_member(process)) {
            let netns = match File::open(process.join("ns/net")) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                opened => opened.context("cannot open its network namespace")?,
            };
            // The process ID may have been reused since, and a runtime's monitor stays on the node.
            if is_member(&process) && !self.is_same_as(&netns)? {
                return Ok(Some(netns.into()));
            }
        }
        Ok(None)
    }

    /// Does `work` on a thread that has entered `netns`. Programs that `work` starts run there too.
    pub fn enter<T: Send>(
        self,
        netns: OwnedFd,
        work: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        let netns = File::from(netns);
        ensure!(!self.is_same_as(&netns)?, "it is on the node's own network");
        thread::scope(|scope| {
            let worker = thread::Builder::new().spawn_scoped(scope, || {
                move_into_link_name_space(netns.as_fd(), Some(LinkNameSpaceType::Network))
                    .context("cannot enter its network namespace, which needs CAP_SYS_ADMIN")?;
                work()
            })?;
            worker
                .join()
                .map_err(|_| anyhow!("a thread has panicked"))?
        })
    }

    fn is_same_as(self, netns: &File) -> io::Result<bool> {
        Ok(netns.metadata()?.ino() == self.inode)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_network_of_the_node_is_never_entered() {
        let own = File::open("/proc/self/ns/net").unwrap();
        let entered = NodeNetwork::current().unwrap().enter(own.into(), || Ok(()));
        assert_eq!(
            entered.unwrap_err().to_string(),
            "it is on the node's own network"
        );
    }
}
