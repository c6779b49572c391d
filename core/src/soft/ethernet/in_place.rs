//! Builds a device and its link in one lent block, so that no stack frame keeps either.

use core::mem::MaybeUninit;

use super::frames::FRAME_OVERHEAD;
use super::{EthernetConfig, EthernetLink, Frames};
use crate::mem::{Arena, Footprint};
use crate::soft::{Limits, SoftConfig, SoftDevice};
use crate::verbs::{Cause, Error, Result};

type PlacedLink<'s, F> = EthernetLink<&'s mut F, &'s mut [u8]>;

/// A software device from [`EthernetDevice::in_place`]. It is only a few words long.
pub type EthernetDevice<'s, F> = SoftDevice<'s, &'s mut PlacedLink<'s, F>>;

impl Limits {
    /// The bytes of storage that [`EthernetDevice::in_place`] needs for a driver with this MTU, at any alignment.
    pub const fn storage_size_on_ethernet(&self, mtu: u32) -> usize {
        let holding = Footprint::of::<u8>(mtu as usize).and(Footprint::of::<u8>(FRAME_OVERHEAD));
        Footprint::of::<u8>(self.storage_size()).and(Footprint::of::<PlacedLink<'_, ()>>(1)).and(holding).bytes()
    }
}

impl<'s, F: Frames> EthernetDevice<'s, F> {
    /// `storage` needs [`Limits::storage_size_on_ethernet`] bytes. Any more hold packets whose next hop is being found.
    // Inlined, its temporaries would stay in the frame of a `main` that never returns.
    #[inline(never)]
    pub fn in_place(
        storage: &'s mut [MaybeUninit<u8>],
        config: &SoftConfig,
        frames: &'s mut F,
        addresses: &EthernetConfig,
    ) -> Result<Self> {
        let needed = config.limits.storage_size_on_ethernet(frames.mtu());
        Cause::at_most("the storage that the limits need", needed as u64, storage.len() as u64)
            .map_err(Error::of("create a software device"))?;
        let (tables, rest) = storage.split_at_mut(config.limits.storage_size());
        Self::new(tables, config, place_link(rest, frames, addresses)?)
    }
}

/// Not inlined, so that the link and the engine are not on the stack together.
#[inline(never)]
fn place_link<'s, F: Frames>(
    storage: &'s mut [MaybeUninit<u8>],
    frames: &'s mut F,
    addresses: &EthernetConfig,
) -> Result<&'s mut PlacedLink<'s, F>> {
    let mut arena = Arena::new(storage);
    let place = arena.slot();
    EthernetLink::new(frames, addresses, arena.into_zeros()).map(|link| place.write(link))
}
