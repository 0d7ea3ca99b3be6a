//! Reads what `status` reports on, from the API server and from each sidecar.

use anyhow::Result;

use super::{control_plane::ControlPlane, workload::SidecarStatus};
use crate::{
    kube::{Api, NAMESPACES, PODS, SERVICES},
    tools::{
        admin_client::AdminSession,
        cluster::{Cluster, Scope, api::is_forbidden},
        fleet::ask::{Answers, ask_sidecars},
        output::note,
    },
};

pub struct Fleet {
    pub(super) control_plane: ControlPlane,
    pub(super) cluster: Cluster,
    pub(super) sidecars: Answers<SidecarStatus>,
}

pub async fn read(api: &Api, scope: &Scope) -> Result<Fleet> {
    let namespace = scope.in_cluster(api);
    let control_plane = ControlPlane::read(api).await?;
    let mut cluster = Cluster::for_api();
    match cluster.list(api, NAMESPACES, namespace).await {
        Err(error) if is_forbidden(&error) => {
            note(format_args!("namespaces' labels are left out: {error}"))
        }
        listed => listed?,
    }
    cluster.list(api, PODS, namespace).await?;
    cluster.list(api, SERVICES, namespace).await?;
    let ask = async |session: &mut AdminSession| {
        Ok(SidecarStatus::from_metrics(
            &session.text("/metrics").await?,
        ))
    };
    let sidecars = ask_sidecars(api, &cluster, ask).await;
    Ok(Fleet {
        control_plane,
        cluster,
        sidecars,
    })
}
