//! Reads the config file. Every key is known and every value checked, each with its line.

use std::path::{Path, PathBuf};

use super::{
    Config, Forward, Kubernetes, Mesh, edge,
    edge::{InboundPort, PortSettings, Setting},
    values,
    values::{MAX_WORKERS, count, duration, size},
};
use crate::core::{
    model::{Limits, Problem, parse_port, port_range},
    yaml,
    yaml::{Node, Value},
};

pub const MAX_FILE_SIZE: usize = 4 * MIB as usize;

const KIB: u64 = 1024;
const MIB: u64 = 1024 * KIB;

/// Reads a config file that stands in `folder`, to which its manifest paths are relative.
pub fn parse(bytes: &[u8], folder: &Path) -> Result<Config, Problem> {
    let mut config = None;
    yaml::documents(bytes, &Limits::default(), |document| {
        match config.replace(read(&document, folder)?) {
            None => Ok(()),
            Some(_) => {
                Err(document.problem("a second document begins here; a config file has one"))
            }
        }
    })?;
    Ok(config.unwrap_or_default())
}

fn read(root: &Node, folder: &Path) -> Result<Config, Problem> {
    let mut config = Config::default();
    let mut top = Section::new(Some(root));
    for path in top.list("manifests")? {
        config
            .manifests
            .push(path.scalar("manifests", |path| match path {
                "" => Err("the path is empty".to_owned()),
                "-" => Ok(PathBuf::from(path)),
                _ => Ok(folder.join(path)),
            })?);
    }
    config.forwards = top
        .list("forward")?
        .iter()
        .map(|it| forward(it, folder))
        .collect::<Result<_, _>>()?;
    let ports = top
        .list("inboundPorts")?
        .iter()
        .map(|it| inbound_port(it, folder));
    config.inbound_ports = edge::by_port(ports.collect::<Result<Vec<_>, _>>()?)
        .map_err(|cause| root.problem(cause))?;
    config.mesh = mesh(Section::new(top.get("mtls")?), folder)?;
    top.set("node", &mut config.locality.node, |name| {
        Ok(Some(name.to_owned()))
    })?;
    top.set("zone", &mut config.locality.zone, |name| {
        Ok(Some(name.to_owned()))
    })?;
    if let Some(protocols) = top.get("protocols")? {
        for (port, value) in protocols.pairs("protocols")? {
            let port =
                parse_port(port).map_err(|cause| value.problem(format!("protocols: {cause}")))?;
            let handling = value.scalar("protocols", values::protocol)?;
            if config
                .protocols
                .insert(port, handling)
                .is_some_and(|other| other != handling)
            {
                return Err(value.problem(format!("protocols: port {port} is given twice")));
            }
        }
    }
    top.set("onMismatch", &mut config.on_mismatch, str::parse)?;
    top.set("admin", &mut config.admin, |text| {
        values::listen_address(text).map(Some)
    })?;
    config.kubernetes = kubernetes(top.get("kubernetes")?, folder)?;
    top.set("inbound", &mut config.inbound, |text| {
        parse_port(text).map(Some)
    })?;
    top.set("outbound", &mut config.outbound, |text| {
        parse_port(text).map(Some)
    })?;
    top.set("health", &mut config.health, |text| {
        parse_port(text).map(Some)
    })?;
    top.set("workers", &mut config.workers, count::<1, MAX_WORKERS>)?;

    let mut log = Section::new(top.get("log")?);
    log.set("level", &mut config.log.level, str::parse)?;
    log.set("format", &mut config.log.format, str::parse)?;
    log.set("access", &mut config.log.access, yaml::boolean)?;
    log.finish()?;

    let mut timeouts = Section::new(top.get("timeouts")?);
    timeouts.set("connect", &mut config.timeouts.connect, duration::<1>)?;
    timeouts.set("head", &mut config.timeouts.head, duration::<1>)?;
    timeouts.set("drain", &mut config.timeouts.drain, duration::<0>)?;
    timeouts.finish()?;

    config.limits = limits(Section::new(top.get("limits")?))?;
    top.finish()?;
    Ok(config)
}

/// `true`, `false`, or a mapping, which means yes unless it says otherwise.
fn kubernetes(node: Option<&Node>, folder: &Path) -> Result<Kubernetes, Problem> {
    let mut settings = Kubernetes {
        enabled: node.is_some(),
        ..Kubernetes::default()
    };
    if let Some(
        node @ Node {
            value: Value::Scalar { .. },
            ..
        },
    ) = node
    {
        settings.enabled = node.scalar("kubernetes", yaml::boolean)?;
        return Ok(settings);
    }
    let mut section = Section::new(node);
    section.set("enabled", &mut settings.enabled, yaml::boolean)?;
    for namespace in section.list("namespaces")? {
        settings
            .namespaces
            .insert(namespace.scalar("namespaces", values::namespace)?);
    }
    section.set("kubeconfig", &mut settings.access.kubeconfig, |path| {
        Ok(Some(folder.join(path)))
    })?;
    section.set("context", &mut settings.access.context, |name| {
        Ok(Some(name.to_owned()))
    })?;
    section.finish()?;
    Ok(settings)
}

fn mesh(mut section: Section, folder: &Path) -> Result<Mesh, Problem> {
    let mut mesh = Mesh::default();
    section.set("mode", &mut mesh.mode, values::mesh_mode)?;
    section.set("port", &mut mesh.port, |text| {
        count::<0, 65_535>(text).map(|it| it.try_into().ok())
    })?;
    section.set("identity", &mut mesh.identity, |path| {
        Ok(Some(folder.join(path)))
    })?;
    for ports in section.list("plaintextPorts")? {
        mesh.plaintext_ports
            .push(ports.scalar("plaintextPorts", port_range)?);
    }
    section.finish()?;
    Ok(mesh)
}

