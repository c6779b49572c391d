//! Finds out by trying what verbs cannot be asked.

use super::raw::Code;
use super::{Errno, IbvDevice, Shim};
use crate::types::Transport;
use crate::verbs::{CauseKind, Cq, Device, Features, Pd, QpSpec, RegionFeatures, Result};

/// Largest first. More than this gains little, and makes every slot of a send queue larger.
const INLINE_SIZES: [u32; 5] = [256, 128, 64, 32, 16];

impl<S: Shim> IbvDevice<'_, S> {
    /// Corrects the transports, the inline size and `DMABUF` in the capabilities, by creating a few small
    /// queue pairs. Without it, or if it fails, the device claims every transport, no inline bytes and no dmabufs.
    pub fn probe(&mut self) -> Result<()> {
        let pd = self.create_pd()?;
        let probed = self.create_cq(2).and_then(|cq| self.probe_with(pd, cq).and(self.destroy_cq(cq)));
        probed.and(self.destroy_pd(pd))
    }

    fn probe_with(&mut self, pd: Pd, cq: Cq) -> Result<()> {
        // Many NICs have no UC, and some no RC.
        let mut sizes = if self.provider.has_inline() { &INLINE_SIZES[..] } else { &[] };
        let mut features = self.info.capabilities.features;
        for (transport, feature) in
            [(Transport::Rc, Features::RC), (Transport::Uc, Features::UC), (Transport::Ud, Features::UD)]
        {
            let spec = QpSpec::new(transport, pd, cq, 1);
            if !self.accepts(&spec)? {
                features -= feature;
                continue;
            }
            while let [max_inline, smaller @ ..] = sizes
                && !self.accepts(&QpSpec { max_inline: *max_inline, ..spec })?
            {
                sizes = smaller;
            }
        }
        let has_dmabufs = match self.driver.try_dmabuf(&self.tables.pds[pd.0].handle) {
            Err(Code::Number(code)) => self.shim.meaning(code) != Errno::Unsupported,
            _ => false,
        };
        let capabilities = &mut self.info.capabilities;
        capabilities.region_features.set(RegionFeatures::DMABUF, has_dmabufs);
        (capabilities.features, capabilities.max_inline) = (features, sizes.first().copied().unwrap_or(0));
        self.shim.restrict(capabilities);
        Ok(())
    }

    /// A lack of resources is an error, because it says nothing about what the device can do.
    fn accepts(&mut self, spec: &QpSpec) -> Result<bool> {
        let is_plainest = spec.transport == Transport::Rc && spec.max_inline == 0;
        let claimed = core::mem::replace(&mut self.info.capabilities.max_inline, spec.max_inline);
        let created = self.create_qp(spec);
        self.info.capabilities.max_inline = claimed;
        match created {
            Ok(qp) => self.destroy_qp(qp).map(|()| true),
            Err(error) if matches!(error.cause().kind(), CauseKind::Unsupported | CauseKind::TooLarge) => Ok(false),
            // bnxt_re refuses with no number. The plainest queue pair must have failed for another reason.
            Err(error) if error.os_error().is_none() && !is_plainest && error.cause().kind() == CauseKind::Driver => {
                Ok(false)
            }
            Err(error) if error.os_error().is_some_and(|code| self.shim.meaning(code) == Errno::Invalid) => Ok(false),
            Err(error) => Err(error),
        }
    }
}
