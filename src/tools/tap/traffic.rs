//! `portwise tap --suggest`.

use anyhow::Result;
use futures_util::future::try_join_all;

use super::filter::Filter;
use crate::{
    core::admin::Traffic,
    tools::{admin_client::AdminClient, suggest::Suggestions},
};

/// Asks each proxy what its ports have carried. All must answer, since one that does not might
/// have seen what rules HTTP out.
pub async fn suggest(clients: &[AdminClient], filter: &Filter) -> Result<Suggestions> {
    let requests = clients
        .iter()
        .map(|client| client.get::<Vec<Traffic>>("/traffic"));
    let all = try_join_all(requests).await?.concat();
    Ok(Suggestions::new(&all, |traffic| {
        filter.admits_traffic(traffic)
    }))
}
