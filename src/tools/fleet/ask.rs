//! Asks many sidecars side by side.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use futures_util::{StreamExt, stream};

use super::pods::Pod;
use crate::{
    kube::Api,
    tools::tap::{Admin, AdminSession},
};

/// How many are asked at once.
const MAX_CALLS: usize = 64;

/// Runs `ask` for each pod that has a sidecar, and gives `take` each answer as it comes. On a
/// terminal it shows how far it has got.
pub async fn each<'p, T>(
    api: &Api,
    pods: &'p [Pod],
    ask: impl AsyncFn(&mut AdminSession) -> Result<T>,
    mut take: impl FnMut(&'p Pod, Result<T>),
) {
    let meshed: Vec<_> = pods.iter().filter(|pod| pod.sidecar.is_some()).collect();
    let call = async |pod: &'p Pod| (pod, Admin::named(api, &pod.name).converse(&ask).await);
    let mut answers = stream::iter(meshed.iter().copied())
        .map(call)
        .buffer_unordered(MAX_CALLS)
        .enumerate();
    let show = |line: &str| {
        if io::stderr().is_terminal() {
            let _ = write!(io::stderr(), "{line:40}\r");
        }
    };
    while let Some((index, (pod, answer))) = answers.next().await {
        take(pod, answer);
        show(&format!("asked {} of {} sidecars", index + 1, meshed.len()));
    }
    show("");
}
