//! The software device, over an Ethernet driver in C.

use core::ffi::c_void;
use core::mem::MaybeUninit;

use verbcore_core::soft::{EthernetConfig, EthernetLink, Limits, SoftConfig, SoftDevice};
use verbcore_core::types::Gid;
use verbcore_core::wire::MacAddress;

use super::crc;
use super::frames::{CFrames, verbcore_link};
use super::limits::verbcore_limits;
use crate::boundary::result::VERBCORE_ERROR_UNSUPPORTED;
use crate::boundary::{Call, Lent, Outcome, Storage, enter, verbcore_error, verbcore_result};
use crate::device::{LentDevice, verbcore_device};
use crate::values::address::{verbcore_cidr, verbcore_gid};
use crate::values::{Converted, given, mistake};

pub type Link = EthernetLink<CFrames>;
/// The link is placed by itself, so that no stack frame has to hold both.
pub type Soft = SoftDevice<'static, &'static mut Link>;

const ZEROS: &str = "an IP address is all zeros";

/// A software device on raw Ethernet. It answers ARP and neighbour discovery itself, unless its link has `pass_on`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct verbcore_soft_config {
    /// This struct's sizeof, which `VERBCORE_INIT` sets.
    pub size: usize,
    /// How many objects it has room for.
    pub limits: *const verbcore_limits,
    /// The Ethernet driver.
    pub link: *const verbcore_link,
    /// Random bytes, from which keys, addresses and QPNs come. They must differ at each start, and a peer must not be
    /// able to guess them.
    pub seed: [u8; 16],
    /// The source of its frames.
    pub mac: [u8; 6],
    /// From 1 to 4094, or 0 for untagged frames.
    pub vlan: u16,
    /// GID 0, or zeros until `verbcore_soft_set_addresses`. Another network stack may have this address only if the link
    /// has `pass_on`.
    pub address: verbcore_cidr,
    /// Optional: GID 1, of the other IP family.
    pub second_address: verbcore_cidr,
    /// Optional: the router to other subnets. Without one, every peer is sought on the link.
    pub gateway: verbcore_gid,
    /// How many frames can wait while their next hop is being found. Default: 1.
    pub held_frames: u8,
}
growing!(verbcore_soft_config: held_frames);

struct Plan {
    own: verbcore_soft_config,
    limits: Limits,
    frames: CFrames,
    holding: usize,
}

impl Plan {
    fn read(call: Call<'_>, config: *const verbcore_soft_config) -> Outcome<Self> {
        let own = call.growing(config, "config")?;
        let frames = call.check(CFrames::new(call.growing(own.link, "config->link")?))?;
        let holding = usize::from(own.held_frames.max(1)) * frames.longest_frame();
        Ok(Self { own, limits: call.growing(own.limits, "config->limits")?.into(), frames, holding })
    }

    fn storage_size(&self) -> usize {
        let fixed =
            Storage::room_for::<Lent<LentDevice>>(1) + Storage::room_for::<Link>(1) + Storage::room_for::<Soft>(1);
        Storage::total(&[fixed, self.holding, self.limits.storage_size()])
    }
}

impl verbcore_soft_config {
    fn addresses(&self) -> Converted<EthernetConfig> {
        let mut config = EthernetConfig::without_address(MacAddress(self.mac));
        match self.address.convert()? {
            Some(address) if address.address().is_unspecified() => return Err(mistake(ZEROS)),
            address => config.address = address.unwrap_or(config.address),
        }
        (config.second_address, config.vlan) = (self.second_address.convert()?, given(self.vlan));
        config.gateway = given(self.gateway).map(|gateway| Gid::from(gateway).to_ip());
        Ok(config)
    }
}

/// What is ready when the engine's turn comes.
struct Site<'c> {
    storage: Storage<'c>,
    place: &'static mut MaybeUninit<Lent<LentDevice>>,
    config: SoftConfig,
    link: &'static mut Link,
}

