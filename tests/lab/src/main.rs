//! The checks that need Soft-RoCE. Each subcommand is one check, and fails with a non-zero status.

mod conformance;
mod device;
mod guest;
mod late_connect;
mod nodes;
mod transfers;

use clap::Parser;

#[derive(Parser)]
#[command(about)]
enum Check {
    /// Runs the conformance suite on rxe0, and allows only its known differences
    Conformance {
        /// Where the two ends run
        ends: conformance::Ends,
        /// Runs only the checks whose names contain this
        #[arg(long, default_value = "")]
        only: String,
    },
    /// Runs every object and operation on rxe0, over IPv4 and IPv6
    Operations,
    /// Provokes failed completions and refused calls
    Failures,
    /// Waits for completion events and asynchronous events
    Events,
    /// Reads the GID table, and connects after a slot has moved
    Gids,
    /// Runs `gids` on a libibverbs that lacks `_ibv_query_gid_ex`
    OldRdmaCore,
    /// Forks while connected, and drops the device in the child
    Fork,
    /// Meets a peer, and connects only after the network has changed
    LateConnect(late_connect::Arguments),
    /// Swaps copied and registered messages with another node
    Nodes(nodes::Arguments),
    /// Writes over two devices, and takes one of them down
    Transfers(transfers::Arguments),
    /// Opens a device and connects, and succeeds only if that fails in the given way
    Expect {
        /// The error that the caller has provoked
        error: device::errors::Kind,
        /// The device to open
        #[arg(long, default_value = guest::DEVICE)]
        device: String,
    },
}

fn main() -> anyhow::Result<()> {
    match Check::parse() {
        Check::Conformance { ends, only } => conformance::run(ends, &only),
        Check::Operations => device::operations::run(),
        Check::Failures => device::failures::run(),
        Check::Events => device::events::run(),
        Check::Gids => device::gids::run(),
        Check::OldRdmaCore => device::old_rdma_core::run(),
        Check::Fork => device::fork::run(),
        Check::LateConnect(arguments) => late_connect::run(&arguments),
        Check::Nodes(arguments) => nodes::run(&arguments),
        Check::Transfers(arguments) => transfers::run(&arguments),
        Check::Expect { error, device } => device::errors::expect(error, &device),
    }
}
