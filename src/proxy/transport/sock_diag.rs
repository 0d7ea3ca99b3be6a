//! Asks the kernel how one TCP socket is doing. See sock_diag(7).
//!
//! `TCP_INFO` would say the same, but only to the socket's owner, and no crate offers it safely.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    os::fd::OwnedFd,
    time::Duration,
};

use rustix::{
    io::Errno,
    net::{
        AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send,
        socket_with,
    },
};

// From linux/netlink.h, linux/sock_diag.h and linux/inet_diag.h.
const NLMSG_ERROR: u16 = 2;
const NLMSG_DONE: u16 = 3;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const LOOKUP_REQUEST: u16 = 0x001;
const DUMP_REQUEST: u16 = 0x301;
const INET_DIAG_INFO: u8 = 2;
const INET_DIAG_NOCOOKIE: [u8; 8] = [0xff; 8];
const IPPROTO_TCP: u8 = 6;
const TCP_LISTEN: u8 = 10;
const HEADER_SIZE: usize = 16;
const REQUEST_SIZE: usize = HEADER_SIZE + 56;
/// The offsets of `inet_diag_msg`'s fields, and its size.
const STATE: usize = 1;
const COOKIE: usize = 44;
const WRITE_QUEUE: usize = 60;
const INODE: usize = 68;
const MESSAGE_SIZE: usize = 72;
/// The offsets of `tcp_info`'s fields.
const RETRANSMITS: usize = 2;
const PROBES: usize = 3;
const LAST_ACK_RECV: usize = 56;
/// An answer takes about 400 bytes.
const MAX_ANSWER_SIZE: usize = 4096;

/// The addresses by which the kernel finds a connection's socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SocketId {
    pub local: SocketAddr,
    pub peer: SocketAddr,
}

/// The state of a socket that waits for an acknowledgement.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub cookie: u64,
    /// Retransmissions and probes in a row.
    pub tries: u8,
    pub since_last_ack: Duration,
}

pub struct SockDiag {
    netlink: OwnedFd,
    answer: Vec<u8>,
}

impl SockDiag {
    /// Fails where the kernel has no diagnostics for TCP.
    pub fn open() -> io::Result<Self> {
        let protocol = Some(netlink::SOCK_DIAG);
        let netlink = socket_with(
            AddressFamily::NETLINK,
            SocketType::DGRAM,
            SocketFlags::CLOEXEC,
            protocol,
        )?;
        let mut diag = Self {
            netlink,
            answer: vec![0; MAX_ANSWER_SIZE],
        };
        // A lookup has the same error for that as for a closed socket. This lists no sockets at all.
        diag.ask(DUMP_REQUEST, AddressFamily::INET, &[])?;
        Ok(diag)
    }

    /// Returns `None` if the socket is closed, or its peer has acknowledged all that it was sent.
    pub fn unacknowledged(&mut self, socket: SocketId) -> io::Result<Option<Sample>> {
        let SocketId { local, peer } = socket;
        let (family, interface) = match peer {
            SocketAddr::V4(_) => (AddressFamily::INET, 0),
            SocketAddr::V6(peer) => (AddressFamily::INET6, peer.scope_id()),
        };
        let id = [
            &local.port().to_be_bytes()[..],
            &peer.port().to_be_bytes(),
            &padded(local.ip()),
            &padded(peer.ip()),
            &interface.to_ne_bytes(),
            &INET_DIAG_NOCOOKIE,
        ];
        match self.ask(LOOKUP_REQUEST, family, &id.concat()) {
            Err(Errno::NOENT) => Ok(None),
            answer => Ok(sample(answer?)),
        }
    }

