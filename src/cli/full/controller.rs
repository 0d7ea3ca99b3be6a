//! `portwise controller` and `portwise await-webhook`.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::Result;
use ipnet::IpNet;

use super::{Logging, inject::Sidecar};
use crate::{
    controller,
    controller::{
        CertificateSettings, ControllerConfig, MeshCaSettings, RotationSettings, SecretOwner,
        SecretRef,
    },
    core::{
        catalog::Name,
        config::{Log, values},
        model::{parse_namespace, parse_object_name, parse_port, sidecar},
    },
    inject,
    io::{log, signals::Signals},
    kube::{Access, Api},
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
    /// The namespace of the Secrets and of the Lease
    #[arg(long, short, value_name = "NAME", default_value = "portwise", value_parser = parse_namespace)]
    namespace: String,
    /// The Secret that holds the serving certificate. It must exist, and may be empty
    #[arg(long, value_name = "NAME", default_value = "portwise-certificate", value_parser = parse_object_name)]
    secret: String,
    /// Only read the Secret, whose tls.crt, tls.key and ca.crt come from elsewhere
    #[arg(long)]
    supplied_certificate: bool,
    /// How long a certificate of the controller's own lasts. It is renewed halfway
    #[arg(long, value_name = "DURATION", default_value = "90d", value_parser = values::lifetime)]
    certificate_lifetime: Duration,
    /// The MutatingWebhookConfiguration to publish the CA in
    #[arg(long, value_name = "NAME", value_parser = parse_object_name)]
    webhook_configuration: Option<String>,
    /// The Secret that holds the CA for mutual TLS. It must exist, and may be empty. Without one,
    /// pods get no mutual TLS
    #[arg(long, value_name = "NAME", value_parser = parse_object_name)]
    mesh_secret: Option<String>,
    /// Only read that Secret, whose tls.crt and tls.key are a CA from elsewhere, under ca.crt if it has one
    #[arg(long, requires = "mesh_secret")]
    supplied_mesh_ca: bool,
    /// The Secret in which the controller keeps the CAs that are in use. It is made if it is missing
    #[arg(long, value_name = "NAME", value_parser = parse_object_name)]
    keyring_secret: Option<String>,
    /// The Lease that elects the replica which writes status. It is made when it is first needed
    #[arg(long, value_name = "NAME", default_value = "portwise", value_parser = parse_object_name)]
    lease: String,
    /// How long a new CA for the mesh waits for pods that do not acknowledge its root
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = values::duration::<20_000>)]
    rotation_timeout: Duration,
    /// Its role may not patch pods. Every new pod then waits for the controller at each start, since
    /// a policy that selects it later cannot be recorded in it
    #[arg(long)]
    no_pod_patches: bool,
    /// The ranges of the cluster's pods and Services [default: those of its Nodes and ServiceCIDRs]
    #[arg(long, value_name = "CIDRS", value_delimiter = ',', value_parser = values::cidr)]
    cluster_ranges: Vec<IpNet>,
    /// The first part of every SPIFFE ID
    #[arg(long, value_name = "NAME", default_value = "cluster.local", value_parser = parse_object_name)]
    trust_domain: String,
    /// How long a sidecar's certificate lasts. It is renewed halfway
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = values::duration::<20_000>)]
    identity_lifetime: Duration,
    #[command(flatten)]
    sidecar: Sidecar,
    #[command(flatten)]
    access: super::ClusterArgs,
    #[command(flatten)]
    logging: Logging,
}

#[derive(clap::Args)]
#[command(after_help = "The Helm chart runs this after an install, and for helm test.")]
pub struct AwaitWebhook {
    /// The controller's namespace
    #[arg(long, short, value_name = "NAME", default_value = "portwise", value_parser = parse_namespace)]
    namespace: String,
    /// When to give up
    #[arg(long, value_name = "DURATION", default_value = "4m", value_parser = values::duration::<0>)]
    timeout: Duration,
    #[command(flatten)]
    access: super::ClusterArgs,
}

impl Args {
    fn check_secrets_differ(&self) -> Result<()> {
        if self.mesh_secret.as_ref() == Some(&self.secret) {
            return Err(super::usage("--mesh-secret and --secret must differ"));
        }
        if let Some(keyring) = &self.keyring_secret
            && (*keyring == self.secret || self.keyring_secret == self.mesh_secret)
        {
            return Err(super::usage(
                "--keyring-secret must differ from the other Secrets",
            ));
        }
        Ok(())
    }
}

impl AwaitWebhook {
    pub async fn run(self) -> Result<()> {
        let api = Api::connect(&self.access.into()).await?;
        controller::webhook_check::wait(&api, &self.namespace, self.timeout).await?;
        writeln!(io::stdout(), "the API server reaches the webhook")?;
        Ok(())
    }
}

pub async fn run(args: Args) -> Result<()> {
    args.check_secrets_differ()?;
    let _log = log::init(args.logging.over(Log::default()));
    let injection = inject::InjectorConfig {
        has_mesh: args.mesh_secret.is_some(),
        ..args.sidecar.into()
    };
    let secret = |name, owner| SecretRef {
        namespace: args.namespace.clone(),
        name,
        owner,
    };
    let mesh_owner = if args.supplied_mesh_ca {
        SecretOwner::Supplier
    } else {
        SecretOwner::Controller
    };
    let mesh_ca = args.mesh_secret.map(|name| MeshCaSettings {
        secret: secret(name, mesh_owner),
        trust_domain: args.trust_domain,
        lifetime: args.identity_lifetime,
    });
    let certificate_owner = if args.supplied_certificate {
        SecretOwner::Supplier
    } else {
        SecretOwner::Controller
    };
    let certificate = CertificateSettings {
        secret: secret(args.secret, certificate_owner),
        lifetime: args.certificate_lifetime,
        host: injection.controller.host.clone(),
        webhook_configuration: args.webhook_configuration,
    };
    let rotation = RotationSettings {
        keyring: args
            .keyring_secret
            .map(|name| secret(name, SecretOwner::Controller)),
        timeout: args.rotation_timeout,
    };
    let access = Access::from(args.access);
    let mut signals = Signals::listen()?;
    let settings = ControllerConfig {
        port: args.port,
        health_port: args.health,
        access,
        certificate,
        mesh_ca,
        rotation,
        cluster_ranges: args.cluster_ranges,
        injection,
        may_patch_pods: !args.no_pod_patches,
        lease: Name {
            name: args.lease.into(),
            namespace: args.namespace.into(),
        },
    };
    let stop = async {
        signals.stop().await;
        tracing::info!("stopping in {LINGER:?}");
        let _ = tokio::time::timeout(LINGER, signals.stop_now()).await;
    };
    tokio::select! {
        ended = controller::run(settings) => ended,
        () = stop => Ok(()),
    }
}
