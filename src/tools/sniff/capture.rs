//! The TCP segments of a pcap or pcapng file.

use std::{
    io::Read,
    net::{IpAddr, SocketAddr},
};

use anyhow::{Result, anyhow, bail};
use etherparse::{EtherType, LaxNetSlice, LaxSlicedPacket, TransportSlice};
use pcap_parser::{Block, Linktype, PcapBlockOwned, PcapError, traits::PcapNGPacketBlock};

/// Above the largest packet that a kernel hands to a capture, BIG TCP's 512 KiB.
const MAX_BLOCK_SIZE: usize = 4 << 20;
const MAX_INTERFACES: usize = 65_536;

pub struct Segment<'a> {
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub sequence: u32,
    pub acknowledged: Option<u32>,
    pub syn: bool,
    pub fin: bool,
    pub rst: bool,
    pub payload: &'a [u8],
    /// Whether the snapshot length has cut the payload short.
    pub is_cut: bool,
}

pub fn is_capture(head: &[u8]) -> bool {
    let magic = head
        .first_chunk()
        .map(|it| [u32::from_be_bytes(*it), u32::from_le_bytes(*it)]);
    magic
        .into_iter()
        .flatten()
        .any(|it| matches!(it, 0xa1b2_c3d4 | 0xa1b2_3c4d | 0x0a0d_0d0a))
}

/// Calls `visit` with each segment and the bytes read so far. The first read of `input` must give
/// the whole header. A file that ends inside a packet, as a running capture does, is no error,
/// and is told by `false`.
pub fn read(
    input: impl Read + Send,
    mut visit: impl FnMut(Segment, usize) -> Result<()>,
) -> Result<bool> {
    let reader = pcap_parser::create_reader(MAX_BLOCK_SIZE, input);
    let mut reader = reader.map_err(|_| anyhow!("it has no whole pcap or pcapng header"))?;
    let mut links = Vec::new();
    let mut position = 0;
    loop {
        let (length, block) = match reader.next() {
            Ok(next) => next,
            Err(PcapError::Eof) => return Ok(true),
            Err(PcapError::UnexpectedEof) => return Ok(false),
            Err(PcapError::Incomplete(_)) => {
                reader
                    .refill()
                    .map_err(|_| anyhow!("it cannot be read past byte {position}"))?;
                continue;
            }
            Err(PcapError::BufferTooSmall) => {
                bail!("the block at byte {position} is damaged, or over 4 MiB")
            }
            Err(_) => bail!("the block at byte {position} is damaged"),
        };
        let mut packet = None;
        match &block {
            PcapBlockOwned::LegacyHeader(header) => links.push(header.network),
            PcapBlockOwned::Legacy(it) => packet = Some((0, it.data)),
            PcapBlockOwned::NG(Block::SectionHeader(_)) => links.clear(),
            PcapBlockOwned::NG(Block::InterfaceDescription(it)) if links.len() < MAX_INTERFACES => {
                links.push(it.linktype)
            }
            PcapBlockOwned::NG(Block::EnhancedPacket(it)) => {
                packet = Some((it.if_id as usize, it.packet_data()))
            }
            PcapBlockOwned::NG(Block::SimplePacket(it)) => packet = Some((0, it.packet_data())),
            PcapBlockOwned::NG(_) => {}
        }
        if let Some((interface, frame)) = packet {
            let Some(link) = links.get(interface) else {
                bail!("the packet at byte {position} names no known interface")
            };
            if let Some(segment) = unframe(*link, frame)?.as_ref().and_then(segment) {
                visit(segment, position)?;
            }
        }
        position += length;
        // Moving what is left to the front costs less once a read than once a packet.
        reader.consume_noshift(length);
    }
}

fn unframe(link: Linktype, frame: &[u8]) -> Result<Option<LaxSlicedPacket<'_>>> {
    let typed = |type_at: usize, header| {
        let kind = u16::from_be_bytes(*frame.get(type_at..)?.first_chunk()?);
        Some(LaxSlicedPacket::from_ether_type(
            EtherType(kind),
            frame.get(header..)?,
        ))
    };
    let bare = |header| LaxSlicedPacket::from_ip(frame.get(header..)?).ok();
    Ok(match link {
        Linktype::ETHERNET => typed(12, 14),
        Linktype::LINUX_SLL => typed(14, 16),
        Linktype::LINUX_SLL2 => typed(0, 20),
        Linktype::NULL | Linktype::LOOP => bare(4),
        Linktype::RAW | Linktype::IPV4 | Linktype::IPV6 => bare(0),
        other => {
            bail!(
                "its link type, {}, is not Ethernet, Linux cooked, loopback or raw IP",
                other.0
            )
        }
    })
}

fn segment<'a>(packet: &LaxSlicedPacket<'a>) -> Option<Segment<'a>> {
    let Some(TransportSlice::Tcp(tcp)) = &packet.transport else {
        return None;
    };
    let (from, to): (IpAddr, IpAddr) = match packet.net.as_ref()? {
        LaxNetSlice::Ipv4(ip) => (
            ip.header().source().into(),
            ip.header().destination().into(),
        ),
        LaxNetSlice::Ipv6(ip) => (
            ip.header().source().into(),
            ip.header().destination().into(),
        ),
        LaxNetSlice::Arp(_) => return None,
    };
    Some(Segment {
        from: (from, tcp.source_port()).into(),
        to: (to, tcp.destination_port()).into(),
        sequence: tcp.sequence_number(),
        acknowledged: tcp.ack().then(|| tcp.acknowledgment_number()),
        syn: tcp.syn(),
        fin: tcp.fin(),
        rst: tcp.rst(),
        payload: tcp.payload(),
        is_cut: packet.ip_payload()?.incomplete,
    })
}
