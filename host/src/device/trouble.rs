//! Logs what slows a software device down, without a line for each packet.

use verbcore_core::types::Gid;
use verbcore_core::verbs::{Device, DropReason};

use super::backend::HostedDevice;
use crate::{LogLevel, logging};

/// A loss now and then is how a sender finds a path's rate, so fewer than this many are no warning.
const MANY_RETRANSMITS: u64 = 1000;

pub(super) struct TroubleLog {
    /// The count that earns the next line: a power of ten.
    next_retransmits: u64,
}

impl Default for TroubleLog {
    fn default() -> Self {
        Self { next_retransmits: MANY_RETRANSMITS / 10 }
    }
}

impl TroubleLog {
    #[inline]
    pub fn update(&mut self, device: &mut HostedDevice) {
        while let Some((reason, source)) = device.take_first_drop() {
            log_drop(reason, source);
        }
        if device.retransmits() >= self.next_retransmits {
            self.log_retransmits(device);
        }
    }

    #[cold]
    fn log_retransmits(&mut self, device: &HostedDevice) {
        let (count, sent) = (device.retransmits(), device.counters().map_or(0, |counters| counters.packets_sent));
        self.next_retransmits = 10u64.saturating_pow(count.ilog10() + 1);
        let cause = "the network loses packets, a socket buffer overflows, or a peer has paused";
        let level = if count >= MANY_RETRANSMITS { LogLevel::Warn } else { LogLevel::Info };
        logging::write(
            level,
            format_args!("{count} of the software device's {sent} packets were retransmissions: {cause}"),
        );
    }
}

#[cold]
fn log_drop(reason: DropReason, source: Gid) {
    use DropReason::{NoReceive, OutOfSequence, StaleResponse, UnknownQp};
    let (source, cause, name) = (source.to_ip(), reason.likely_cause(), reason.name());
    // These happen to any connection that is busy or that closes.
    let is_usual = matches!(reason, OutOfSequence | StaleResponse | NoReceive | UnknownQp);
    logging::write(
        if is_usual { LogLevel::Info } else { LogLevel::Warn },
        format_args!(
            "dropped a packet from {source} that {reason}: most likely {cause}. Further ones only count as {name}"
        ),
    );
}
