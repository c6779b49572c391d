//! From the variables to the settings that all ports have.

use std::net::IpAddr;
use std::time::Duration;

use verbcore::types::{AckTimeout, PKey, RetryCount};
use verbcore::{Access, DeviceChoice, Limits, Options};

use super::SOFT;
use super::variables::{self, NameList};
use crate::failure::{Failure, Result, Status};
use crate::link::{MOST_RECEIVES, MOST_SENDS};
use crate::nic::Wishes;

/// On the software device.
const MOST_CONNECTIONS: u32 = 8192;

pub fn wishes() -> Result<Wishes> {
    let relaxed = |number| [Some(false), Some(true), None].get(usize::try_from(number).ok()?).copied();
    Ok(Wishes {
        relaxed_ordering: variables::converted("NCCL_IB_PCI_RELAXED_ORDERING", "0, 1 or 2", relaxed)?.flatten(),
        trusts_order: variables::flag("VERBCORE_NCCL_TRUST_ORDER")?,
        skips_flushes: variables::flag("NCCL_GDR_FLUSH_DISABLE")? == Some(true),
    })
}

pub fn partition_key() -> Result<Option<PKey>> {
    let key = |number| u16::try_from(number).ok().filter(|key| key & 0x7fff != 0).map(PKey);
    variables::converted("NCCL_IB_PKEY_VALUE", "a partition's key, such as 0x8001", key)
}

pub fn common(address: IpAddr, wanted: &NameList, partition: Option<PKey>) -> Result<Options> {
    let mut options = Options::from_env()?;
    match options.device {
        DeviceChoice::Auto if wanted.names(SOFT) => options.device = DeviceChoice::Soft,
        DeviceChoice::Auto | DeviceChoice::Named(_) | DeviceChoice::AnyOf(_)
            if variables::flag("NCCL_IB_DISABLE")? == Some(true) =>
        {
            return Err(Failure::new(Status::SystemError, "NCCL_IB_DISABLE turns the RDMA devices off"));
        }
        _ => {}
    }
    options.address.set_ip(address);
    // NCCL hands out a handle only when its listener exists, so a refusal means that it has gone.
    options.waits_for_listener = false;
    // A rank may end by `_exit`, which sends no ACK that is held.
    options.hold_acks = false;
    options.limits = Limits::new(MOST_CONNECTIONS, (MOST_SENDS + MOST_RECEIVES) as u32);
    // Each unit of these costs address space for every place in the queues.
    (options.limits.max_sges, options.limits.max_inline) = (1, 0);

    let connect = &mut options.connect;
    (connect.access, connect.max_rd_atomic) = (Access::REMOTE_WRITE, 1);
    connect.pkey = partition.unwrap_or(connect.pkey);
    let level = |number| u8::try_from(number).ok().filter(|level| *level < 16);
    connect.service_level =
        variables::converted("NCCL_IB_SL", "a number from 0 to 15", level)?.unwrap_or(connect.service_level);
    // Many scripts ask for more than the three bits hold.
    let count = |number: i64| RetryCount::new(number.min(7).try_into().ok()?);
    connect.retry_count =
        variables::converted("NCCL_IB_RETRY_CNT", "a number from 0 to 7", count)?.unwrap_or(connect.retry_count);
    // As in NCCL, 0 and anything above 31 mean for ever. The peer timeout's default gives NCCL's own of 20.
    let timeout = |code: u32| code.try_into().ok().and_then(AckTimeout::new).unwrap_or_default();
    let chosen = variables::number("NCCL_IB_TIMEOUT", "a number from 0 to 31")?.map(timeout);
    connect.timeout = chosen.unwrap_or(connect.outlasting(options.peer_timeout).timeout);
    // Only the queue pair judges silence. A busy link may lose the few keep-alives of an idle TCP stream.
    (options.peer_timeout, options.keeps_timeouts) = (Duration::MAX, true);
    Ok(options)
}
