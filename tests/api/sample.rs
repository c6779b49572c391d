//! An API in which planted.sh makes its changes. It is only documented, never run.

mod inner {
    pub struct Handle(u32);
}
pub use inner::Handle;

mod secret {
    pub struct Secret;
}

#[derive(Clone)]
pub struct Point {
    pub x: u32,
}

#[non_exhaustive]
pub struct Settings {
    pub depth: u32,
}

pub enum Side {
    Near,
    Far { hops: u8 },
}

#[non_exhaustive]
pub enum Code {
    First = 1,
    Second,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Level { Low, High }

pub trait Link {
    fn send(&mut self, byte: u8);
    fn flush(&mut self) {}
}

pub struct View<'a>(&'a u8);

impl View<'_> {
    pub fn byte(&self) -> u8 { 0 }
}

pub struct Holder<T = u8>(T);

impl<T: Clone> Holder<T> {
    pub const fn size(&self) -> usize { 0 }
    pub fn open(&self, handle: Handle) -> u32 { 0 }
}
