//! What a layout's owner must know to give its queue pair the right access.

use super::Layout;

impl Layout {
    /// Whether the channel will READ and WRITE if its peer can too.
    pub(crate) const fn may_be_direct(&self) -> bool {
        self.options.direct
    }
}
