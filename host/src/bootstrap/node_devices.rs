//! A node's devices, and which of them reach a peer. The nodes of a reactor share them.

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

use verbcore_core::channel::Layout;
use verbcore_core::connect::Role;

use super::path_check::{PathSpec, StreamEnds, first_source};
use crate::device::{Opened, ports, select, soft};
use crate::reactor::{DeviceId, Io};
use crate::{Context, DeviceChoice, Error, Options, PortInfo, Result};

/// The core counts them in a byte.
pub(crate) const MOST_DEVICES: u8 = u8::MAX;

pub(crate) struct NodeDevices {
    /// The RDMA devices, and then a software device for each address that has needed one.
    pub list: Vec<DeviceId>,
    pub descriptions: Vec<String>,
    pub rdma: usize,
    /// Why there is no usable RDMA device.
    because: Option<String>,
    /// Where the node listens, if the software device is to use that address whenever it can.
    own: Option<IpAddr>,
    options: Options,
}

impl NodeDevices {
    /// Opens the RDMA devices for [`NodeDevices::add_rdma`]. That is slow, so do not hold the lock.
    pub fn open(options: &Options, own: Option<IpAddr>) -> Result<(Self, Vec<Opened>)> {
        let (names, because) = select::rdma_names(options)?;
        let opened = names.iter().take(usize::from(MOST_DEVICES / 2)).map(|name| select::open_rdma(name, options));
        let because = because.map(|error| error.to_string());
        Ok((Self { because, own, ..Self::none(options) }, opened.collect::<Result<_>>()?))
    }

    pub fn none(options: &Options) -> Self {
        let options = Options { reactor: None, ..options.clone() };
        Self { list: Vec::new(), descriptions: Vec::new(), rdma: 0, because: None, own: None, options }
    }

    /// Leaves those in `opened` that the reactor has already.
    pub fn add_rdma(&mut self, io: &mut Io, opened: &mut Vec<Opened>) -> Result<()> {
        for own in std::mem::take(opened) {
            let (key, description) =
                (format!("{} {:?}", own.description, self.options.thunderbolt_library), own.description.clone());
            let device = match io.devices.share(&key) {
                Some(shared) => {
                    opened.push(own);
                    shared
                }
                None => io.add_device(own, Some(key))?,
            };
            self.rdma += 1;
            self.add(io, device, description)?;
        }
        Ok(())
    }

    /// Takes over a connection manager's device.
    pub fn add_context(&mut self, io: &mut Io, context: &Context) -> Result<()> {
        io.adopt(context.id(), true);
        self.add(io, context.id(), context.description().into()).map(drop)
    }

    fn add(&mut self, io: &Io, device: DeviceId, description: String) -> Result<usize> {
        self.list.push(device);
        self.descriptions.push(description);
        // A wrong option is this program's mistake, and no failure of a peer.
        Layout::best(&self.options.channel, &io.devices[device].opened.device.info().capabilities)?;
        Ok(self.list.len() - 1)
    }

    /// The ports to tell a peer of whose stream has the address `local`, and the devices that have them.
    pub fn offer(&mut self, io: &mut Io, local: SocketAddr) -> Result<(Vec<PortInfo>, Range<usize>)> {
        let because = match (self.rdma > 0).then(|| self.usable_ports(io, 0..self.rdma)) {
            Some(Ok(ports)) => return Ok((ports, 0..self.rdma)),
            Some(Err(unusable)) => Some(select::fall_back(unusable, None, &self.options)?.to_string()),
            None => self.because.clone(),
        };
        let software = self.software(io, local, because)?;
        Ok((self.usable_ports(io, software.clone())?, software))
    }

    /// The devices for a peer that has answered an offer with its own ports.
    pub fn choose(
        &mut self,
        io: &mut Io,
        local: SocketAddr,
        (ours, devices): (Vec<PortInfo>, Range<usize>),
        theirs: &[PortInfo],
    ) -> Result<Range<usize>> {
        let (is_rdma, address) = (devices.start < self.rdma, select::address_towards(local, theirs, &self.options));
        match select::why_software(&ours, theirs, &self.options).filter(|_| is_rdma) {
            None if is_rdma || address == local => Ok(devices),
            because => self.software(io, address, because.or(self.because.clone())),
        }
    }

