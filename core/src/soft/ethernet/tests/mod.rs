//! The link's two tables at their limits. `tests/ethernet` has whole exchanges.

mod held;
mod neighbours;

use core::net::Ipv4Addr;

use crate::types::Gid;

fn host(number: u8) -> Gid {
    Ipv4Addr::new(192, 0, 2, number).into()
}
