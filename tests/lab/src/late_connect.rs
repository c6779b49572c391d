//! Opens a device, changes the network, and only then connects and moves checked data.

use anyhow::{Context as _, Result, ensure};
use verbcore::{
    Access, Completion, ConnectOptions, Device, Listener, Options, Peer, QpSpec, RemoteAddress, SendRequest, Status,
    Transport, allocate,
};

use crate::guest;

/// Several packets at any MTU.
const LENGTH: u32 = 10_001;

#[derive(clap::Args)]
pub struct Arguments {
    /// The listener's address
    address: String,
    /// Be the listener
    #[arg(long)]
    listen: bool,
    /// Arguments for one run of `ip`, between opening and connecting
    #[arg(long)]
    ip: Vec<String>,
}

/// Prints the slot that the GID had at first, the one that was used, and the MTU.
pub fn run(Arguments { address, listen, ip }: &Arguments) -> Result<()> {
    let options = Options::from_env()?;
    let mut peer =
        if *listen { Listener::bind(address, &options)?.accept()? } else { Peer::connect(address, &options)? };
    let mut device = peer.open_device()?;
    let at_first = device.ports()?;
    let pd = device.create_pd()?;
    let cq = device.create_cq(2)?;
    let qp = device.create_qp(&QpSpec::new(Transport::Rc, pd, cq, 1))?;
    let mr = device.register(pd, allocate(2 * LENGTH as usize)?, Access::LOCAL_WRITE | Access::REMOTE_READ)?;
    let bytes_of =
        |listener: bool| -> Vec<u8> { (0..LENGTH).map(|at| (at % 251) as u8 ^ u8::from(listener)).collect() };
    device.write_region(mr, 0, &bytes_of(*listen))?;

    for arguments in ip {
        guest::ip(arguments)?;
    }
    if !ip.is_empty() {
        // The kernel changes the table a moment after the address.
        let moved = |now: Vec<verbcore::PortInfo>| now != at_first && now[0].gids.len() >= at_first[0].gids.len();
        guest::eventually("the GID table to change", || Ok(moved(device.ports()?).then_some(())))?;
    }
    let agreement = peer.connect_qp(&mut device, qp, &ConnectOptions::default())?;

    peer.send(&device.region(mr)?.remote.to_bytes())?;
    let remote = RemoteAddress::from_bytes(&peer.receive()?).context("not an address")?;
    device.post_send(qp, &[SendRequest::read(0, mr.slice(LENGTH as usize, LENGTH), remote)])?;
    let mut done = [Completion::default()];
    ensure!(device.wait(cq, &mut done, guest::PATIENCE)? == 1 && done[0].status == Status::Success, "{done:?}");
    let mut fetched = vec![0; LENGTH as usize];
    device.read_region(mr, LENGTH as usize, &mut fetched)?;
    ensure!(fetched == bytes_of(!listen), "the data is wrong");
    peer.send(b"done")?;
    peer.receive()?;

    let (name, source) = (device.info().name, agreement.local.source);
    let was = at_first[0].gids.iter().find(|entry| entry.slot.gid == source.gid).context("a new GID was used")?;
    println!(
        "{name}: {} was in slot {}, and is used from slot {}, MTU {}",
        source.gid, was.slot.index, source.index, agreement.mtu
    );
    Ok(())
}
