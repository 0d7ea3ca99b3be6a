//! The command lines of `explain`, `check`, `migrate`, `tap` and `sniff`.

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    process::ExitCode,
    str::FromStr,
    time::Duration,
};

use anyhow::Result;

use super::{Cluster, overrides, usage};
use crate::{
    core::{
        catalog::Catalog,
        config::{Access, values},
        model::{Direction, Limits, OnMismatch, PortHandling, Protocol, Side, Target, parse_port},
    },
    io::signals::Signals,
    kube::Api,
    tools,
    tools::{
        Format, Scope, Source,
        explain::{
            CallerRef, MeshChoice, Question, RequestLine, SampleField, SampleRequest, Subject,
        },
        meshes::{Mesh, Survey, migrate},
        sniff,
        sniff::InputFormat,
        tap,
        tap::{Admin, Filter, Watch},
        target::{Labelled, PodGroup, PodTarget},
    },
};

/// What all the tools take, as kubectl does.
#[derive(clap::Args)]
struct Common {
    /// The namespace; for files, that of the objects which name none [default: the context's]
    #[arg(long, short, value_name = "NAME", value_parser = values::namespace)]
    namespace: Option<String>,
    /// Look in every namespace
    #[arg(long, short = 'A', conflicts_with = "namespace")]
    all_namespaces: bool,
    #[command(flatten)]
    cluster: Cluster,
    /// table or json
    #[arg(long, short, value_name = "FORMAT", default_value = "table", value_parser = Format::from_str)]
    output: Format,
}

