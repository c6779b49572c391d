//! The verbs, one kind of object a file.

mod ah;
pub mod connect;
pub mod cq;
mod mr;
mod pd;
mod post;
mod qp;
mod srq;
