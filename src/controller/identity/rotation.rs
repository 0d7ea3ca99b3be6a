//! Takes one CA from its old root to a new one, with no moment in which a peer is not trusted.
//!
//! The new root is trusted first, and signs only once every pod has it. The old one is trusted
//! until all that it has signed has expired. There is no clock and no I/O in here.

use std::{
    collections::BTreeSet,
    mem,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};

use super::authority::CertifiedKey;
use crate::io::pki::{self, Validity};

/// The time in which every replica, and the API server, hear of a step.
pub const SETTLING: Duration = Duration::from_secs(15);
/// An old root is kept this much longer, for a replica that is late to stop signing with it.
const RETIREMENT_MARGIN: Duration = Duration::from_secs(5 * 60);
/// The Secret must stay under 1 MiB. With more pods than this, the deadline decides.
const MAX_ACKNOWLEDGED: usize = 20_000;

/// What a CA's Secret has said at one time.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Credentials {
    /// The mesh's signer, or the serving certificate.
    pub certified: CertifiedKey,
    pub roots: String,
    /// The CA, if the controller has made it.
    pub own_ca: Option<CertifiedKey>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rotation {
    pub active: Credentials,
    /// The longest that anything signed by `active` lasts.
    leaf_lifetime: Duration,
    pub next: Option<Next>,
    retired: Vec<Retired>,
}

/// Credentials whose roots are being handed out.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Next {
    pub credentials: Credentials,
    pub since: SystemTime,
    /// When the credentials take over, whoever is still awaited.
    pub deadline: SystemTime,
    /// The [`pod_key`] of each pod that trusts them.
    pub acknowledged: BTreeSet<u64>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Retired {
    roots: String,
    until: SystemTime,
}

impl Rotation {
    pub fn new(active: Credentials) -> Self {
        Self {
            active,
            leaf_lifetime: Duration::ZERO,
            next: None,
            retired: Vec::new(),
        }
    }

    /// All that is to be trusted now, in PEM.
    pub fn roots(&self) -> String {
        let mut bundle = self.active.roots.clone();
        let next = self.next.iter().map(|next| &next.credentials.roots);
        for roots in next.chain(self.retired.iter().map(|retired| &retired.roots)) {
            if !includes(&bundle, roots) {
                bundle = format!("{}\n{roots}", bundle.trim_end());
            }
        }
        bundle
    }

    /// The next credentials, if there are any, and then the active ones.
    pub fn credentials(&self) -> impl Iterator<Item = &Credentials> {
        self.next
            .iter()
            .map(|next| &next.credentials)
            .chain([&self.active])
    }

    /// Begins or continues a rotation to `wanted`. Pods have `timeout` to take the new roots, or
    /// half of the time that the active certificate has left.
    pub fn aim_at(&mut self, wanted: Credentials, timeout: Duration, now: SystemTime) {
        if includes(&self.active.roots, &wanted.roots) {
            return self.activate(wanted, now);
        }
        match &mut self.next {
            Some(next) if next.credentials.roots == wanted.roots => next.credentials = wanted,
            _ => {
                let left = match Validity::of_chain(&self.active.certified.certificate) {
                    Ok(validity) => validity.until.duration_since(now).unwrap_or_default(),
                    Err(_) => Duration::ZERO,
                };
                let deadline = now + timeout.min(left / 2);
                self.next = Some(Next {
                    credentials: wanted,
                    since: now,
                    deadline,
                    acknowledged: BTreeSet::new(),
                });
            }
        }
    }

    /// Puts `credentials` to use at once.
    pub fn activate(&mut self, credentials: Credentials, now: SystemTime) {
        self.next = None;
        let earlier = mem::replace(&mut self.active, credentials);
        if !includes(&self.active.roots, &earlier.roots) {
            let until = now + self.leaf_lifetime + RETIREMENT_MARGIN;
            self.leaf_lifetime = Duration::ZERO;
            self.retired.push(Retired {
                roots: earlier.roots,
                until,
            });
        }
    }

    /// Notes for how long the active signer now signs, and drops the roots that have had their
    /// time.
    pub fn maintain(&mut self, leaf_lifetime: Duration, now: SystemTime) {
        self.leaf_lifetime = self.leaf_lifetime.max(leaf_lifetime);
        self.retired.retain(|retired| now < retired.until);
    }

