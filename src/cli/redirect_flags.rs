//! The flags of `portwise redirect` that shape the rules.
//!
//! clap supplies the help, the completions and the usage errors. Each value is read by
//! [`RedirectArgs::set`], as it is when the CNI agent or the catalog finds it in a pod's spec.

use clap::{Arg, ArgAction, ArgMatches, Command, error::ErrorKind};

use strum::VariantArray;

use crate::core::{
    config::sidecar_spec::{ArgumentError, RedirectArgs, RedirectFlag},
    model::sidecar,
};

pub struct RuleFlags {
    pub args: RedirectArgs,
}

impl clap::Args for RuleFlags {
    fn augment_args(command: Command) -> Command {
        command.args(RedirectFlag::VARIANTS.iter().copied().map(describe))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for RuleFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        match read(matches) {
            Ok(args) => Ok(Self { args }),
            Err(error) => Err(clap::Error::raw(ErrorKind::ValueValidation, error)),
        }
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

fn read(matches: &ArgMatches) -> Result<RedirectArgs, ArgumentError> {
    let mut args = RedirectArgs::default();
    for &flag in RedirectFlag::VARIANTS {
        let name = flag.into_str();
        if flag != RedirectFlag::Wait {
            for value in matches.get_many::<String>(name).unwrap_or_default() {
                args.set(flag, Some(value))?;
            }
        } else if matches.get_flag(name) {
            args.set(flag, None)?;
        }
    }
    Ok(args)
}

fn describe(flag: RedirectFlag) -> Arg {
    let arg = Arg::new(flag.into_str()).long(flag.into_str());
    // A value is tried at once, so that clap's error can name the flag.
    let check = move |value: &str| {
        RedirectArgs::default().set(flag, Some(value))?;
        Ok::<_, ArgumentError>(value.to_owned())
    };
    let single = |name| arg.clone().value_name(name).value_parser(check);
    let list = |name| single(name).action(ArgAction::Append).value_delimiter(',');
    match flag {
        RedirectFlag::Wait => arg
            .action(ArgAction::SetTrue)
            .help("Change nothing, but wait until the node's CNI agent has installed these rules"),
        RedirectFlag::ProxyUid => single("UID").help(format!(
            "The user that the proxy runs as, whose connections are not redirected [default: {}]",
            sidecar::UID
        )),
        RedirectFlag::InboundPort => single("PORT").help(format!(
            "The port of the proxy's --inbound listener [default: {}]",
            sidecar::INBOUND_PORT
        )),
        RedirectFlag::OutboundPort => single("PORT").help(format!(
            "The port of the proxy's --outbound listener [default: {}]",
            sidecar::OUTBOUND_PORT
        )),
        RedirectFlag::HealthPort => single("PORT").help(format!(
            "The port of the proxy's --health listener, which is not redirected [default: {}]",
            sidecar::HEALTH_PORT
        )),
        RedirectFlag::MeshPort => single("PORT")
            .help("The port of the proxy's --mesh-port listener, which is not redirected either"),
        RedirectFlag::MeshPortAccess => single("ACCESS")
            .requires(RedirectFlag::MeshPort.into_str())
            .help(
                "Which ports a tunnel to the mesh port may name: knock, for those that the client \
                 can also reach directly; open, for all; or closed, for none [default: knock]",
            ),
        RedirectFlag::SourceAddress => single("WHOSE").help(
            "Whose address the application sees as its client's: client or pod [default: client]",
        ),
        RedirectFlag::SkipInboundPorts => list("PORTS")
            .help("Local ports that are reached without the proxy, such as 22,9000-9100"),
        RedirectFlag::SkipOutboundPorts => {
            list("PORTS").help("Remote ports that are reached without the proxy")
        }
        RedirectFlag::SkipInboundCidrs => list("CIDRS")
            .help("Clients that come in without the proxy, such as 10.8.0.0/16,fd00::/8"),
        RedirectFlag::SkipOutboundCidrs => {
            list("CIDRS").help("Destinations that are reached without the proxy")
        }
    }
}
