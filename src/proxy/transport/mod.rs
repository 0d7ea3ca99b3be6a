//! TCP, TLS and pipes, set up so that the proxy is as invisible as TCP allows.

mod budget;
mod framed;
mod leg;
mod lost_peers;
mod path;
mod pipe;
mod senders;
mod sock_diag;
mod socket;
mod tcp;
mod timer;
mod tls;

pub use budget::{IdlePermit, UpstreamBudget};
pub use framed::{FramedTunnel, TunnelStream};
pub use leg::Leg;
pub use lost_peers::LostPeers;
pub use path::Path;
pub use pipe::{Pipe, PipePool, PipeUser};
pub use senders::Senders;
pub use socket::Socket;
pub use tcp::Tcp;
pub use timer::Timer;
pub use tls::TlsState;
