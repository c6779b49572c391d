//! Address vectors, address handles and multicast.

use std::net::{IpAddr, Ipv4Addr};

use verbcore::internal::Reach;
use verbcore::qp::Path;
use verbcore::types::{Gid, GidSlot};

use super::object::{destroy, record};
use super::query::{GID_ENTRIES, check_port};
use crate::abi::cm::address_vector;
use crate::abi::objects::{AddressHandle, Context, Domain, Handle, QueuePair};
use crate::abi::requests::IBV_WC_GRH;
use crate::abi::sys::{ibv_ah_attr, ibv_gid, ibv_wc};
use crate::boundary::{Code, Failure, Ptr, Result, Status, call};
use crate::process::process;

/// What starts a UD receive.
type NetworkHeader = [u8; verbcore::verbs::UD_HEADER as usize];

/// As the kernel does for RoCEv2, it takes the route's hop limit in place of the program's.
pub fn path_of(attr: &ibv_ah_attr) -> Result<Path> {
    let (process, destination) = (process()?, Gid::new(attr.grh.dgid.raw));
    if attr.is_global == 0 {
        return Err(Failure::invalid(
            "RoCE needs is_global and a GID; give the program a GID index, as with `-g 0` or `-x 0`",
        ));
    }
    check_port(attr.port_num)?;
    Failure::at_most("sgid_index", attr.grh.sgid_index, GID_ENTRIES - 1)?;
    let (settings, peer) = (process.settings, destination.to_ip());
    if settings.site.reach == Reach::Host
        && !(peer.is_multicast() || peer.is_unspecified() || settings.host.contains(peer))
    {
        let cure = "open it with `verbcore run --interface NAME`";
        return Err(Failure::new(
            libc::ENETUNREACH,
            format!("{peer} is on another host, to which the device is closed; {cure}"),
        ));
    }
    let mut path = Path::new(GidSlot::new(0, process.gid), destination);
    path.traffic_class =
        if attr.grh.traffic_class == 0 { settings.options.connect.traffic_class } else { attr.grh.traffic_class };
    Ok(path)
}

fn create(pd: Ptr<Domain>, attr: &ibv_ah_attr) -> Result<Ptr<AddressHandle>> {
    let (&Domain { context, pd: domain, .. }, path) = (pd.get()?, path_of(attr)?);
    let ah = process()?.call(|_, device| device.create_ah(domain, &path))?;
    record(context, Handle::Ah(ah));
    Ok(Ptr::new(AddressHandle { context, pd, handle: ah.index() as u32, ah }))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_ah(pd: Ptr<Domain>, attr: Ptr<ibv_ah_attr>) -> Ptr<AddressHandle> {
    call("ibv_create_ah", || create(pd, attr.get()?))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_ah(ah: Ptr<AddressHandle>) -> Code {
    call("ibv_destroy_ah", || destroy(ah.get()?.context, Handle::Ah(ah.get()?.ah)).map(|_| ah.free()))
}

/// The way back to the sender of a UD message.
fn way_back(wc: Ptr<ibv_wc>, header: Ptr<NetworkHeader>, port: u8) -> Result<ibv_ah_attr> {
    check_port(port)?;
    let header = header.get()?;
    let (source, traffic_class): (IpAddr, _) = match (header[0] >> 4, header[20] >> 4) {
        _ if wc.get()?.wc_flags & IBV_WC_GRH == 0 => {
            return Err(Failure::invalid("the completion is not that of a UD receive"));
        }
        (6, _) => {
            (IpAddr::from(std::array::from_fn::<u8, 16, _>(|index| header[8 + index])), header[0] << 4 | header[1] >> 4)
        }
        (_, 4) => (Ipv4Addr::new(header[32], header[33], header[34], header[35]).into(), header[21]),
        _ => return Err(Failure::invalid("grh must point to the first 40 bytes of the receive")),
    };
    Ok(address_vector(source.into(), traffic_class))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_init_ah_from_wc(
    _: Ptr<Context>,
    port: u8,
    wc: Ptr<ibv_wc>,
    grh: Ptr<NetworkHeader>,
    attr: Ptr<ibv_ah_attr>,
) -> Status {
    call("ibv_init_ah_from_wc", || attr.write(way_back(wc, grh, port)?))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_ah_from_wc(
    pd: Ptr<Domain>,
    wc: Ptr<ibv_wc>,
    grh: Ptr<NetworkHeader>,
    port: u8,
) -> Ptr<AddressHandle> {
    call("ibv_create_ah_from_wc", || create(pd, &way_back(wc, grh, port)?))
}

pub fn attach(qp: &QueuePair, group: Gid) -> Result<()> {
    process()?.call(|_, device| device.attach_multicast(qp.qp, group))?;
    record(qp.context, Handle::Attachment(qp.qp, group));
    Ok(())
}

pub fn detach(qp: &QueuePair, group: Gid) -> Result<()> {
    destroy(qp.context, Handle::Attachment(qp.qp, group)).map(drop)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_attach_mcast(qp: Ptr<QueuePair>, gid: Ptr<ibv_gid>, _lid: u16) -> Code {
    call("ibv_attach_mcast", || attach(qp.get()?, Gid::new(gid.get()?.raw)))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_detach_mcast(qp: Ptr<QueuePair>, gid: Ptr<ibv_gid>, _lid: u16) -> Code {
    call("ibv_detach_mcast", || detach(qp.get()?, Gid::new(gid.get()?.raw)))
}
