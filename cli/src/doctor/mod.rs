//! `verbcore doctor`: which port and GID would be used, and why.

mod cluster;
mod diagnosis;
mod input;
mod json;
mod settings;
mod text;

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use cluster::Cluster;
use diagnosis::Diagnosis;
use input::{Failure, FileNote, STANDARD_INPUT};
use serde_json::{Value, json};
use verbcore::gid::Filter;
use verbcore_cli::tables::{Host, Port};

use crate::device_argument::DeviceArgument;
use crate::stdio::Output;
use crate::{Usage, host, tell};

#[derive(clap::Args)]
pub struct Arguments {
    /// A file with the output of `verbcore devices --json`, `show_gids` or `ibv_devinfo -v`, from one host or from
    /// pdsh, clush or `srun -l`; - is standard input [default: this host]
    local: Option<PathBuf>,
    /// The same for the other end, or for the other hosts
    peer: Vec<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    device: DeviceArgument,
}

/// What is printed, in both forms.
struct Answer {
    text: Vec<u8>,
    json: Value,
    failure: Option<Failure>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (mut notes, mut absent) = (Vec::new(), Vec::new());
    let mut answer = examine(arguments, &mut notes, &mut absent).or_else(|error| {
        error.downcast().map(|failure| Answer { text: Vec::new(), json: json!({}), failure: Some(failure) })
    })?;
    if arguments.json {
        if let Some(Failure { code, message }) = &answer.failure {
            (answer.json["error"], answer.json["message"]) = (json!(code), json!(message));
        }
        answer.json["notes"] = notes.iter().map(FileNote::to_json).collect();
        if !absent.is_empty() {
            answer.json["absent_devices"] = json!(absent);
        }
        writeln!(Output, "{}", answer.json)?;
    } else {
        Output.write_all(&answer.text)?;
    }
    // The notes come last, so that a long answer does not push them off the screen.
    notes.iter().for_each(|note| tell(format_args!("{note}")));
    absent.iter().for_each(|name| tell(format_args!("no device, port or interface in the table is called {name}")));
    answer.failure.map_or(Ok(()), |failure| Err(failure.into()))
}

fn examine(arguments: &Arguments, notes: &mut Vec<FileNote>, absent: &mut Vec<String>) -> Result<Answer> {
    let paths: Vec<_> = arguments.local.iter().chain(&arguments.peer).collect();
    if paths.iter().filter(|path| path.as_os_str() == STANDARD_INPUT).count() > 1 {
        return Err(Usage("standard input can hold only one end's table; name a file for the other".into()).into());
    }
    let options = arguments.device.options()?;
    let filter = options.filter();
    let mut hosts = Vec::new();
    for path in &paths {
        hosts.extend(input::load(path, notes)?);
    }
    let is_pair = paths.len() == 2 && matches!(hosts[..], [Host { ports: Ok(_), .. }, Host { ports: Ok(_), .. }]);
    *absent = absent_devices(&filter, if is_pair { &hosts[..1] } else { &hosts });
    match &hosts[..] {
        [] => {
            let unavailable =
                |error: verbcore::Error| Failure { code: "device-unavailable", message: error.to_string() };
            for_pair(&host::ports(&options).map_err(unavailable)?, None, &filter)
        }
        [Host { ports: Ok(local), .. }] => for_pair(local, None, &filter),
        [Host { ports: Ok(local), .. }, Host { ports: Ok(peer), .. }] if is_pair => {
            for_pair(local, Some(peer), &filter)
        }
        _ => for_cluster(&hosts, &filter),
    }
}

/// The names in a list of devices that none of `hosts` has. The policy objects only if all are absent.
fn absent_devices(filter: &Filter, hosts: &[Host]) -> Vec<String> {
    let ports = || hosts.iter().flat_map(|host| host.ports.iter().flatten());
    let names = filter.devices.iter().flat_map(|list| list.iter());
    let (present, absent): (Vec<_>, Vec<_>) = names.partition(|name| ports().any(|port| name.matches(port)));
    absent.iter().filter(|_| !present.is_empty()).map(ToString::to_string).collect()
}

fn for_pair(local: &[Port], peer: Option<&[Port]>, filter: &Filter) -> Result<Answer> {
    let Diagnosis { choices, left_out } = Diagnosis::new(local, peer, filter);
    let mut text = Vec::new();
    Ok(match choices {
        Ok(choices) => {
            text::write_choices(&mut text, &choices, &left_out)?;
            Answer { text, json: json::report(&choices, &left_out), failure: None }
        }
        Err(error) => {
            text::write_left_out(&mut text, &left_out)?;
            Answer { text, json: json!({}), failure: Some(error.into()) }
        }
    })
}

fn for_cluster(hosts: &[Host], filter: &Filter) -> Result<Answer> {
    let cluster = Cluster::new(hosts, filter)?;
    let mut text = Vec::new();
    cluster::write_text(&mut text, &cluster)?;
    Ok(Answer { text, json: cluster::to_json(&cluster), failure: cluster.failure() })
}
