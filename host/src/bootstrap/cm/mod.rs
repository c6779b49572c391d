//! Meets peers through a connection manager, as rdma_cm programs do.
//!
//! A [`Manager`] opens a device, and makes and takes any number of connections on it. On an RDMA
//! device it uses the kernel's manager, which is the only way on iWARP. On the software device it
//! speaks the same protocol itself. It does not check [`Options::key`](crate::Options::key).
//!
//! ```
//! use verbcore::cm::Manager;
//! use verbcore::{ConnectOptions, Device, Options, Qp, QpSpec, Result, Transport};
//!
//! fn queue_pair(manager: &Manager) -> Result<Qp> {
//!     let mut context = manager.context().clone();
//!     let (pd, cq) = (context.create_pd()?, context.create_cq(16)?);
//!     Ok(context.create_qp(&QpSpec::new(Transport::Rc, pd, cq, 8))?)
//! }
//!
//! let mut listener = Manager::bind("127.0.0.1", 0, &Options::default())?;
//! let address = listener.address().to_string();
//! let caller = std::thread::spawn(move || {
//!     let (mut caller, peer) = Manager::open_towards(&address, 0, &Options::default())?;
//!     let id = caller.connect(peer, queue_pair(&caller)?, b"hello", &ConnectOptions::default())?;
//!     caller.wait_connected(id)
//! });
//!
//! let request = listener.wait_request()?;
//! assert!(request.data.starts_with(b"hello"));
//! listener.accept(request.id, queue_pair(&listener)?, b"welcome", &ConnectOptions::default())?;
//! listener.wait_connected(request.id)?;
//! assert!(caller.join().unwrap()?.data.starts_with(b"welcome"));
//! # Ok::<(), verbcore::Error>(())
//! ```

mod event;
mod manager;
pub(crate) mod open;
pub(crate) mod protocol;
#[cfg(target_os = "linux")]
mod rdma;
mod soft;

pub use event::{Connected, Ended, Event, FirstSender, Request};
pub use manager::Manager;
pub use verbcore_core::connect::cm::{ACCEPT_DATA, ConnectionId, REJECT_DATA, REQUEST_DATA};
