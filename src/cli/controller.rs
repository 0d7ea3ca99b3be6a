//! `portwise controller`.

use std::time::Duration;

use anyhow::Result;

use super::{Logging, Signals, inject::Sidecar};
use crate::{
    config::{Log, values},
    controller::{self, CertificateSettings, Settings},
    inject,
    kubernetes::Access,
    model::{parse_port, sidecar},
    observe::log,
};

/// For how long the Service may still send calls to a pod that is being deleted.
const LINGER: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(
    after_help = "The Helm chart in config/helm/portwise runs this, with the objects that it needs."
)]
pub struct Args {
    /// Serve the webhook and discovery on this port, over TLS
    #[arg(long, default_value_t = 8443, value_parser = parse_port)]
    port: u16,
    /// Serve /ready, /live and /metrics on this port
    #[arg(long, value_name = "PORT", default_value_t = sidecar::HEALTH_PORT, value_parser = parse_port)]
    health: u16,
    /// The namespace of the Secret
    #[arg(long, short, value_name = "NAME", default_value = "portwise", value_parser = values::namespace)]
    namespace: String,
    /// The Secret that holds the serving certificate. It must exist, and may be empty
    #[arg(long, value_name = "NAME", default_value = "portwise-certificate", value_parser = values::object_name)]
    secret: String,
    /// Only read the Secret, whose tls.crt, tls.key and ca.crt come from elsewhere
    #[arg(long)]
    supplied_certificate: bool,
    /// How long a certificate of the controller's own lasts. It is renewed halfway
    #[arg(long, value_name = "DURATION", default_value = "90d", value_parser = values::lifetime)]
    certificate_lifetime: Duration,
    /// The MutatingWebhookConfiguration to publish the CA in
    #[arg(long, value_name = "NAME", value_parser = values::object_name)]
    webhook_configuration: Option<String>,
    #[command(flatten)]
    sidecar: Sidecar,
    #[command(flatten)]
    access: super::Cluster,
    #[command(flatten)]
    logging: Logging,
}

pub async fn run(args: Args) -> Result<()> {
    let _log = log::init(args.logging.over(Log::default()));
    let injection = inject::Settings::from(args.sidecar);
    let certificate = CertificateSettings {
        namespace: args.namespace,
        secret: args.secret,
        supplied: args.supplied_certificate,
        lifetime: args.certificate_lifetime,
        host: injection.controller.host.clone(),
        webhook_configuration: args.webhook_configuration,
    };
    let (access, mut signals) = (Access::from(args.access), Signals::listen()?);
    let settings =
        Settings { port: args.port, health_port: args.health, access, certificate, injection };
    let stop = async {
        signals.next().await;
        tracing::info!("stopping in {LINGER:?}");
        let _ = tokio::time::timeout(LINGER, signals.next()).await;
    };
    tokio::select! {
        ended = controller::run(settings) => ended,
        () = stop => Ok(()),
    }
}
