//! One-sided transfers: READs and WRITEs of scattered pieces, between the regions of a [`Node`](crate::Node) or a
//! [`Connection`](crate::Connection) and those of its peer.
//!
//! ```
//! use verbcore::transfer::{Audience, Batch, Event, Piece, Region};
//! use verbcore::{Access, Node, Options, allocate};
//!
//! let options = Options::from_env()?;
//! let server = Node::bind("127.0.0.1:0", 0.into(), &options)?;
//! let pages = server.expose(allocate(1 << 20)?, Access::REMOTE_READ, Audience::All)?;
//! server.write_region(pages, 4096, b"a page")?;
//! let description = pages.to_bytes(); // Send this in any way.
//!
//! let client = Node::bind("127.0.0.1:0", 1.into(), &options)?;
//! client.add_peer(0.into(), server.address())?;
//! let own = client.expose(allocate(4096)?, Access::empty(), Audience::All)?;
//! let pieces = [Piece { local: 0, remote: 4096, length: 6 }];
//! let batch = Batch::read(own, Region::from_bytes(&description)?, &pieces).with_notice(b"done");
//! client.start_transfer(0.into(), &batch)?.wait()?;
//!
//! let mut page = [0; 6];
//! client.read_region(own, 0, &mut page)?;
//! assert_eq!(&page, b"a page");
//! assert_eq!(server.next_event()?, Event::Connected(1.into()));
//! assert_eq!(server.next_event()?, Event::Notice(1.into(), b"done".to_vec()));
//! # Ok::<(), verbcore::Error>(())
//! ```

mod batch;
pub(crate) mod engine;
mod error;
mod event;
mod pending;
mod region;

pub(crate) use batch::Plan;
pub use batch::{Batch, Piece};
pub use error::TransferError;
pub use event::Event;
pub(crate) use pending::Failure;
pub use pending::Pending;
pub use region::{Audience, Region};
