//! A group's statistics, for any thread.

use std::fmt;
use std::sync::{Arc, Weak};

use verbcore_core::group::RankLink;

use super::driver::GroupDriver;
use crate::reactor::DriverId;
use crate::{Reactor, Result, Statistics, time};

/// Reads a group's statistics, also while another thread is inside an operation.
#[derive(Clone)]
pub struct Monitor {
    reactor: Reactor,
    /// The driver has the only other reference.
    driver: Weak<DriverId>,
}

impl Monitor {
    pub(super) fn new(reactor: &Reactor, driver: &Arc<DriverId>) -> Self {
        Self { reactor: reactor.clone(), driver: Arc::downgrade(driver) }
    }

    /// How each of this rank's links is doing, with the rank that it leads to. A group that has been dropped has none.
    pub fn statistics(&self) -> Result<Vec<(usize, Statistics)>> {
        let mut state = self.reactor.lock()?;
        let Some(driver) = self.driver.upgrade().map(|driver| *driver) else { return Ok(Vec::new()) };
        state.with_driver(driver, |driver: &mut GroupDriver, io| {
            let of_link = |link: &mut RankLink| {
                let device = io.current_device(driver.equipment.devices[link.device()]);
                Ok((link.peer(), link.channel_mut().statistics(device, time::now())?))
            };
            driver.router.iter_mut().flat_map(|router| router.links().links_mut()).map(of_link).collect()
        })
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Monitor").finish_non_exhaustive()
    }
}