fn limits(mut section: Section) -> Result<Limits, Problem> {
    let mut limits = Limits::default();
    section.set("headSize", &mut limits.head_size, size::<64, { 16 * MIB }>)?;
    section.set("headFields", &mut limits.head_fields, count::<1, 100_000>)?;
    section.set(
        "chunkLineSize",
        &mut limits.chunk_line_size,
        size::<32, { 16 * MIB }>,
    )?;
    section.set(
        "trailerSize",
        &mut limits.trailer_size,
        size::<32, { 16 * MIB }>,
    )?;
    section.set(
        "hpackTableSize",
        &mut limits.hpack_table_size,
        size::<{ 4 * KIB }, { 64 * MIB }>,
    )?;
    section.set(
        "observedStreams",
        &mut limits.observed_streams,
        count::<1, 1_000_000>,
    )?;
    section.set(
        "connections",
        &mut limits.connections,
        count::<1, 10_000_000>,
    )?;
    section.set("history", &mut limits.history, count::<0, 1_000_000>)?;
    section.set(
        "metricSeries",
        &mut limits.metric_series,
        count::<1, 1_000_000>,
    )?;
    section.set(
        "manifestSize",
        &mut limits.manifest_size,
        size::<KIB, { 2048 * MIB }>,
    )?;
    section.set(
        "manifestFiles",
        &mut limits.manifest_files,
        count::<1, 1_000_000>,
    )?;
    section.set("yamlDepth", &mut limits.yaml_depth, count::<8, 200>)?;
    section.set(
        "yamlAliasNodes",
        &mut limits.yaml_alias_nodes,
        count::<0, 100_000_000>,
    )?;
    section.finish()?;
    Ok(limits)
}

/// `LISTEN=TARGET` as on the command line, or a mapping.
fn forward(node: &Node, folder: &Path) -> Result<Forward, Problem> {
    if matches!(node.value, Value::Scalar { .. }) {
        let forward: Forward = node.scalar("forward", str::parse)?;
        return Ok(Forward {
            edge: forward.edge.within(folder),
            ..forward
        });
    }
    let mut section = Section::new(Some(node));
    let mut listen = None;
    let mut target = None;
    section.set("listen", &mut listen, |text| {
        values::listen_address(text).map(Some)
    })?;
    section.set("target", &mut target, |text| text.parse().map(Some))?;
    let edge = read_edge(section, node)?
        .within(folder)
        .of_forward()
        .map_err(|cause| node.problem(cause))?;
    let forward = listen.zip(target).map(|(listen, target)| Forward {
        listen,
        target,
        edge,
    });
    forward.ok_or_else(|| node.problem("a forward needs both listen and target"))
}

/// `PORT,SETTING...` as on the command line, or a mapping.
fn inbound_port(node: &Node, folder: &Path) -> Result<InboundPort, Problem> {
    let InboundPort(port, edge) = if matches!(node.value, Value::Scalar { .. }) {
        node.scalar("inboundPorts", str::parse)?
    } else {
        let mut section = Section::new(Some(node));
        let mut port = None;
        section.set("port", &mut port, |text| parse_port(text).map(Some))?;
        let edge = read_edge(section, node)?;
        InboundPort(
            port.ok_or_else(|| node.problem("an inbound port needs a port"))?,
            edge,
        )
    };
    Ok(InboundPort(port, edge.within(folder)))
}

/// Reads the rest of `section`, which is that of `node`.
fn read_edge(mut section: Section, node: &Node) -> Result<PortSettings, Problem> {
    let mut edge = PortSettings::default();
    for &setting in Setting::ALL {
        section.set(setting.key(), &mut (), |value| edge.set(setting, value))?;
    }
    section.finish()?;
    edge.checked(Setting::key)
        .map_err(|cause| node.problem(cause))
}

/// A mapping that remembers which keys were asked for, so that any other can be refused.
struct Section<'a> {
    node: Option<&'a Node>,
    known: Vec<&'static str>,
}

impl<'a> Section<'a> {
    fn new(node: Option<&'a Node>) -> Self {
        Self {
            node,
            known: Vec::new(),
        }
    }

    fn get(&mut self, key: &'static str) -> Result<Option<&'a Node>, Problem> {
        self.known.push(key);
        self.node.map_or(Ok(None), |node| node.get(key))
    }

    fn list(&mut self, key: &'static str) -> Result<&'a [Node], Problem> {
        self.known.push(key);
        self.node.map_or(Ok(&[]), |node| node.list(key))
    }

    fn set<T>(
        &mut self,
        key: &'static str,
        setting: &mut T,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<(), Problem> {
        if let Some(node) = self.get(key)? {
            *setting = node.scalar(key, parse)?;
        }
        Ok(())
    }

    fn finish(self) -> Result<(), Problem> {
        let Some(node) = self.node else { return Ok(()) };
        let is_known = |key: &str| {
            self.known
                .iter()
                .any(|known| known.eq_ignore_ascii_case(key))
        };
        match node.pairs("this section")?.find(|(key, _)| !is_known(key)) {
            None => Ok(()),
            Some((key, value)) => {
                let known = self.known.join(", ");
                Err(value.problem(format!("unknown key {key:?}; the keys here are {known}")))
            }
        }
    }
}
