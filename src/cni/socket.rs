//! The plugin's one message to the agent: a pod's UID, with its network namespace as an open file.
//!
//! The socket is abstract, so it leaves no file on the node. Such a socket has no permissions
//! either, so each side checks that the other is of its own user.

use std::{
    io::{self, IoSlice, IoSliceMut, Read},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, OwnedFd},
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener, UnixStream},
    },
};

use rustix::{
    cmsg_space,
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags, recvmsg, sendmsg, sockopt::socket_peercred,
    },
    process::geteuid,
};

/// The socket's abstract name, which ends in the version of the message.
const NAME: &str = "portwise-cni/1";
/// A UID has 36 bytes.
const MAX_UID_SIZE: usize = 256;

/// A pod whose network has just been made.
pub struct NewSandbox {
    pub pod_uid: String,
    pub netns: OwnedFd,
}

pub fn listen() -> io::Result<UnixListener> {
    UnixListener::bind_addr(&SocketAddr::from_abstract_name(NAME)?)
}

impl NewSandbox {
    /// Sends this to the agent, and waits until the agent has done what it can.
    pub fn announce(&self) -> io::Result<()> {
        let mut agent = UnixStream::connect_addr(&SocketAddr::from_abstract_name(NAME)?)?;
        check_user(&agent)?;
        let files = [self.netns.as_fd()];
        let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&files));
        let uid = [IoSlice::new(self.pod_uid.as_bytes())];
        sendmsg(&agent, &uid, &mut control, SendFlags::NOSIGNAL)?;
        // The agent answers by closing.
        agent.read(&mut [0]).map(drop)
    }

    pub fn receive(plugin: impl AsFd) -> io::Result<Self> {
        check_user(&plugin)?;
        let mut uid = [0; MAX_UID_SIZE];
        let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let buffers = &mut [IoSliceMut::new(&mut uid)];
        let received = recvmsg(&plugin, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)?;
        let netns = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        });
        Ok(Self {
            pod_uid: String::from_utf8_lossy(&uid[..received.bytes]).into_owned(),
            netns: netns.ok_or_else(|| io::Error::other("it has sent no network namespace"))?,
        })
    }
}

fn check_user(socket: impl AsFd) -> io::Result<()> {
    if socket_peercred(socket)?.uid == geteuid() {
        return Ok(());
    }
    Err(io::Error::other("the other side runs as another user"))
}