/// What the proxy would be run with.
#[derive(clap::Args)]
struct Declarations {
    /// Services, EndpointSlices, HTTPRoutes, AccessPolicies and Pods in YAML or JSON: a file, a folder, or - for standard input. Repeatable
    #[arg(long, short = 'f', value_name = "PATH", num_args = 1.., conflicts_with = "kubernetes")]
    manifests: Vec<PathBuf>,
    /// Read them from the cluster, as explain does unless it is given files
    #[arg(long)]
    kubernetes: bool,
    /// An override, as for `portwise run`
    #[arg(long, value_name = "PORT=VALUE", value_delimiter = ',', value_parser = values::protocol_override)]
    protocol: Vec<(u16, PortHandling)>,
}

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  portwise explain -n prod\n  portwise explain kafka.prod:9092\n  portwise explain deploy/api --manifests k8s/\n  portwise explain pod/db:5432 --from shop/api\n  portwise explain shop:80 --request 'GET /api/v2' -H 'x-canary: always'"
)]
pub struct Explain {
    /// SERVICE[.NAMESPACE], POD.SERVICE.NAMESPACE, KIND/NAME or IP, with an optional :PORT, by number or name [default: every Service of the namespace]
    target: Option<Subject>,
    /// The pods that have these labels, in place of a target
    #[arg(long, short = 'l', value_name = "SELECTOR", conflicts_with = "target")]
    selector: Option<Labelled>,
    /// Also say whether this caller is allowed: NAMESPACE/ACCOUNT, pod/[NAMESPACE/]NAME, or the IP of a plaintext client
    #[arg(long, value_name = "CALLER")]
    from: Option<CallerRef>,
    /// Also show the rule that wins for this request, what it does and where it leads
    #[arg(long, value_name = "METHOD PATH")]
    request: Option<RequestLine>,
    /// A header of that request. It may be repeated
    #[arg(short = 'H', long, value_name = "NAME: VALUE", requires = "request")]
    header: Vec<SampleField>,
    /// Say how another mesh handles it: istio, linkerd, kuma, osm, or all beside portwise
    #[arg(long, value_name = "NAME", conflicts_with_all = ["from", "request"])]
    mesh: Option<MeshChoice>,
    #[command(flatten)]
    declarations: Declarations,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
#[command(
    after_help = "The exit status is 1 if a finding is an error.\n\nExamples:\n  helm template . | portwise check -\n  portwise check -A"
)]
pub struct Check {
    /// Manifests in YAML or JSON: files, folders, or - for standard input
    #[arg(value_name = "PATH", conflicts_with = "kubernetes")]
    paths: Vec<PathBuf>,
    /// Check the cluster's Services, EndpointSlices, HTTPRoutes and AccessPolicies, which is the default with no PATH
    #[arg(long)]
    kubernetes: bool,
    /// Look for what breaks on another mesh: istio, linkerd, kuma or osm
    #[arg(long, value_name = "NAME", value_parser = Mesh::from_str)]
    mesh: Option<Mesh>,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
#[command(
    after_help = "It changes nothing. Read what it prints, and then run that.\n\nExamples:\n  portwise migrate --from istio -A\n  helm template . | portwise migrate --from linkerd -"
)]
pub struct Migrate {
    /// istio, linkerd, kuma or osm
    #[arg(long, value_name = "NAME", value_parser = Mesh::from_str)]
    from: Mesh,
    /// Manifests in YAML or JSON: files, folders, or - for standard input [default: the cluster]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  portwise tap kafka-0 -n prod --problems\n  portwise tap deploy/api -n prod --suggest\n  portwise tap --admin 4191"
)]
pub struct Tap {
    /// An injected pod, or KIND/NAME for all the pods of a workload or a Service
    #[arg(required_unless_present_any = ["admin", "selector"], conflicts_with = "admin")]
    pod: Option<PodTarget>,
    /// The pods that have these labels
    #[arg(long, short = 'l', value_name = "SELECTOR", conflicts_with_all = ["pod", "admin"])]
    selector: Option<Labelled>,
    /// A proxy's admin address, [IP:]PORT
    #[arg(long, value_name = "ADDRESS", value_parser = values::listen_address)]
    admin: Option<SocketAddr>,
    /// Print the kubectl commands that declare each port as what it has carried
    #[arg(long, conflicts_with_all = ["direction", "peer", "observed", "path", "problems", "history", "first_bytes", "count"])]
    suggest: bool,
    /// Stop after this long, such as 30s. With --suggest, wait this long for traffic first
    #[arg(long, value_parser = values::duration::<0>)]
    duration: Option<Duration>,
    /// Stop after this many events
    #[arg(long, value_name = "N", value_parser = values::count::<1, { u32::MAX as usize }>)]
    count: Option<usize>,
    /// Begin with the connections that have closed lately
    #[arg(long)]
    history: bool,
    /// Show the first 256 bytes of each side of new connections. They can hold secrets
    #[arg(long)]
    first_bytes: bool,
    #[command(flatten)]
    common: Common,
    /// Only these destination ports
    #[arg(long, value_delimiter = ',', value_parser = parse_port, help_heading = "Filters")]
    port: Vec<u16>,
    /// Only this Service
    #[arg(long, value_name = "NAME[.NAMESPACE]", help_heading = "Filters")]
    service: Option<String>,
    /// Only inbound, outbound or forward
    #[arg(long, value_parser = Direction::from_str, help_heading = "Filters")]
    direction: Option<Direction>,
    /// Only this client or destination
    #[arg(long, value_name = "IP", help_heading = "Filters")]
    peer: Option<IpAddr>,
    /// Only these protocols, such as kafka,tls
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = Protocol::from_str, help_heading = "Filters")]
    observed: Vec<Protocol>,
    /// Only requests whose path begins so
    #[arg(long, value_name = "PREFIX", help_heading = "Filters")]
    path: Option<String>,
    /// Only mismatches, faults, denials, closes that are not orderly, and failed requests
    #[arg(long, help_heading = "Filters")]
    problems: bool,
}

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  portwise sniff capture.pcap --manifests k8s/\n  portwise sniff --hex '00 00 00 0a 00 12 00 00 00 00 00 01 ff ff'"
)]
pub struct Sniff {
    /// A pcap or pcapng capture, raw bytes or hex; - for standard input
    #[arg(required_unless_present = "hex", conflicts_with = "hex")]
    file: Option<PathBuf>,
    /// The bytes themselves, in hex
    #[arg(long, value_name = "DIGITS")]
    hex: Option<String>,
    /// What FILE holds: auto, pcap, raw or hex
    #[arg(long, default_value = "auto", value_parser = InputFormat::from_str)]
    format: InputFormat,
    /// Who sent raw or hex bytes: client or server
    #[arg(long, value_name = "SIDE", default_value = "client", value_parser = Side::from_str)]
    from: Side,
    /// The port that raw or hex bytes belong to: IP:PORT or SERVICE[.NAMESPACE]:PORT
    #[arg(long, value_name = "TARGET")]
    to: Option<Target>,
    #[command(flatten)]
    declarations: Declarations,
    /// As for `portwise run`: refuse or passthrough
    #[arg(long, value_name = "POLICY", default_value = "refuse", value_parser = OnMismatch::from_str)]
    on_mismatch: OnMismatch,
    /// Also say what another mesh would have done: istio, linkerd, kuma or osm
    #[arg(long, value_name = "NAME", value_parser = Mesh::from_str)]
    mesh: Option<Mesh>,
    /// Print the kubectl commands that declare each port of a capture as what it has carried
    #[arg(long)]
    suggest: bool,
    #[command(flatten)]
    common: Common,
}

impl Common {
    /// To choose a cluster is to ask for it.
    fn source(
        self,
        paths: Vec<PathBuf>,
        kubernetes: bool,
    ) -> Result<(Option<Source>, Scope, Format)> {
        let access = Access::from(self.cluster);
        let scope = Scope {
            namespace: self.namespace,
            all: self.all_namespaces,
        };
        let source = match (paths.is_empty(), kubernetes || access != Access::default()) {
            (false, true) => return Err(usage("give manifests or a cluster, not both")),
            (false, false) => Some(Source::Files(paths)),
            (true, true) => Some(Source::Cluster(access)),
            (true, false) => None,
        };
        Ok((source, scope, self.output))
    }
}

