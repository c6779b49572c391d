//! The habits of rdma-core's providers that no query and no small trial shows.

/// Whose driver a device has, as far as that matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Provider {
    /// NVIDIA's mlx4 and mlx5.
    Mellanox,
    /// HiSilicon's.
    Hns,
    /// Microsoft's.
    Mana,
    /// Soft-RoCE and Soft-iWARP, in which the kernel moves the bytes with the processor.
    Kernel,
    /// Any other.
    Other,
}

impl Provider {
    /// Some drivers report an IEEE OUI, and some their PCI vendor.
    pub(super) const fn of_vendor(id: u32) -> Self {
        match id {
            0x02c9 | 0x15b3 => Self::Mellanox,
            0x19e5 => Self::Hns,
            0x1414 => Self::Mana,
            0xff_ffff | 0x62_6d74 => Self::Kernel,
            _ => Self::Other,
        }
    }

    /// mana accepts any `max_inline_data`, and then gives the NIC the address of inline bytes with no key.
    pub(super) const fn has_inline(self) -> bool {
        !matches!(self, Self::Mana)
    }

    /// Whether `poll_cq` may copy a short message from its completion into the receive, with the processor.
    ///
    /// mlx5 would do so for READs and atomics too, but only on a queue pair with `sq_sig_all`, which none of ours has.
    pub(super) const fn copies_receives(self, is_scatter_to_cqe_off: bool) -> bool {
        match self {
            Self::Mellanox => !is_scatter_to_cqe_off,
            Self::Hns => true,
            _ => false,
        }
    }
}
