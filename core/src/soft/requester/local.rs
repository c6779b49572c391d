//! Requests that send no packet. Each runs when all before it have completed.

use super::Requester;
use crate::mem::Node;
use crate::soft::common::Common;
use crate::soft::store::Store;
use crate::verbs::{Operation, Status};

impl Requester {
    /// `node` is the cursor, and the oldest request.
    #[cold]
    pub(super) fn run_local(&mut self, node: Node, qp: &mut Common, store: &mut Store<'_>) {
        let (operation, pd) = (store.sends.pool[node].operation, qp.spec.pd);
        self.cursor = store.sends.pool.next(node);
        let done = match operation {
            Operation::Fail(status) => return self.fail(status, qp, store),
            Operation::InvalidateWindow(key) => store.regions.invalidate(key, pd, None),
            _ => store.regions.bind(&operation, pd, qp.qpn),
        };
        match done {
            Some(()) => _ = self.retire(Status::Success, qp, store),
            None => self.fail(Status::WindowBind, qp, store),
        }
    }
}
