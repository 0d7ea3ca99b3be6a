//! `portwise sniff`: what the proxy would make of a capture, or of some bytes.

mod capture;
mod flow;
mod flows;
pub mod hex;
mod meshes;
mod print;
mod replay;
mod report;

use std::{
    fs::File,
    io::{self, IsTerminal, Read, Write},
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use flows::Flows;
pub use meshes::OtherMesh;
use replay::Replay;
pub use replay::Setting;
pub use report::Report;

use super::output::tell;
use crate::core::{
    decide::{Destination, review},
    model::{Side, Target, named_enum, printable},
};

/// Enough for any capture's header, and as much as a hex text may have.
const HEAD_SIZE: usize = 4 << 20;

named_enum! {
    InputFormat {
        Auto = "auto",
        Pcap = "pcap",
        Raw = "raw",
        Hex = "hex",
    }
}

/// What bytes do not say of themselves.
pub struct SniffedStream {
    pub from: Side,
    pub to: Option<Target>,
}

pub fn file(
    path: &Path,
    input: InputFormat,
    stream: &SniffedStream,
    setting: &Setting,
    report: &Report,
) -> Result<()> {
    let is_stdin = path == Path::new("-");
    let name = if is_stdin {
        "standard input".to_owned()
    } else {
        printable(&path.to_string_lossy())
    };
    let run = || {
        let mut source: Box<dyn Read + Send> = if is_stdin {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(path)?)
        };
        let mut head = Vec::new();
        source
            .by_ref()
            .take(HEAD_SIZE as u64)
            .read_to_end(&mut head)?;
        ensure!(!head.is_empty(), "it is empty");
        let text = str::from_utf8(&head).ok();
        match input {
            InputFormat::Auto | InputFormat::Pcap
                if input == InputFormat::Pcap || capture::is_capture(&head) =>
            {
                ensure!(
                    stream.to.is_none(),
                    "a capture has its own addresses, so --to does not apply"
                );
                let size = path
                    .metadata()
                    .ok()
                    .filter(|it| it.is_file() && !is_stdin)
                    .map(|it| it.len());
                replay_capture(head.chain(source), size, setting, report)
            }
            InputFormat::Auto if head.starts_with(b"\x1f\x8b\x08") => {
                bail!("it is compressed; pipe it through zcat, or give --format raw")
            }
            InputFormat::Auto | InputFormat::Hex if text.is_some_and(hex::is_dump) => {
                bail!("it is a hex dump with offsets; give the digits alone, as xxd -p prints them")
            }
            InputFormat::Auto | InputFormat::Hex
                if input == InputFormat::Hex || text.is_some_and(hex::is_likely) =>
            {
                ensure!(
                    head.len() < HEAD_SIZE,
                    "it has over 4 MiB of hex; pipe it through xxd -r -p"
                );
                let read = hex::parse(text.context("it is not text")?);
                let read =
                    read.map_err(|cause| anyhow!("{cause}; if it is no hex, give --format raw"))?;
                bytes(&*read, stream, setting, report)
            }
            _ => bytes(head.chain(source), stream, setting, report),
        }
    };
    run().with_context(|| format!("cannot sniff {name}"))
}

/// One side of one connection, with no close.
pub fn bytes(
    mut input: impl Read,
    stream: &SniffedStream,
    setting: &Setting,
    report: &Report,
) -> Result<()> {
    ensure!(
        report.kubectl.is_none() || stream.to.is_some(),
        "these bytes name no port; give --to, or a capture, for --suggest"
    );
    let mut sink = report.sink(setting);
    let (decision, destination, port) = match &stream.to {
        Some(Target::Service(target)) => {
            let port = setting
                .catalog
                .service_port(target)
                .map_err(|error| anyhow!("--to: {error}"))?;
            sink.service_port = Some(port);
            (
                review(&setting.overrides, &setting.catalog, port).decision,
                None,
                port.number,
            )
        }
        &Some(Target::Address(address)) => (
            setting.decide(Destination::Address(address)),
            Some(address),
            address.port(),
        ),
        None => {
            // One override can only be meant for these bytes.
            let port = setting
                .overrides
                .keys()
                .next()
                .filter(|_| setting.overrides.len() == 1)
                .map_or(0, |it| *it);
            (
                setting.decide(Destination::Address(SocketAddr::from((
                    Ipv4Addr::UNSPECIFIED,
                    port,
                )))),
                None,
                port,
            )
        }
    };
    let mut replay = Replay::new(setting, decision, port);
    let mut buffer = vec![0; 64 * 1024];
    replay.outcome.destination = destination;
    while let count @ 1.. = input.read(&mut buffer)? {
        replay.outcome.bytes_from[stream.from] += count as u64;
        replay.feed(setting, stream.from, &buffer[..count]);
    }
    if replay.is_in_first_head() {
        replay.doubt("the bytes end inside a request head. If no more came, the proxy would refuse the connection");
    }
    sink.add(replay.finish(setting))?;
    sink.finish()?;
    Ok(())
}

/// What was read before a fault in the file is printed all the same.
fn replay_capture(
    input: impl Read + Send,
    size: Option<u64>,
    setting: &Setting,
    report: &Report,
) -> Result<()> {
    let mut flows = Flows::default();
    let mut sink = report.sink(setting);
    let mut progress = Progress::new(size);
    let read = capture::read(input, |segment, position| {
        progress.show(position);
        Ok(flows
            .add(setting, &segment)
            .map_or(Ok(()), |outcome| sink.add(outcome))?)
    });
    progress.clear();
    flows
        .finish(setting)
        .try_for_each(|outcome| sink.add(outcome))?;
    let count = sink.finish()?;
    if !read? {
        tell("the capture ends inside a packet, which was left out");
    }
    if count == 0 {
        tell("the capture holds no TCP connection");
    }
    Ok(())
}

/// On standard error: one line that is written over on a terminal, and a new one now and then elsewhere.
struct Progress {
    size: Option<u64>,
    is_terminal: bool,
    last: Instant,
    is_shown: bool,
}

impl Progress {
    fn new(size: Option<u64>) -> Self {
        Self {
            size,
            is_terminal: io::stderr().is_terminal(),
            last: Instant::now(),
            is_shown: false,
        }
    }

    fn show(&mut self, position: usize) {
        if self.last.elapsed() < Duration::from_millis(if self.is_terminal { 250 } else { 2000 }) {
            return;
        }
        let whole = self
            .size
            .map(|size| format!(" of {}", ByteSize(size)))
            .unwrap_or_default();
        let line = format!("read {}{whole}", ByteSize(position as u64));
        let _ = write!(
            io::stderr(),
            "{line:40}{}",
            if self.is_terminal { '\r' } else { '\n' }
        );
        (self.last, self.is_shown) = (Instant::now(), self.is_terminal);
    }

    fn clear(&self) {
        if self.is_shown {
            let _ = write!(io::stderr(), "{:40}\r", "");
        }
    }
}
