//! What is made of the outcomes: a row for each, or the patches that they call for.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    net::SocketAddr,
};

use super::{Setting, print::Printer, replay::Outcome};
use crate::{
    core::decide::{
        Destination,
        advice::{Carried, Traffic},
        places,
    },
    tools::{
        Format,
        meshes::Mesh,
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
    count: usize,
}

impl Report {
    pub fn sink<'a>(&'a self, setting: &'a Setting) -> Sink<'a> {
        let printer = Printer::new(Box::new(output::stdout()) as Box<dyn Write>, self.format);
        Sink { report: self, setting, printer, carried: BTreeMap::new(), count: 0 }
    }
}

impl Sink<'_> {
    pub fn add(&mut self, outcome: Outcome) -> io::Result<()> {
        self.count += 1;
        if self.report.kubectl.is_none() {
            return self.printer.add(outcome);
        }
        if let Some((destination, content)) = outcome.destination.zip(outcome.content()) {
            *self.carried.entry(destination).or_default().entry(content.to_owned()).or_default() +=
                1;
        }
        Ok(())
    }

    /// Returns how many connections it has been given.
    pub fn finish(self) -> io::Result<usize> {
        let Some(kubectl) = &self.report.kubectl else {
            return self.printer.finish().map(|()| self.count);
        };
        let traffic = self.carried.into_iter().map(|(destination, carried)| {
            let to = Destination::Address(destination);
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
        suggest::print(
            &traffic,
            &Filter::default(),
            self.report.mesh,
            kubectl,
            self.report.format,
        )?;
        Ok(self.count)
    }
}
