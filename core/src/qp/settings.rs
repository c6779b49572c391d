//! What the transitions so far have set.

use super::{Access, Path, QpAttrs};
use crate::types::{AckTimeout, Mtu, PortNumber, Psn, QKey, Qpn, RetryCount, RnrTimer};

macro_rules! settings {
    ($($field:ident: $type:ty,)*) => {
        /// The attributes that a queue pair was last given. Those never given have their default.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        #[non_exhaustive]
        pub struct QpSettings {
            $(
                #[doc = concat!("See [`QpAttrs::", stringify!($field), "`].")]
                pub $field: $type,
            )*
        }

        impl QpSettings {
            /// Takes over the attributes that are set.
            #[inline(never)]
            pub fn apply(&mut self, attrs: &QpAttrs) {
                $(if let Some(value) = &attrs.$field {
                    self.$field = *value;
                })*
            }
        }
    };
}

settings! {
    access: Access,
    pkey_index: u16,
    port: PortNumber,
    qkey: QKey,
    path: Path,
    path_mtu: Mtu,
    timeout: AckTimeout,
    retry_count: RetryCount,
    rnr_retry: RetryCount,
    rq_psn: Psn,
    max_rd_atomic: u8,
    min_rnr_timer: RnrTimer,
    sq_psn: Psn,
    max_dest_rd_atomic: u8,
    dest_qpn: Qpn,
}
