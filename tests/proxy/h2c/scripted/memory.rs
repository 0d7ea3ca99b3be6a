//! The proxy's peak memory during a script. `benches/peak-memory` makes a table of what this prints.

use std::fs;

use super::{peer::Fate, rig::Rig};

/// What the allocator, the buffers of sockets and the records of streams may add to a limit, in MiB.
const SLACK: f64 = 24.;

/// The most that `docs/limits.md` lets a script make the proxy hold.
#[derive(Clone, Copy)]
pub enum Allowance {
    /// No body and no more than a few heads.
    Nothing,
    /// Buffered bodies.
    Downloads,
    /// Buffered bodies, and the requests that are kept in case they must be sent again.
    Uploads,
    /// The headers of waiting requests, and the requests that are kept.
    Heads,
    /// The state of as many streams as a client may have.
    Streams,
}

pub struct Gauge {
    idle: f64,
}

impl Allowance {
    fn mebibytes(self) -> f64 {
        match self {
            Self::Nothing => 0.,
            Self::Downloads => 32.,
            Self::Uploads => 32. + 16.,
            Self::Heads => 16. + 16.,
            Self::Streams => 64.,
        }
    }
}

impl Gauge {
    /// Takes the idle value after one exchange, which pages in the code that serves h2c.
    pub fn start(rig: &Rig) -> Self {
        rig.assert_serves_another_client();
        Self { idle: peak(rig) }
    }

    /// Prints the script's row, and checks its peak and that another client is still served.
    #[track_caller]
    pub fn check(&self, rig: &Rig, script: &str, fate: Fate, allowance: Allowance) {
        let growth = peak(rig) - self.idle;
        println!("\n| {script} | {fate} | {growth:.1} |");
        rig.assert_serves_another_client();
        assert!(
            growth <= allowance.mebibytes() + SLACK,
            "{growth:.1} MiB over idle"
        );
    }
}

/// The most memory that the proxy has had resident, in MiB.
fn peak(rig: &Rig) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", rig.proxy.child.id())).unwrap();
    let (_, rest) = status.split_once("VmHWM:").expect("a proxy that runs");
    let kibibytes: f64 = rest.split_whitespace().next().unwrap().parse().unwrap();
    kibibytes / 1024.
}
