//! Only Linux has the shm link. Here none can be made.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use verbcore_core::qp::Path;
use verbcore_core::soft::{Link, Loan, ShmPacket, Transmit};
use verbcore_core::types::Instant;
use verbcore_core::verbs::Mr;

pub(crate) enum ShmLink {}

impl ShmLink {
    pub fn new(_: &dyn Link) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn descriptor(&self) -> &Arc<OwnedFd> {
        match *self {}
    }

    pub fn errors(&self) -> u64 {
        match *self {}
    }

    pub fn watch(&self) -> bool {
        match *self {}
    }

    pub fn is_active(&self) -> bool {
        match *self {}
    }

    pub fn reaches(&self, _: &Path) -> bool {
        match *self {}
    }

    pub fn send(&mut self, _: Instant, _: &Transmit<'_>) -> bool {
        match *self {}
    }

    pub fn flush(&mut self) {}

    pub fn receive(&mut self, _: Instant, _: bool, _: &mut impl FnMut(&ShmPacket<'_>)) -> bool {
        match *self {}
    }

    pub fn prepare_sleep(&mut self) -> bool {
        match *self {}
    }

    pub fn withdraw_loans(&mut self, _: &dyn Fn(Loan) -> bool) {}

    pub fn forget_region(&mut self, _: Mr) {}
}
