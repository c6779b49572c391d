//! Opens this rank's devices, and learns every rank's ports.

use verbcore_core::gid::{Filter, rank};
use verbcore_core::types::LinkLayer;

use super::fields::{parse_verdict, verdict_to_bytes};
use super::rendezvous::{Rendezvous, malformed};
use super::topology::LARGEST_MESH;
use super::{Launch, cannot_start};
use crate::device::{ports, select, soft};
use crate::{Context, DeviceChoice, Options, PortInfo, Result};

/// The most devices that one rank uses.
pub(super) const MOST_DEVICES: usize = 16;

/// A device's usable ports, or why it has none.
pub(super) type Listing = Result<Vec<PortInfo>, String>;

/// An open device, and its usable ports.
type Offered = (Vec<PortInfo>, Context);

fn offered(context: Context, options: &Options) -> Result<Offered> {
    Ok((ports::offer(context.ports()?, &options.filter())?, context))
}

pub(super) struct Inventory {
    /// For each rank, each of its devices.
    pub listings: Vec<Vec<Listing>>,
    /// This rank's, in the same order.
    pub contexts: Vec<Option<Context>>,
}

impl Inventory {
    pub fn take(rendezvous: &mut Rendezvous, launch: &Launch, options: &Options) -> Result<Self> {
        let mut options = options.clone();
        options.address.set_ip(rendezvous.address);
        let is_free = launch.devices.is_none() && options.device == DeviceChoice::Auto;
        let choices = match &launch.devices {
            Some(file) => file.devices(launch.rank).cloned().collect(),
            None if is_free => rdma_devices(
                &ports::offer(select::survey_rdma(&options).ports, &options.gid_filter).unwrap_or_default(),
            ),
            None if matches!(options.device, DeviceChoice::AnyOf(_)) => {
                let usable = select::listed_ports(&options)?;
                options.gid_filter = options.filter();
                rdma_devices(&usable)
            }
            None => vec![options.device.clone()],
        };
        let open = |device| {
            let options = Options { device, ..options.clone() };
            offered(Context::open(&options)?, &options)
        };
        let inventory = Self::share(rendezvous, launch, choices.into_iter().map(open).collect())?;
        let Some(because) = launch.devices.is_none().then(|| inventory.why_software()).flatten() else {
            return Ok(inventory);
        };
        // Every rank has found the same, and those that have the choice change.
        let Self { mut listings, contexts } = inventory;
        let own = listings.swap_remove(launch.rank);
        let devices = if is_free && !is_software(&own) {
            vec![
                soft::open(&options, Some(&because))
                    .and_then(|opened| offered(Context::new(opened, &options)?, &options)),
            ]
        } else {
            own.into_iter().zip(contexts).filter_map(|(ports, context)| Some(Ok((ports.ok()?, context?)))).collect()
        };
        Self::share(rendezvous, launch, devices)
    }

    fn share(rendezvous: &mut Rendezvous, launch: &Launch, devices: Vec<Result<Offered>>) -> Result<Self> {
        let (mut fields, mut contexts) = (vec![terms(launch).to_vec()], Vec::new());
        let is_only = launch.devices.is_none() && devices.len() == 1;
        for usable in devices {
            match usable {
                // With no other, this rank is of no use, and its own error says most.
                Err(error) if is_only => return Err(error),
                _ => fields.push(verdict_to_bytes(usable.as_ref().map(|(ports, _)| ports::to_bytes(ports)))),
            }
            contexts.push(usable.ok().map(|(_, context)| context));
        }
        let gathered = rendezvous.gather(&fields, &mut || ())?;
        let mut listings = Vec::new();
        for (rank, fields) in gathered.iter().enumerate() {
            let expected = launch.devices.as_ref().map(|file| file.devices(rank).count());
            let (terms, devices) = fields.split_first().ok_or_else(|| malformed(rank))?;
            compare_terms(rank, terms, gathered[0].first().ok_or_else(|| malformed(0))?)?;
            if devices.len() > MOST_DEVICES || expected.is_some_and(|count| count != devices.len()) {
                return Err(malformed(rank));
            }
            let parse = |field: &Vec<u8>| match parse_verdict(field) {
                Ok(bytes) => ports::parse(&bytes).map(Ok).map_err(|_| malformed(rank)),
                Err(words) => Ok(Err(words)),
            };
            listings.push(devices.iter().map(parse).collect::<Result<_>>()?);
        }
        Ok(Self { listings, contexts })
    }

