//! `verbcore._native`. The package in `python/` has the operations of a group, the exceptions and the type stubs.

mod acceptor;
mod arguments;
mod buffer;
mod call;
mod connection;
mod dlpack;
mod endpoint;
mod error;
mod group;
mod layout;
mod node;
mod pending;
mod transfer;
mod wait;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        acceptor::Acceptor,
        connection::Connection,
        group::Group,
        node::{Event, Node},
        pending::Pending,
        transfer::{Region, Transfer},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
