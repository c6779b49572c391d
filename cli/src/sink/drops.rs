//! Turns the software device's counters into the reasons for drops, each with what the sender should change.

use std::collections::BTreeMap;

use serde::Serialize;
use verbcore::types::Qpn;
use verbcore::verbs::{Counters, DropReason};

use super::report::Setup;

#[derive(Serialize)]
pub struct Dropped {
    pub reason: &'static str,
    /// Since the last report of this reason.
    pub count: u64,
    pub message: String,
}

#[derive(Default)]
pub struct Drops {
    /// `None` on a device that counts nothing.
    reported: Option<BTreeMap<&'static str, u64>>,
}

impl Drops {
    /// The first drop for each reason is reported at once, and further ones when they are due.
    pub fn take(&mut self, counters: &Counters, setup: &Setup, are_due: bool) -> Vec<Dropped> {
        let (reported, mut drops) = (self.reported.get_or_insert_default(), Vec::new());
        let mut add = |reason, total: u64, explain: &dyn Fn() -> String| {
            let before = reported.get(reason).copied().unwrap_or(0);
            if total > before && (are_due || before == 0) {
                reported.insert(reason, total);
                drops.push(Dropped { reason, count: total - before, message: explain() });
            }
        };
        for &reason in DropReason::ALL {
            let name = reason.name().trim_start_matches("dropped_");
            add(name, counters.dropped(reason), &|| format!("{reason}: {}", advice(reason, setup)));
        }
        // RC acknowledges these, so a sender that starts too low believes that all is well.
        add("duplicate", counters.duplicates, &|| {
            format!("had a PSN before the expected one: it was resent, or the sender did not start at {}", setup.psn)
        });
        drops
    }

    pub fn totals(&self) -> Option<&BTreeMap<&'static str, u64>> {
        self.reported.as_ref()
    }
}

fn advice(reason: DropReason, setup: &Setup) -> String {
    const EXPLAIN: &str = "set VERBCORE_PCAP=FILE, and run `verbcore explain FILE`";
    let Setup { transport, mtu, peer, psn, qpn, rkey, address, size, receive_size, .. } = setup;
    match reason {
        DropReason::BadIcrc => {
            "for the right value and the mistake, run `verbcore explain` on a tcpdump capture".into()
        }
        DropReason::Malformed => EXPLAIN.into(),
        DropReason::UnknownQp => format!("send to QPN {}", Qpn::new(*qpn)),
        DropReason::WrongTransport => format!("--transport is {transport}"),
        DropReason::WrongAddress => format!("--peer is {peer}"),
        DropReason::WrongState => "the queue pair had just failed".into(),
        DropReason::OutOfSequence => format!("a packet before it was lost or dropped, or the first PSN was not {psn}"),
        DropReason::NoReceive => "the sender is faster than the sink".into(),
        DropReason::ReceiveTooSmall => format!("--receive-size is {receive_size}"),
        DropReason::InvalidRequest => format!("--mtu is {mtu}; if the sender's is too, {EXPLAIN}"),
        DropReason::AccessDenied => format!("the rkey is {rkey:#010x}, for {size} bytes at {address:#x}"),
        _ => reason.likely_cause().into(),
    }
}