    /// Sends a request, and returns the body of the one message that answers it.
    fn ask(&mut self, flags: u16, family: AddressFamily, id: &[u8]) -> Result<&[u8], Errno> {
        let sequence_and_port = [0; 8];
        let states_to_list = [0; 4];
        let mut request = [
            &(REQUEST_SIZE as u32).to_ne_bytes()[..],
            &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
            &flags.to_ne_bytes(),
            &sequence_and_port,
            &[
                family.as_raw() as u8,
                IPPROTO_TCP,
                1 << (INET_DIAG_INFO - 1),
                0,
            ],
            &states_to_list,
            id,
        ]
        .concat();
        request.resize(REQUEST_SIZE, 0);
        send(&self.netlink, &request, SendFlags::empty())?;

        let (length, _) = recv(&self.netlink, &mut self.answer[..], RecvFlags::empty())?;
        let (header, body) = self.answer[..length]
            .split_at_checked(HEADER_SIZE)
            .ok_or(Errno::BADMSG)?;
        let kind = field(header, 4).map(u16::from_ne_bytes);
        match (kind, field(body, 0).map(i32::from_ne_bytes)) {
            (Some(NLMSG_ERROR | NLMSG_DONE), Some(code @ -4095..0)) => {
                Err(Errno::from_raw_os_error(-code))
            }
            _ => Ok(body),
        }
    }
}

fn padded(ip: IpAddr) -> [u8; 16] {
    match ip {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(ip) => ip.octets(),
    }
}

fn sample(message: &[u8]) -> Option<Sample> {
    // For a connection that is gone, the kernel answers with its listener.
    let is_closed = *message.get(STATE)? == TCP_LISTEN || number(message, INODE)? == 0;
    if is_closed || number(message, WRITE_QUEUE)? == 0 {
        return None;
    }
    let mut attributes = message.get(MESSAGE_SIZE..)?;
    let info = loop {
        let length = usize::from(u16::from_ne_bytes(field(attributes, 0)?));
        let value = attributes.get(4..length)?;
        if u16::from_ne_bytes(field(attributes, 2)?) == u16::from(INET_DIAG_INFO) {
            break value;
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    };
    let low = number(message, COOKIE)?;
    let high = number(message, COOKIE + 4)?;
    Some(Sample {
        cookie: u64::from(high) << 32 | u64::from(low),
        tries: *info.get(RETRANSMITS)?.max(info.get(PROBES)?),
        since_last_ack: Duration::from_millis(number(info, LAST_ACK_RECV)?.into()),
    })
}

fn number(bytes: &[u8], offset: usize) -> Option<u32> {
    field(bytes, offset).map(u32::from_ne_bytes)
}

fn field<const SIZE: usize>(bytes: &[u8], offset: usize) -> Option<[u8; SIZE]> {
    bytes.get(offset..)?.first_chunk().copied()
}

#[cfg(test)]
mod tests {
    use std::{
        io::Write,
        net::{TcpListener, TcpStream},
    };

    use socket2::SockRef;

    use super::*;

    #[test]
    fn a_socket_is_found_only_while_it_is_open_and_has_bytes_unacknowledged() {
        let mut diag = SockDiag::open().unwrap();
        for (listen, connect) in [
            ("127.0.0.1", "127.0.0.1"),
            ("::1", "::1"),
            ("::", "127.0.0.1"),
        ] {
            let listener = TcpListener::bind((listen, 0)).unwrap();
            let port = listener.local_addr().unwrap().port();
            let _reader = TcpStream::connect((connect, port)).unwrap();
            let (mut writer, peer) = listener.accept().unwrap();
            let id = SocketId {
                local: writer.local_addr().unwrap(),
                peer,
            };
            assert!(diag.unacknowledged(id).unwrap().is_none(), "{id:?}");

            writer.set_nonblocking(true).unwrap();
            while writer.write(&[0; 1 << 16]).is_ok() {}
            let sample = diag.unacknowledged(id).unwrap().unwrap();
            assert_eq!(sample.cookie, SockRef::from(&writer).cookie().unwrap());

            drop(writer);
            assert!(diag.unacknowledged(id).unwrap().is_none(), "{id:?}");
        }
    }
}
