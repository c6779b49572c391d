//! Ordered messages of any length, over one RC or UC queue pair.
//!
//! 1. Fit [`ChannelOptions`] to the device with [`Layout::new`]. Create the queue pair and register
//!    the block of frames that the layout asks for, and give both to [`Channel::new`].
//! 2. Swap [`Layout::hello`] with the peer, connect the queue pair, and call [`Channel::start`].
//! 3. Give each completion to [`Channel::handle`] of the channel that [`token`] names, and call
//!    [`Channel::progress`] when the time that it last returned has come.
//!
//! | | Plain slices, copied | Registered buffers, not copied on RC |
//! |---|---|---|
//! | Send | [`Channel::begin`], [`Channel::write`] | [`Channel::send_from`] |
//! | Receive | [`Channel::read`] | [`Channel::receive_into`] |
//!
//! Either way of sending works with either way of receiving. No call blocks: one that cannot go on
//! says so, and is worth repeating after the channel's next completion.

mod abort;
mod backlog;
mod block;
mod credits;
mod direct;
mod error;
mod frame;
mod growth;
mod large_frames;
mod layout;
mod lifecycle;
mod link;
mod liveness;
mod message;
pub mod node;
mod one_sided;
mod protocol;
mod receiver;
mod request_id;
mod sender;
mod statistics;
mod suspicion;
mod transfer;
mod work_queues;

pub use abort::Abort;
pub(crate) use abort::FAULT_SIZE;
pub use error::ChannelError;
use error::Result;
pub use layout::{ChannelOptions, HELLO_SIZE, Layout};
pub use lifecycle::{Channel, Role};
#[doc(hidden)]
pub use link::{Link, LinkError, LinkSpec};
pub use liveness::Liveness;
#[doc(hidden)]
pub use message::{Buffer, Label, Next, Piece, Ticket};
#[doc(hidden)]
pub use one_sided::{Direction, OneSidedRequest};
pub use request_id::token;
