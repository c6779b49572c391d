//! Reads and writes runs of bytes without ever passing a buffer's end.

use super::WireError;

pub(crate) struct Reader<'a>(pub &'a [u8]);

impl Reader<'_> {
    #[inline(always)]
    pub fn take<const N: usize>(&mut self) -> Result<[u8; N], WireError> {
        let (field, rest) = self.0.split_first_chunk().ok_or(WireError::Truncated)?;
        self.0 = rest;
        Ok(*field)
    }

    #[inline(always)]
    pub fn u16(&mut self) -> Result<u16, WireError> {
        self.take().map(u16::from_be_bytes)
    }

    #[inline(always)]
    pub fn u32(&mut self) -> Result<u32, WireError> {
        self.take().map(u32::from_be_bytes)
    }

    #[inline(always)]
    pub fn u64(&mut self) -> Result<u64, WireError> {
        self.take().map(u64::from_be_bytes)
    }
}

/// Holds the part of the buffer that is still to be written.
pub(crate) struct Writer<'a>(pub &'a mut [u8]);

impl<'a> Writer<'a> {
    /// The bytes of a format whose fields always take `N`.
    #[inline]
    pub fn fixed<const N: usize>(emit: impl FnOnce(&mut Writer<'_>) -> Result<(), WireError>) -> [u8; N] {
        let mut bytes = [0; N];
        let written = emit(&mut Writer(&mut bytes));
        debug_assert!(written.is_ok());
        bytes
    }

    /// Hands out the next `length` bytes for the caller to fill.
    #[inline]
    pub fn skip(&mut self, length: usize) -> Result<&'a mut [u8], WireError> {
        self.0.split_off_mut(..length).ok_or(WireError::NoRoom)
    }

    #[inline]
    pub fn put(&mut self, bytes: &[u8]) -> Result<(), WireError> {
        self.skip(bytes.len()).map(|field| field.copy_from_slice(bytes))
    }

    #[inline]
    pub fn u16(&mut self, value: u16) -> Result<(), WireError> {
        self.put(&value.to_be_bytes())
    }

    /// Two fields in one store.
    #[inline]
    pub fn halves(&mut self, first: u16, second: u16) -> Result<(), WireError> {
        self.u32(u32::from(first) << 16 | u32::from(second))
    }

    #[inline]
    pub fn u32(&mut self, value: u32) -> Result<(), WireError> {
        self.put(&value.to_be_bytes())
    }

    #[inline]
    pub fn u64(&mut self, value: u64) -> Result<(), WireError> {
        self.put(&value.to_be_bytes())
    }
}