    /// Activates the next credentials if that is due, with this many pods still `awaited`.
    pub fn advance(&mut self, awaited: usize, now: SystemTime) {
        let Some(next) = &self.next else {
            return;
        };
        let is_trusted_by_all = awaited == 0 && now >= next.since + SETTLING;
        if is_trusted_by_all || now >= next.deadline {
            self.activate(next.credentials.clone(), now);
        }
    }
}

impl Next {
    pub fn acknowledge(&mut self, pods: impl IntoIterator<Item = u64>) {
        for pod in pods {
            if self.acknowledged.len() < MAX_ACKNOWLEDGED {
                self.acknowledged.insert(pod);
            }
        }
    }
}

/// A short stand-in for a pod's `NAMESPACE/NAME`: the first 48 bits of its SHA-256.
pub fn pod_key(name: &str) -> u64 {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, name.as_bytes());
    digest
        .as_ref()
        .iter()
        .take(6)
        .fold(0, |key, byte| key << 8 | u64::from(*byte))
}

/// Whether `bundle` has each certificate of `roots`.
pub fn includes(bundle: &str, roots: &str) -> bool {
    let bundle = pki::certificates(bundle).unwrap_or_default();
    let Ok(roots) = pki::certificates(roots) else {
        return false;
    };
    roots.iter().all(|root| bundle.contains(root))
}

pub fn shares_a_root(one: &str, other: &str) -> bool {
    let one = pki::certificates(one).unwrap_or_default();
    let other = pki::certificates(other).unwrap_or_default();
    one.iter().any(|root| other.contains(root))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn new_ca() -> Credentials {
        let ca = CertifiedKey::authority(None, SystemTime::now()).unwrap();
        Credentials {
            roots: ca.certificate.clone(),
            certified: ca,
            own_ca: None,
        }
    }

    fn trusts(rotation: &Rotation, all: [&Credentials; 2]) -> [bool; 2] {
        all.map(|credentials| includes(&rotation.roots(), &credentials.roots))
    }

    #[test]
    fn a_root_is_trusted_before_it_signs_and_for_as_long_as_its_leaves_last() {
        let [old, new] = [new_ca(), new_ca()];
        let start = SystemTime::now();
        let mut rotation = Rotation::new(old.clone());
        rotation.maintain(24 * HOUR, start);
        rotation.maintain(HOUR, start);
        rotation.aim_at(new.clone(), HOUR, start);
        assert_eq!(trusts(&rotation, [&old, &new]), [true, true]);
        for (awaited, after) in [(0, SETTLING / 2), (1, HOUR / 2)] {
            rotation.aim_at(new.clone(), HOUR, start + after);
            rotation.advance(awaited, start + after);
            assert!(rotation.active == old);
        }
        let switch = start + HOUR / 2;
        rotation.advance(0, switch);
        assert!(rotation.active == new && rotation.next.is_none());
        rotation.maintain(HOUR, switch + 24 * HOUR);
        assert_eq!(trusts(&rotation, [&old, &new]), [true, true]);
        rotation.maintain(HOUR, switch + 25 * HOUR);
        assert_eq!(rotation.roots(), new.roots);
    }

    #[test]
    fn the_deadline_ends_the_wait_and_comes_before_the_old_certificate_ends() {
        let start = SystemTime::now();
        for (timeout, wait) in [(HOUR, HOUR), (Duration::MAX, 5 * 365 * 24 * HOUR)] {
            let new = new_ca();
            let mut rotation = Rotation::new(new_ca());
            rotation.aim_at(new.clone(), timeout, start);
            rotation.advance(1, start + wait - HOUR / 2);
            assert!(rotation.active != new);
            rotation.advance(1, start + wait + HOUR / 2);
            assert!(rotation.active == new);
        }
    }

    #[test]
    fn what_is_trusted_already_takes_over_at_once_and_a_step_back_ends_the_rotation() {
        let [old, new] = [new_ca(), new_ca()];
        let now = SystemTime::now();
        let both = Credentials {
            roots: format!("{}{}", new.roots, old.roots),
            ..old.clone()
        };
        let mut rotation = Rotation::new(both);
        rotation.aim_at(new.clone(), HOUR, now);
        assert!(rotation.active == new);
        assert_eq!(trusts(&rotation, [&old, &new]), [true, true]);

        let mut rotation = Rotation::new(old.clone());
        rotation.aim_at(new, HOUR, now);
        rotation.aim_at(old.clone(), HOUR, now);
        assert!(rotation == Rotation::new(old));
    }
}
