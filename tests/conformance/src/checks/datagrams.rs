//! What only UD has: the header and the Q_Key.

use core::net::IpAddr;

use verbcore_core::types::QKey;
use verbcore_core::verbs::{Destination, SendRequest, UD_HEADER};

use super::{Check, UD};
use crate::end::QKEY;
use crate::ends::Side::{Far, Near};
use crate::rig::{Rig, SHORT, slot};
use crate::verdict::Verdict;

pub(super) const CHECKS: &[Check] =
    &[Check::new("header", UD, header), Check::new("wrong-qkey", UD, wrong_qkey), Check::new("own-qkey", UD, own_qkey)];

/// The sender's address is where an IPv6 header or a GRH has it, or where IPv4 does in the last 20 bytes.
fn header(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    rig.receive(Near, 1, slot(0))?;
    rig.send(Far, 2, slot(1))?;
    rig.expect_received(Near, 1, SHORT, None)?;
    let (mr, sender, mut header) = (rig.handles().mr, rig.far.address.gid, [0; UD_HEADER as usize]);
    rig.device().read_region(mr, (slot(0).offset - UD_HEADER) as usize, &mut header)?;
    let as_ipv4 = matches!(sender.to_ip(), IpAddr::V4(address) if header[32..36] == address.octets());
    ensure!(as_ipv4 || header[8..24] == sender.octets(), "expected {sender} in the header, found {header:02x?}");
    Ok(())
}

fn send_with(rig: &mut Rig, qkey: QKey) -> Verdict {
    let mut request = SendRequest::send(1, rig.local(0, SHORT));
    request.destination = rig.handles().destination.map(|destination| Destination { qkey, ..destination });
    rig.post([request])?;
    rig.expect_sent(Near, 1)
}

fn wrong_qkey(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    rig.receive(Far, 2, slot(0))?;
    send_with(rig, QKey(QKEY.0 ^ 1))?;
    rig.expect_silence(&[Far])?;
    rig.expect_memory(Far, [])?;
    send_with(rig, QKEY)?;
    rig.expect_received(Far, 2, SHORT, None)
}

/// A key with its top bit set stands for the sender's own, which here is also the receiver's.
fn own_qkey(rig: &mut Rig) -> Verdict {
    rig.connect()?;
    rig.receive(Far, 2, slot(0))?;
    send_with(rig, QKey(1 << 31))?;
    rig.expect_received(Far, 2, SHORT, None)
}
