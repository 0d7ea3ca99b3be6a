//! What is made of the outcomes: a row for each, or the patches that they call for.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    net::{Ipv4Addr, SocketAddr},
};

use super::{Setting, print::Printer, replay::Outcome};
use crate::{
    core::{
        catalog::ServicePort,
        decide::{
            Destination, Place,
            advice::{Carried, Traffic},
            places,
        },
    },
    tools::{
        Format,
        meshes::{Harm, Mesh},
        output,
        tap::{Filter, suggest},
    },
};

pub struct Report {
    pub format: Format,
    /// How to call kubectl, if patches are asked for.
    pub kubectl: Option<String>,
    /// The other mesh that the patches must suit.
    pub mesh: Option<Mesh>,
}

pub struct Sink<'a> {
    report: &'a Report,
    setting: &'a Setting,
    printer: Printer<Box<dyn Write>>,
    carried: BTreeMap<SocketAddr, Carried>,
    harms: BTreeMap<Place, Harm>,
    count: usize,
    /// Where bytes go that have no address of their own.
    pub service_port: Option<ServicePort<'a>>,
}

impl Report {
    pub fn sink<'a>(&'a self, setting: &'a Setting) -> Sink<'a> {
        let printer = Printer::new(Box::new(output::stdout()) as Box<dyn Write>, self.format);
        Sink {
            report: self,
            setting,
            printer,
            carried: BTreeMap::new(),
            harms: BTreeMap::new(),
            count: 0,
            service_port: None,
        }
    }
}

impl Sink<'_> {
    pub fn add(&mut self, outcome: Outcome) -> io::Result<()> {
        self.count += 1;
        if self.report.kubectl.is_none() {
            return self.printer.add(outcome);
        }
        let Some(content) = outcome.content() else {
            return Ok(());
        };
        let count = |carried: &mut Carried| *carried.entry(content.to_owned()).or_default() += 1;
        let of_service = self
            .service_port
            .map(|port| (Ipv4Addr::UNSPECIFIED, port.number).into());
        if let Some(destination) = outcome.destination.or(of_service) {
            count(self.carried.entry(destination).or_default());
        }
        if let Some(mesh) = outcome.mesh.as_ref().filter(|mesh| mesh.is_harmful())
            && let Some(place) = &mesh.place
        {
            let harm = self.harms.entry(place.clone()).or_default();
            count(&mut harm.carried);
            harm.server_spoke_first |= mesh.server_spoke_first;
        }
        Ok(())
    }

    /// Returns how many connections it has been given.
    pub fn finish(self) -> io::Result<usize> {
        let Some(kubectl) = &self.report.kubectl else {
            return self.printer.finish().map(|()| self.count);
        };
        let traffic = self.carried.into_iter().map(|(destination, carried)| {
            let to = self
                .service_port
                .map_or(Destination::Address(destination), Destination::Service);
            let decision = self.setting.decide(to);
            Traffic {
                destination,
                handling: decision.handling,
                reason: decision.reason,
                carried,
                other_before: false,
                places: places(&self.setting.catalog, to),
            }
        });
        let traffic: Vec<_> = traffic.collect();
        let remedies = self
            .setting
            .mesh
            .as_ref()
            .map(|mesh| mesh.remedies(&self.harms, kubectl));
        let mesh = self.report.mesh.zip(remedies.as_deref());
        suggest::print(
            &traffic,
            &Filter::default(),
            mesh,
            kubectl,
            self.report.format,
        )?;
        Ok(self.count)
    }
}
