//! A completion queue with its queue pairs and their memory, which go together.

use verbcore::connect::{Endpoint, establish, negotiate};
use verbcore::internal::{allocate_private, random_psn};
use verbcore::types::{GidSlot, PortNumber};
use verbcore::{Access, ConnectOptions, Context, Cq, Device, Error, Mr, Pd, Qp, QpSpec, Transport};

use crate::failure::Result;

/// Once it is dropped, the device touches no buffer of its requests.
pub struct Queues {
    pub context: Context,
    pub cq: Cq,
    pd: Pd,
    qps: Vec<Qp>,
    regions: Vec<Mr>,
}

impl Queues {
    pub fn new(context: &Context, pd: Pd, completions: u32) -> Result<Self> {
        let mut context = context.clone();
        Ok(Self { cq: context.create_cq(completions)?, context, pd, qps: Vec::new(), regions: Vec::new() })
    }

    pub fn add_qp(&mut self, send_depth: u32, recv_depth: u32) -> Result<Qp> {
        let mut spec = QpSpec::new(Transport::Rc, self.pd, self.cq, send_depth);
        spec.recv_depth = recv_depth;
        Ok(self.context.create_qp(&spec).inspect(|qp| self.qps.push(*qp))?)
    }

    /// A queue pair that is connected to itself, for READs.
    pub fn add_loopback(&mut self, depth: u32, from: (PortNumber, GidSlot), connect: &ConnectOptions) -> Result<Qp> {
        let (qp, mut connect) = (self.add_qp(depth, 1)?, *connect);
        (connect.access, connect.max_rd_atomic) = (Access::REMOTE_READ, ConnectOptions::default().max_rd_atomic);
        let own = Endpoint::describe(&self.context, qp, from.0, from.1, random_psn()?, &connect)?;
        establish(&mut self.context, qp, &negotiate(&own, &own)?, &connect)?;
        Ok(qp)
    }

    pub fn add_region(&mut self, length: usize) -> Result<Mr> {
        let registered = self.context.register(self.pd, allocate_private(length)?, Access::LOCAL_WRITE);
        Ok(registered.inspect(|mr| self.regions.push(*mr)).map_err(Error::from)?)
    }
}

/// A call fails only on a device that has gone, or in a forked child.
impl Drop for Queues {
    fn drop(&mut self) {
        self.qps.iter().for_each(|qp| _ = self.context.destroy_qp(*qp));
        self.regions.iter().for_each(|mr| _ = self.context.deregister(*mr));
        _ = self.context.destroy_cq(self.cq);
    }
}
