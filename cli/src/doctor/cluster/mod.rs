//! Three or more hosts, or several in one file: which pairs cannot connect, and which hosts differ.

mod differences;
mod host_settings;
mod pairs;
mod ranges;
mod report;

use std::collections::BTreeMap;

use differences::Difference;
use pairs::{Finding, Member};
pub use report::{to_json, write_text};
use verbcore::gid::{self, Filter};
use verbcore_cli::tables::Host;

use super::diagnosis::Route;
use super::input::Failure;
use super::settings::Settings;

/// Hosts' names.
type Names<'a> = Vec<&'a str>;

pub struct Cluster<'a> {
    hosts: Names<'a>,
    /// The hosts that connect to none, or that printed no table.
    unusable: BTreeMap<Failure, Names<'a>>,
    has_unread_host: bool,
    cannot_connect: Vec<Finding<'a>>,
    warnings: Vec<Finding<'a>>,
    differences: Vec<Difference<'a>>,
    /// With the commonest first.
    settings: Vec<(Settings, Names<'a>)>,
    /// One pair of hosts of the commonest kind, and their best route.
    example: Option<([&'a str; 2], Route<'a>)>,
}

impl<'a> Cluster<'a> {
    /// `filter` applies to every host.
    pub fn new(hosts: &'a [Host], filter: &Filter) -> Result<Self, Failure> {
        let (mut members, mut unusable) = (Vec::new(), BTreeMap::<Failure, Names<'a>>::new());
        for Host { name, ports } in hosts {
            let ports = ports.as_ref().map_err(|error| Failure { code: error.code(), message: error.to_string() });
            match ports.and_then(|ports| Ok(gid::rank(ports, None, filter).map(|_| ports)?)) {
                Ok(ports) => members.push(Member::new(name.as_str(), ports, filter)),
                Err(failure) => unusable.entry(failure).or_default().push(name.as_str()),
            }
        }
        let pairs = pairs::judge(&members)?;

        let mut example = None;
        if let Some(&(member, partner)) = pairs.partners.first() {
            let best = gid::rank(member.ports, Some(&partner.usable), filter)?.best();
            example = Some(([member.name, partner.name], Route::new(best, member.ports, partner.ports)));
        }
        let settings = host_settings::find(&pairs.partners)?;

        Ok(Self {
            hosts: hosts.iter().map(|host| host.name.as_str()).collect(),
            unusable,
            has_unread_host: hosts.iter().any(|host| host.ports.is_err()),
            cannot_connect: pairs.failures,
            warnings: pairs.warnings,
            differences: differences::find(hosts, filter),
            settings,
            example,
        })
    }

    /// How many pairs of hosts there are, and how many of them are not known to connect.
    fn count_pairs(&self) -> (usize, usize) {
        let usable = self.hosts.len() - self.unusable.values().map(Vec::len).sum::<usize>();
        let all = pairs::among(self.hosts.len());
        (all, all - pairs::among(usable) + self.cannot_connect.iter().map(Finding::pairs).sum::<usize>())
    }

    /// The first cause, if any pair cannot connect.
    pub fn failure(&self) -> Option<Failure> {
        let cause = self.unusable.keys().chain(self.cannot_connect.iter().map(|finding| &finding.cause)).next()?;
        let (all, failing) = self.count_pairs();
        let proviso = if self.has_unread_host { ", or lack a table to tell by" } else { "" };
        Some(Failure {
            code: cause.code,
            message: format!("{failing} of {all} pairs of hosts cannot connect{proviso}"),
        })
    }
}
