//! What is made of the connections: a row for each, or the patches that they call for.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    net::{Ipv4Addr, SocketAddr},
};

use super::{print::FlowPrinter, replay::ProxySettings, report::FlowReport};
use crate::{
    core::{
        admin::{Carried, Traffic},
        catalog::ServicePort,
        decide::{Destination, Place, places},
    },
    tools::{
        meshes::Harm,
        output::{self, Format},
        suggest::{self, Suggestions},
    },
};

pub struct SniffOutput {
    pub format: Format,
    /// With `--suggest`, how the patches call kubectl.
    pub suggest_with: Option<String>,
}

pub struct Sink<'a> {
    /// The destination of bytes that have no address of their own.
    pub service_port: Option<ServicePort<'a>>,
    output: &'a SniffOutput,
    settings: &'a ProxySettings,
    printer: FlowPrinter<Box<dyn Write>>,
    carried: BTreeMap<SocketAddr, Carried>,
    harms: BTreeMap<Place, Harm>,
}

impl<'a> Sink<'a> {
    pub fn new(output: &'a SniffOutput, settings: &'a ProxySettings) -> Self {
        Self {
            service_port: None,
            output,
            settings,
            printer: FlowPrinter::new(Box::new(output::stdout()), output.format),
            carried: BTreeMap::new(),
            harms: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, flow: FlowReport) -> io::Result<()> {
        if self.output.suggest_with.is_none() {
            return self.printer.add(flow);
        }
        self.count(&flow);
        Ok(())
    }

    pub fn finish(self) -> io::Result<()> {
        match &self.output.suggest_with {
            Some(kubectl) => {
                suggest::print(&self.suggestions(kubectl), kubectl, self.output.format)
            }
            None => self.printer.finish(),
        }
    }

    fn count(&mut self, flow: &FlowReport) {
        let Some(protocol) = flow.content() else {
            return;
        };
        let add_to = |carried: &mut Carried| *carried.entry(protocol.to_owned()).or_default() += 1;
        let of_service = self
            .service_port
            .map(|port| SocketAddr::from((Ipv4Addr::UNSPECIFIED, port.number)));
        if let Some(destination) = flow.destination.or(of_service) {
            add_to(self.carried.entry(destination).or_default());
        }
        if let Some(mesh) = flow.harm()
            && let Some(place) = &mesh.place
        {
            let harm = self.harms.entry(place.clone()).or_default();
            add_to(&mut harm.carried);
            harm.server_spoke_first |= mesh.server_spoke_first;
        }
    }

    fn suggestions(&self, kubectl: &str) -> Suggestions {
        let mut traffic = Vec::new();
        for (&destination, carried) in &self.carried {
            let to = match self.service_port {
                Some(port) => Destination::Service(port),
                None => Destination::Address(destination),
            };
            let decision = self.settings.decide(to);
            traffic.push(Traffic {
                destination,
                handling: decision.handling,
                reason: decision.reason,
                carried: carried.clone(),
                other_before: false,
                places: places(&self.settings.catalog, to),
            });
        }
        let mut suggestions = Suggestions::new(&traffic, |_| true);
        if let Some(other) = &self.settings.mesh {
            suggestions.adapt_to(other.mesh, other.remedies(&self.harms, kubectl));
        }
        suggestions
    }
}
