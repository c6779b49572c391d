//! What the device and its port are.

use std::ffi::{CString, c_int, c_uint};
use std::mem::offset_of;

use verbcore::types::{Mtu, PKey};

use super::devices::to_chars;
use crate::abi::cm::to_c;
use crate::abi::objects::Context;
use crate::abi::requests::DeviceAttrEx;
use crate::abi::sys::{self, ibv_device_attr, ibv_gid, ibv_gid_entry, ibv_port_attr};
use crate::boundary::{Code, Count, Failure, Ptr, Result, Status, call, system};
use crate::process::{MAX_CQE, MAX_RD_ATOMIC, MAX_SGE, MAX_WR, process};

/// Programs that were written for one NIC or another use slot 0 or 1, so both hold the address.
pub const GID_ENTRIES: u32 = 2;
const GID_SLOTS: u32 = 4;
const IBV_GID_TYPE_ROCE_V2: u32 = 2;
const IBV_GID_TYPE_SYSFS_ROCE_V2: c_uint = 1;

pub fn check_port(port: impl Into<u32>) -> Result<()> {
    match port.into() {
        1 => Ok(()),
        other => Err(Failure::invalid(format!("the device has only port 1, not {other}"))),
    }
}

fn device_attr() -> Result<ibv_device_attr> {
    const CURR_QP_STATE_MOD: c_uint = 1 << 7;
    const SYS_IMAGE_GUID: c_uint = 1 << 11;
    const RC_RNR_NAK_GEN: c_uint = 1 << 12;
    const MEM_WINDOW: c_uint = 1 << 17;
    const MEM_WINDOW_TYPE_2B: c_uint = 1 << 24;
    const IBV_ATOMIC_GLOB: c_uint = 2;
    /// No maker has it. Soft-RoCE gives it too.
    const NO_VENDOR: u32 = 0xff_ffff;
    let settings = process()?.settings;
    let (limits, guid, reads) = (settings.options.limits, settings.site.guid().to_be(), c_int::from(MAX_RD_ATOMIC));
    let (windows, attachments) = (limits.windows as c_int, limits.attachments as c_int);
    Ok(ibv_device_attr {
        fw_ver: [to_chars(env!("CARGO_PKG_VERSION")), [0; 32]],
        node_guid: guid,
        sys_image_guid: guid,
        max_mr_size: u64::MAX,
        page_size_cap: !0xfff,
        vendor_id: NO_VENDOR,
        // The connection manager has one queue pair.
        max_qp: limits.qps as c_int - 1,
        max_qp_wr: MAX_WR as c_int,
        device_cap_flags: CURR_QP_STATE_MOD | SYS_IMAGE_GUID | RC_RNR_NAK_GEN | MEM_WINDOW | MEM_WINDOW_TYPE_2B,
        max_sge: MAX_SGE as c_int,
        max_sge_rd: MAX_SGE as c_int,
        max_cq: limits.cqs as c_int - 2,
        max_cqe: MAX_CQE as c_int,
        max_mr: limits.regions as c_int - 1,
        max_pd: limits.pds as c_int - 1,
        max_qp_rd_atom: reads,
        max_res_rd_atom: limits.reads as c_int,
        max_qp_init_rd_atom: reads,
        atomic_cap: IBV_ATOMIC_GLOB,
        // `max_mw`, and the three limits of multicast.
        _before_max_ah: [0, 0, windows, 0, 0, attachments, attachments, attachments],
        max_ah: limits.ahs as c_int,
        max_srq: limits.srqs as c_int,
        max_srq_wr: MAX_WR as c_int,
        max_srq_sge: MAX_SGE as c_int,
        max_pkeys: 1,
        local_ca_ack_delay: 15,
        phys_port_cnt: 1,
        ..Default::default()
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_query_device(_: Ptr<Context>, attr: Ptr<ibv_device_attr>) -> Code {
    call("ibv_query_device", || attr.write(device_attr()?))
}

pub extern "C" fn query_device_ex(_: Ptr<Context>, _input: Ptr<u32>, attr: Ptr<DeviceAttrEx>, size: usize) -> Code {
    call("ibv_query_device_ex", || {
        let orig_attr = device_attr()?;
        let device_cap_flags_ex = orig_attr.device_cap_flags.into();
        attr.write_sized(
            &DeviceAttrEx { orig_attr, device_cap_flags_ex, phys_port_cnt_ex: 1, ..Default::default() },
            size,
        )
    })
}

pub extern "C" fn query_port(_: Ptr<Context>, port: u8, attr: Ptr<ibv_port_attr>, size: usize) -> Code {
    const CM_SUP: u32 = 1 << 16;
    const IP_BASED_GIDS: u32 = 1 << 26;
    const LINK_UP: u8 = 5;
    /// One lane of 25 Gbit/s, which is about what loopback carries.
    const RATE: (u8, u8) = (1, 32);
    call("ibv_query_port", || {
        check_port(port)?;
        let found = ibv_port_attr {
            state: sys::IBV_PORT_ACTIVE,
            max_mtu: Mtu::B4096 as c_uint,
            active_mtu: process()?.port.mtu as c_uint,
            gid_tbl_len: GID_SLOTS as c_int,
            port_cap_flags: CM_SUP | IP_BASED_GIDS,
            max_msg_sz: verbcore::types::MAX_MESSAGE,
            pkey_tbl_len: 1,
            max_vl_num: 1,
            active_width: RATE.0,
            active_speed: RATE.1,
            phys_state: LINK_UP,
            link_layer: sys::IBV_LINK_LAYER_ETHERNET,
            flags: sys::IBV_QPF_GRH_REQUIRED,
            ..Default::default()
        };
        attr.write_sized(&found, size)
    })
}

/// The exported function takes the struct as it was before `port_cap_flags2`.
#[unsafe(no_mangle)]
pub extern "C" fn ibv_query_port(context: Ptr<Context>, port: u8, attr: Ptr<ibv_port_attr>) -> Code {
    query_port(context, port, attr, offset_of!(ibv_port_attr, port_cap_flags2))
}

/// `None` for an empty slot.
fn gid_entry(port: u32, index: impl Into<i64>) -> Result<Option<ibv_gid_entry>> {
    let (process, gid_index) =
        (check_port(port).and_then(|()| process())?, Failure::at_most("the GID index", index, GID_SLOTS - 1)?);
    let ndev_ifindex = CString::new(&*process.settings.site.interface).map_or(0, |name| system::interface_index(&name));
    let entry = ibv_gid_entry {
        gid: to_c(process.gid),
        gid_index,
        port_num: port,
        gid_type: IBV_GID_TYPE_ROCE_V2,
        ndev_ifindex,
    };
    Ok((gid_index < GID_ENTRIES).then_some(entry))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_gid(_: Ptr<Context>, port: u8, index: c_int, gid: Ptr<ibv_gid>) -> Status {
    call("ibv_query_gid", || gid.write(gid_entry(port.into(), index)?.unwrap_or_default().gid))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_gid_type(_: Ptr<Context>, port: u8, index: c_uint, kind: Ptr<c_uint>) -> Status {
    call("ibv_query_gid_type", || kind.write(gid_entry(port.into(), index)?.map_or(0, |_| IBV_GID_TYPE_SYSFS_ROCE_V2)))
}

#[unsafe(no_mangle)]
extern "C" fn _ibv_query_gid_ex(
    _: Ptr<Context>,
    port: u32,
    index: u32,
    entry: Ptr<ibv_gid_entry>,
    flags: u32,
    size: usize,
) -> Code {
    call("ibv_query_gid_ex", || {
        Failure::at_most("flags", flags, 0)?;
        entry.write_sized(&gid_entry(port, index)?.ok_or(Failure::usual(libc::ENODATA))?, size)
    })
}

#[unsafe(no_mangle)]
extern "C" fn _ibv_query_gid_table(
    _: Ptr<Context>,
    entries: Ptr<ibv_gid_entry>,
    room: usize,
    flags: u32,
    size: usize,
) -> Count {
    call("ibv_query_gid_table", || {
        Failure::at_most("flags", flags, 0)?;
        if room < GID_ENTRIES as usize {
            return Err(Failure::invalid(format!("the table has {GID_ENTRIES} entries, and max_entries is {room}")));
        }
        for index in 0..GID_ENTRIES {
            let place = Ptr::at(entries.get().map(|_| entries.address())? + u64::from(index) * size as u64);
            place.write_sized(&gid_entry(1, index)?.unwrap_or_default(), size)?;
        }
        Ok(GID_ENTRIES as usize)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_pkey(_: Ptr<Context>, port: u8, index: c_int, pkey: Ptr<u16>) -> Status {
    call("ibv_query_pkey", || {
        check_port(port).and(Failure::at_most("the index", index, 0)).and_then(|_| pkey.write(PKey::DEFAULT.0))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_pkey_index(_: Ptr<Context>, port: u8, pkey: u16) -> c_int {
    call("ibv_get_pkey_index", || {
        check_port(port)?;
        if pkey == PKey::DEFAULT.0 { Ok(0) } else { Err(Failure::new(libc::ENOENT, "the only partition is 0xffff")) }
    })
}
