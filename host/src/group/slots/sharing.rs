//! Gives every rank of a mesh on one host the slots of all others.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};

use verbcore_core::group::{Shape, Topology};
use verbcore_core::types::Gid;
use verbcore_core::verbs::LinkKind;
use verbcore_linux::shm::{OwnSlots, PeerSlots};

use super::Slots;
use crate::group::handle::GroupHandle;
use crate::group::rendezvous::Rendezvous;
use crate::link::shm::socket::{Address, Message, Socket};
use crate::{Result, os};

/// All ranks call it together, while their links are still trials. Either all get slots, or none does.
pub(in crate::group) fn share(
    rendezvous: &mut Rendezvous,
    group: &GroupHandle,
    shape: &Shape,
) -> Result<Option<Slots>> {
    if shape.topology() != Topology::Mesh || shape.size() == 1 {
        return Ok(None);
    }
    let has_only_shm = group.call(|driver, io| {
        let mut links =
            driver.trials.values().map(|link| io.device(driver.equipment.devices[link.device()]).statistics(link.qp()));
        Ok(links.all(|its| its.is_ok_and(|its| its.link == LinkKind::Shm)))
    })?;
    // A rank whose step has failed gives no field, and then all give up.
    let mut step = |field: Option<Vec<u8>>| -> Result<Option<Vec<Vec<u8>>>> {
        let gathered = rendezvous.gather(field.as_slice(), &mut || _ = group.handle.reactor.progress())?;
        Ok(gathered.into_iter().map(|mut fields| fields.pop()).collect())
    };
    let name: [u8; 16] = os::random()?;
    let opened = has_only_shm.then(|| logged(open(name))).flatten();
    let (Some(names), Some((listener, own, file))) = (step(opened.is_some().then(|| name.to_vec()))?, opened) else {
        return Ok(None);
    };
    let is_sent = logged(shape.neighbours().try_for_each(|peer| send(&names[peer], shape.rank(), &file)));
    if step(is_sent.map(|()| Vec::new()))?.is_none() {
        return Ok(None);
    }
    let peers = logged(receive_all(&listener, shape));
    let have_all = step(peers.is_some().then(Vec::new))?;
    Ok(have_all.and(peers).map(|peers| Slots {
        rank: shape.rank(),
        own,
        peers,
        published: 0,
        reduced: 0,
        announced: 0,
    }))
}

fn logged<T>(outcome: io::Result<T>) -> Option<T> {
    outcome.inspect_err(|error| note!(Info, "all-reduces use the channels, as no slots can be shared: {error}")).ok()
}

/// No device has port 0.
fn address(name: [u8; 16]) -> Address {
    Address { gid: Gid::new(name), port: 0 }
}

fn open(name: [u8; 16]) -> io::Result<(Socket, OwnSlots, OwnedFd)> {
    let (own, file) = OwnSlots::new()?;
    Ok((Socket::listen(address(name))?, own, file))
}

fn send(name: &[u8], rank: usize, file: &OwnedFd) -> io::Result<()> {
    let name = name.try_into().map_err(|_| ErrorKind::InvalidData)?;
    Socket::dial(address(name))?.send(Message::Share(rank as u64), Some(file.as_fd()))
}

/// All have been sent, so nothing is waited for.
fn receive_all(listener: &Socket, shape: &Shape) -> io::Result<Vec<PeerSlots>> {
    let receive = |_| match listener.accept()?.map(|caller| caller.receive()).transpose()?.flatten() {
        Some((Message::Share(rank), Some(file))) => Ok((rank as usize, PeerSlots::new(file)?)),
        _ => Err(io::Error::from(ErrorKind::InvalidData)),
    };
    let mut peers = shape.neighbours().map(receive).collect::<io::Result<Vec<_>>>()?;
    peers.sort_by_key(|(rank, _)| *rank);
    let are_all = peers.iter().map(|(rank, _)| *rank).eq(shape.neighbours());
    are_all.then(|| peers.into_iter().map(|(_, slots)| slots).collect()).ok_or(ErrorKind::InvalidData.into())
}