#[inline(never)]
fn place_link<'c>(
    call: Call<'c>,
    (start, size): (*mut c_void, usize),
    config: *const verbcore_soft_config,
) -> Outcome<Site<'c>> {
    let plan = Plan::read(call, config)?;
    let mut storage = call.storage(start, size, plan.storage_size())?;
    let (place, mut config) = (storage.one()?, SoftConfig::new(plan.limits, plan.own.seed));
    config.crc = crc::crc32;
    let (addresses, holding) = (call.check(plan.own.addresses())?, storage.zeros(plan.holding, 1)?);
    let link = storage.one()?.write(call.check(Link::new(plan.frames, &addresses, holding))?);
    Ok(Site { storage, place, config, link })
}

#[inline(never)]
fn place_device(
    call: Call<'_>,
    storage: &mut Storage<'_>,
    config: &SoftConfig,
    link: &'static mut Link,
) -> Outcome<&'static mut Soft> {
    let (place, tables) = (storage.one()?, storage.take(config.limits.storage_size(), 1)?);
    // `check` would put another copy of the device on the stack.
    match Soft::new(tables, config, link) {
        Ok(device) => Ok(place.write(device)),
        Err(failure) => Err(call.report(&failure)),
    }
}

/// The bytes of storage that `verbcore_soft_open` needs, at any alignment.
///
/// Ownership: it keeps nothing. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_soft_storage_size(
    config: *const verbcore_soft_config,
    size: *mut usize,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let size = call.out(size, "size")?;
        Plan::read(call, config).map(|plan| size.put(plan.storage_size()))
    })
}

/// Opens the software RoCEv2 device on an Ethernet driver. Packets move in `verbcore_device_progress`.
///
/// Ownership: it copies `config`. The caller lends the storage and the link's context until
/// `verbcore_device_close`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_soft_open(
    storage: *mut c_void,
    storage_size: usize,
    config: *const verbcore_soft_config,
    device: *mut *mut verbcore_device,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let device = call.out(device, "device")?;
        let Site { mut storage, place, config, link } = place_link(call, (storage, storage_size), config)?;
        device.put(Lent::open(place, LentDevice::new(place_device(call, &mut storage, &config, link)?)));
        Ok(())
    })
}

/// Gives a device from `verbcore_soft_open` these addresses in place of those that it has: none, one, or one of each
/// IP family. `gateway` may be NULL. It is cheap if nothing changes.
///
/// A change raises `VERBCORE_EVENT_GID_CHANGED`. Each connected queue pair whose address has gone goes to ERR, with
/// `VERBCORE_EVENT_QP_FATAL`. Sends on such an address handle, and a connection manager's connections from that
/// address, fail with `VERBCORE_ERROR_NO_PATH`.
///
/// Ownership: it keeps nothing. Threads: as the device, so not from a link's callback.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn verbcore_soft_set_addresses(
    device: *mut verbcore_device,
    addresses: *const verbcore_cidr,
    count: usize,
    gateway: *const verbcore_gid,
    error: *mut verbcore_error,
) -> verbcore_result {
    enter(error, |call| {
        let convert =
            |address: verbcore_cidr| call.check(address.convert().and_then(|cidr| cidr.ok_or(mistake(ZEROS))));
        let addresses: &[_] = match *call.list(addresses, count, "addresses")? {
            [] => &[],
            [only] => &[convert(only)?],
            [first, second] => &[convert(first)?, convert(second)?],
            _ => return Err(call.report(&"there are more than two addresses")),
        };
        let gateway = if gateway.is_null() { None } else { given(*call.value(gateway, "gateway")?) };
        let gateway = gateway.map(|gateway| Gid::from(gateway).to_ip());
        let other_kind = || call.refuse(VERBCORE_ERROR_UNSUPPORTED, &"the device is not from verbcore_soft_open");
        #[cfg(feature = "hosted")]
        if crate::hosted::is_handle(device) {
            return Err(other_kind());
        }
        call.with_lent(device, |own: &mut LentDevice| {
            call.check(own.downcast::<Soft>().ok_or_else(other_kind)?.set_addresses(addresses, gateway))
        })
    })
}
