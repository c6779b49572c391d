//! The two ways to bring verbcore to a system of your own.

mod crc;
#[cfg(feature = "drivers")]
mod driver;
mod frames;
#[cfg(feature = "drivers")]
mod hardware;
pub mod limits;
pub mod soft;