impl Explain {
    pub async fn run(self) -> Result<()> {
        let Declarations {
            manifests,
            kubernetes,
            protocol,
        } = self.declarations;
        let (source, scope, format) = self.common.source(manifests, kubernetes)?;
        let source = source.unwrap_or_else(current_cluster);
        let request = self.request.map(|line| SampleRequest {
            line,
            fields: self.header,
        });
        tools::explain::run(
            Question {
                subject: &self
                    .target
                    .unwrap_or_else(|| Subject::implied(self.selector)),
                caller: self.from.as_ref(),
                request: request.as_ref(),
                mesh: self.mesh,
            },
            &source,
            &scope,
            &overrides(protocol)?,
            format,
        )
        .await
    }
}

impl Check {
    pub async fn run(self) -> Result<ExitCode> {
        let (source, scope, format) = self.common.source(self.paths, self.kubernetes)?;
        let source = source.unwrap_or_else(current_cluster);
        let is_fine = tools::check::run(&source, &scope, self.mesh, format).await?;
        Ok(if is_fine {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }
}

impl Migrate {
    pub async fn run(self) -> Result<()> {
        let (source, scope, format) = self.common.source(self.paths, false)?;
        migrate::run(
            self.from,
            &source.unwrap_or_else(current_cluster),
            &scope,
            format,
        )
        .await
    }
}

fn current_cluster() -> Source {
    Source::Cluster(Access::default())
}

impl Tap {
    pub async fn run(self) -> Result<()> {
        let Self {
            port: ports,
            direction,
            service,
            peer,
            observed,
            path,
            problems,
            ..
        } = self;
        let filter = Filter {
            ports,
            direction,
            service,
            peer,
            observed,
            path,
            problems,
        };
        let Common {
            namespace,
            all_namespaces,
            cluster,
            output,
        } = self.common;
        let access = Access::from(cluster);
        let labelled = self
            .selector
            .map(|pods| PodTarget::Group(PodGroup::Labelled(pods)));
        let admins = match self.pod.or(labelled) {
            Some(target) => {
                let scope = Scope {
                    namespace,
                    all: all_namespaces,
                };
                Admin::of_pods(Api::connect(&access).await?, &scope, target).await?
            }
            None => self.admin.map(Admin::Address).into_iter().collect(),
        };
        if self.suggest {
            tokio::time::sleep(self.duration.unwrap_or_default()).await;
            return tap::suggest::run(&admins, &filter, &tools::kubectl(&access), output).await;
        }
        let Self {
            history,
            first_bytes,
            duration,
            count,
            ..
        } = self;
        let watch = Watch {
            filter,
            history,
            first_bytes,
            duration,
            count,
        };
        let mut signals = Signals::listen()?;
        tokio::select! {
            ended = tap::watch(&admins, &watch, output) => ended,
            () = signals.stop() => Ok(()),
        }
    }
}

impl Sniff {
    pub async fn run(self) -> Result<()> {
        let Declarations {
            manifests,
            kubernetes,
            protocol,
        } = self.declarations;
        if self
            .file
            .as_ref()
            .is_some_and(|file| file.as_os_str() == "-" && manifests.contains(file))
        {
            return Err(usage(
                "standard input can hold the bytes or the manifests, not both",
            ));
        }
        let (source, scope, format) = self.common.source(manifests, kubernetes)?;
        let (catalog, survey) = match &source {
            Some(source) if self.mesh.is_some() => source.catalog_and_survey(&scope).await?,
            Some(source) => (source.catalog(&scope).await?, Survey::default()),
            None => (Catalog::default(), Survey::default()),
        };
        let kubectl = source
            .as_ref()
            .map_or("kubectl".to_owned(), Source::kubectl);
        let report = sniff::Report {
            format,
            kubectl: self.suggest.then_some(kubectl),
            mesh: self.mesh,
        };
        let mesh = self.mesh.map(|mesh| sniff::OtherMesh::new(mesh, survey));
        let overrides = overrides(protocol)?;
        let limits = Limits::default();
        let setting = sniff::Setting {
            catalog,
            overrides,
            on_mismatch: self.on_mismatch,
            limits,
            mesh,
        };
        let mut stream = sniff::SniffedStream {
            from: self.from,
            to: self.to,
        };
        if let Some(Target::Service(target)) = &mut stream.to {
            target.namespace = target.namespace.take().or(scope.namespace);
        }
        if let Some(path) = self.file {
            // Ctrl-C also ends the tcpdump that feeds the pipe, and what it had sent is then printed.
            let mut signals = (path.as_os_str() == "-")
                .then(Signals::listen)
                .transpose()?;
            let interrupted = async {
                signals.as_mut()?.stop().await;
                tokio::time::sleep(Duration::from_secs(2)).await;
                Some(())
            };
            let work = move || sniff::file(&path, self.format, &stream, &setting, &report);
            return tokio::select! {
                done = tokio::task::spawn_blocking(work) => done?,
                Some(()) = interrupted => Err(anyhow::anyhow!("interrupted")),
            };
        }
        match sniff::hex::parse(&self.hex.unwrap_or_default()) {
            Ok(bytes) if bytes.is_empty() => Err(usage("--hex has no digits")),
            Ok(bytes) => sniff::bytes(&*bytes, &stream, &setting, &report),
            Err(cause) => Err(usage(&format!("--hex: {cause}"))),
        }
    }
}
