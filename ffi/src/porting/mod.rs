//! The two ways to bring verbcore to a system of your own.

mod crc;
mod driver;
mod frames;
mod hardware;
pub mod limits;
mod soft;
