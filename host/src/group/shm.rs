//! Gives a rank that has NICs one more device, which reaches its neighbours on the same host by the shm link.
//!
//! Comparing hosts only finds the pairs that are worth a trial. That device has no other link, so the trial
//! passes only through shared memory. If it fails, the pair goes on to its NICs.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::cabling::Cabling;
use super::handle::GroupHandle;
use super::inventory::{Listing, is_software};
use super::rendezvous::{Rendezvous, malformed};
use super::{Launch, cannot_start};
use crate::device::{ports, soft};
use crate::{ConnectOptions, Context, DeviceChoice, Options, Result};

/// All ranks call it together. Returns this rank's device, if it has opened one. Its place follows those in `listings`.
pub(super) fn propose_cables(
    rendezvous: &mut Rendezvous,
    launch: &Launch,
    options: &Options,
    listings: &[Vec<Listing>],
    cabling: &mut Cabling<'_>,
) -> Result<Option<Context>> {
    let mut hops = cabling.known_hops();
    // A device file names every device. If one rank has the software device, so have all that may choose.
    if hops.is_empty() || launch.devices.is_some() || listings.iter().any(|listings| is_software(listings)) {
        return Ok(None);
    }
    let scope = if is_allowed(options) { scope() } else { None };
    let scopes = rendezvous.gather(scope.as_slice(), &mut || ())?;
    hops.retain(|[low, high]| !scopes[*low].is_empty() && scopes[*low] == scopes[*high]);
    if hops.is_empty() {
        return Ok(None);
    }

    let is_needed = hops.iter().any(|ranks| ranks.contains(&launch.rank));
    let opened = is_needed.then(|| open(options)).transpose();
    let opened = opened.inspect_err(|error| note!(Info, "ranks on this host are reached by a NIC: {error}"));
    let (context, offer) = opened.unwrap_or_default().unzip();
    let offers = rendezvous.gather(offer.as_slice(), &mut || ())?;
    for [low, high] in hops {
        let ([low_offer], [high_offer]) = (&offers[low][..], &offers[high][..]) else { continue };
        let end = |rank: usize, offer: &[u8]| -> Result<_> {
            let ports = ports::parse(offer).map_err(|_| malformed(rank))?;
            let devices = vec![listings[rank].len(); ports.len()];
            Ok((ports, devices))
        };
        cabling.prefer_shm([low, high], &[end(low, low_offer)?, end(high, high_offer)?])?;
    }
    Ok(context)
}

/// Whoever names a device gets that device.
fn is_allowed(options: &Options) -> bool {
    let filter = &options.gid_filter;
    let is_named = options.device != DeviceChoice::Auto
        || filter.device.is_some()
        || filter.devices.is_some()
        || filter.interface.is_some();
    // Opening the device would replace the capture file, only to find the link turned off.
    !is_named && options.links.shm && options.pcap.is_none()
}

/// Equal for the processes of one user in one network namespace of one running kernel. Only Linux has these files.
fn scope() -> Option<Vec<u8>> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = fs::metadata("/proc/thread-self/ns/net").ok()?.ino();
    Some(format!("{} {namespace} {}", boot.trim(), rustix::process::geteuid().as_raw()).into_bytes())
}

/// The device, and its ports as they are told to other ranks.
fn open(options: &Options) -> Result<(Context, Vec<u8>)> {
    let opened = soft::open_for_shm(options)?;
    if !opened.device.links().shm {
        return Err(cannot_start("faults are injected, or this process cannot have the shm link".into()));
    }
    let offer = ports::to_bytes(&ports::of_device(&*opened.device)?);
    Ok((Context::new(opened, options)?, offer))
}

/// A site's MTU and partition are those of its network. The software device has only the default partition.
pub(super) fn connect_options(mut options: ConnectOptions) -> ConnectOptions {
    let default = ConnectOptions::default();
    (options.max_mtu, options.pkey) = (default.max_mtu, default.pkey);
    options
}

/// Closes that device if no link is on it, because it would cost each turn two system calls. `links` has the device of each.
pub(super) fn close_if_unused(group: &mut GroupHandle, links: &[usize]) -> Result<()> {
    let place = group.contexts.len() - 1;
    if links.contains(&place) {
        return Ok(());
    }
    group.call(|driver, io| {
        driver.equipment.domains.forget(place);
        io.release_device(driver.equipment.devices.remove(place));
        Ok(())
    })?;
    group.contexts.pop();
    Ok(())
}