    /// The device that a first attempt will use, and this side's part in checking its path.
    pub fn path_spec(
        &self,
        io: &Io,
        devices: Range<usize>,
        theirs: &[PortInfo],
        (role, stream): (Role, StreamEnds),
    ) -> Result<(DeviceId, PathSpec)> {
        let ours = self.usable_ports(io, devices.clone())?;
        let (place, source) = first_source(&ours, theirs, role).unwrap_or((0, ours[0].gids[0].slot));
        let has_port = |device: &&DeviceId| io.devices[**device].opened.device.info().name == ours[place].device;
        let device = *self.list[devices.clone()].iter().find(has_port).unwrap_or(&self.list[devices.start]);
        let (links, Options { connect, timeout, .. }) = (io.devices[device].opened.device.links(), &self.options);
        Ok((
            device,
            PathSpec {
                port: ours[place].number,
                source,
                links,
                may_probe: true,
                stream,
                connect: *connect,
                timeout: *timeout,
            },
        ))
    }

    /// The usable ports of the RDMA devices, each with the index of its device.
    pub fn nic_ports(&self, io: &Io) -> Vec<(usize, PortInfo)> {
        let ports_of = |device| self.usable_ports(io, device..device + 1).unwrap_or_default();
        (0..self.rdma).flat_map(|device| ports_of(device).into_iter().map(move |port| (device, port))).collect()
    }

    fn usable_ports(&self, io: &Io, devices: Range<usize>) -> Result<Vec<PortInfo>> {
        let ports = self.list[devices].iter().flat_map(|device| ports::of_device(&*io.devices[*device].opened.device));
        ports::offer(ports.flatten().collect(), &self.options.filter())
    }

    fn software(&mut self, io: &mut Io, mut address: SocketAddr, because: Option<String>) -> Result<Range<usize>> {
        let is_alike =
            |own: &IpAddr| (own.is_ipv4(), own.is_loopback()) == (address.is_ipv4(), address.ip().is_loopback());
        let mut options = self.options.clone();
        address.set_ip(match options.device {
            DeviceChoice::SoftAt(ip) => ip,
            _ => self.own.filter(is_alike).unwrap_or(address.ip()),
        });
        address.set_port(options.address.port());
        options.address = address;
        let Options { udp_ports, links, pcap, batching, hold_acks, socket_buffer, limits, .. } = &options;
        // Where there may be no second port, the first user's limits must do for all.
        let limits = (address.port() == 0 && udp_ports.is_none()).then_some(limits);
        let key = match &options.device {
            raw @ DeviceChoice::SoftEthernet { .. } => format!("{:?}", (raw, pcap, hold_acks)),
            _ => format!("{:?}", (address, udp_ports, links, pcap, batching, hold_acks, socket_buffer, limits)),
        };
        let known = self.list.iter().position(|device| io.devices[*device].key.as_ref() == Some(&key));
        let index = match known {
            Some(index) => index,
            None if self.list.len() == usize::from(MOST_DEVICES) => {
                let expected = "one of the first 255 of this host's addresses that peers have used";
                return Err(Error::Setting { name: "the address", value: address.ip().to_string(), expected });
            }
            None => {
                let device =
                    io.devices.share(&key).map_or_else(|| io.add_device(soft::open(&options, None)?, Some(key)), Ok)?;
                let description = soft::describe(&io.devices[device].opened.device, because.as_ref().map(|it| it as _));
                self.add(io, device, description)?
            }
        };
        Ok(index..index + 1)
    }

    pub fn has_failed(&self, io: &Io) -> bool {
        self.list.iter().any(|device| io.devices[*device].has_failed)
    }

    pub fn release(&mut self, io: &mut Io) {
        self.list.drain(..).for_each(|device| io.release_device(device));
    }
}