    /// Whether some ranks have RDMA devices that are of no use to the group, and why.
    fn why_software(&self) -> Option<String> {
        let ports: Vec<_> = self.listings.iter().map(|listings| usable_ports(listings, |_| true).0).collect();
        if let Some(rank) = self.listings.iter().position(|listings| is_software(listings)) {
            let is_mixed = !self.listings.iter().all(|listings| is_software(listings));
            return is_mixed.then(|| format!("rank {rank} has no usable RDMA port, or was told to use none"));
        }
        let mut pairs = (1..ports.len().min(LARGEST_MESH)).flat_map(|high| (0..high).map(move |low| (low, high)));
        if let Some((low, high)) = pairs.find(|(low, high)| select::is_same_mac(&ports[*low], &ports[*high])) {
            return Some(format!("rank {low} and rank {high} are on one Mac, where Thunderbolt does not reach"));
        }
        // Two Macs that are not neighbours need not have addresses of one kind.
        let is_cabled = |ports: &[PortInfo]| ports.iter().any(is_one_cable);
        let pairs = (1..ports.len()).filter(|_| !ports.iter().all(|ports| is_cabled(ports)));
        pairs.into_iter().find_map(|peer| {
            let error = rank(&ports[0], Some(&ports[peer]), &Filter::default()).err()?;
            Some(format!("the RDMA ports of rank 0 cannot reach those of rank {peer}: {error}"))
        })
    }
}

/// Whether the port reaches one other port at most, which no table can tell.
pub(super) fn is_one_cable(port: &PortInfo) -> bool {
    port.link_layer == LinkLayer::Thunderbolt
}

/// The ports of those devices that `is_wanted`, and the place of each one's device.
pub(super) fn usable_ports(listings: &[Listing], is_wanted: impl Fn(usize) -> bool) -> (Vec<PortInfo>, Vec<usize>) {
    let devices = listings.iter().enumerate().filter(|(device, _)| is_wanted(*device));
    devices.flat_map(|(device, listing)| listing.iter().flatten().map(move |port| (port.clone(), device))).unzip()
}

pub(super) fn is_software(listings: &[Listing]) -> bool {
    listings.iter().flatten().flatten().all(|port| port.device.as_str() == "soft")
}

/// The devices of these ports. With none it is `Auto`, which says why it falls back.
fn rdma_devices(usable: &[PortInfo]) -> Vec<DeviceChoice> {
    let mut names = ports::devices_best_first(usable, &Filter::default());
    names.truncate(MOST_DEVICES);
    names.sort();
    let choices: Vec<_> = names.into_iter().map(DeviceChoice::Named).collect();
    if choices.is_empty() { vec![DeviceChoice::Auto] } else { choices }
}

/// What all ranks must have in common.
fn terms(launch: &Launch) -> [u8; 7] {
    let topology = launch.topology.map_or(0, |topology| topology as u8 + 1);
    let [a, b, c, d] = launch.devices.as_ref().map_or(0, super::DeviceFile::digest).to_be_bytes();
    [cfg!(target_endian = "big").into(), topology, launch.devices.is_some().into(), a, b, c, d]
}

fn compare_terms(rank: usize, terms: &[u8], leaders: &[u8]) -> Result<()> {
    let what = match terms.iter().zip(leaders).position(|(own, leaders)| own != leaders) {
        None => return Ok(()),
        Some(0) => "byte orders",
        Some(1) => "topologies",
        Some(_) => "device files",
    };
    Err(cannot_start(format!("rank {rank} and rank 0 have different {what}; start all ranks with the same")))
}
