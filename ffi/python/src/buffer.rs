//! The bytes of a Python object, which stay where they are for as long as verbcore has them.

#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::slice;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCapsule, PyMemoryView};
use verbcore::group::DataType;
use verbcore::verbs::RegionSource;

use crate::arguments::choose;
use crate::dlpack;
use crate::layout::{self, Layout, refuse};

/// Contiguous bytes to read.
pub(crate) struct Buffer {
    start: NonNull<u8>,
    length: usize,
    pub element_size: usize,
    pub data_type: Option<DataType>,
    is_read_only: bool,
    /// A memoryview or a capsule that no other code has. To drop it needs no GIL, so a progress thread never waits for that.
    _export: Py<PyAny>,
}

/// Contiguous bytes to read and write.
pub(crate) struct BufferMut(pub Buffer);

// SAFETY: the export keeps the bytes on any thread.
unsafe impl Send for Buffer {}
// SAFETY: a shared reference only reads them.
unsafe impl Sync for Buffer {}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Use {
    /// It ends before the call returns.
    During,
    /// Python code runs meanwhile.
    Beyond,
}

impl Buffer {
    pub fn new(source: &Bound<'_, PyAny>, usage: Use) -> PyResult<Self> {
        static EXPORT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let py = source.py();
        // SAFETY: it takes any object, and only looks at its type.
        let has_buffer = unsafe { pyo3::ffi::PyObject_CheckBuffer(source.as_ptr()) } != 0;
        let (export, name) = match has_buffer.then(|| PyMemoryView::from(source)) {
            Some(Ok(view)) => (view.into_any(), None),
            _ => {
                let export = EXPORT.import(py, "verbcore._export", "export")?;
                export.call1((source, usage == Use::Beyond))?.extract::<(Bound<'_, PyAny>, Option<String>)>()?
            }
        };
        let layout = export.cast::<PyCapsule>().map_or_else(|_| layout::of_view(&export), dlpack::layout)?;
        let Layout { start, length, element_size, data_type, is_contiguous, is_read_only } = layout;
        if !is_contiguous && length > 0 {
            return Err(refuse(
                "the buffer is not contiguous in C's order; use numpy.ascontiguousarray or .contiguous()",
            ));
        }
        let start = NonNull::new(start).or((length == 0).then(NonNull::dangling));
        let start = start.ok_or_else(|| refuse("the buffer has elements, but no memory"))?;
        let data_type = name.map(|name| choose("dtype", &name, DataType::ALL)).transpose()?.or(data_type);
        Ok(Self { start, length, element_size, data_type, is_read_only, _export: export.unbind() })
    }

    pub fn writable(self) -> PyResult<BufferMut> {
        if self.is_read_only {
            return Err(refuse("the buffer is read-only, but this call writes to it; give a writable copy"));
        }
        Ok(BufferMut(self))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let (own, others) = (self.start.addr().get(), other.start.addr().get());
        own < others + other.length && others < own + self.length
    }

    /// The bytes for a region, and what keeps them.
    pub fn lend(self) -> (RegionSource, Lent) {
        // SAFETY: `Lent` never drops the export by itself. For writes by the program, see `as_ref`.
        let source = unsafe {
            match self.is_read_only {
                true => RegionSource::read_only(self.start, self.length),
                false => RegionSource::foreign(self.start, self.length),
            }
        };
        (source, Lent(ManuallyDrop::new(self)))
    }
}

impl BufferMut {
    /// Copies a message that fits to its start, and returns the length.
    pub fn fill(&mut self, message: &[u8]) -> usize {
        self.as_mut()[..message.len()].copy_from_slice(message);
        message.len()
    }
}

/// A buffer that a device may use. Dropping it leaks the buffer.
pub(crate) struct Lent(ManuallyDrop<Buffer>);

impl Lent {
    /// # Safety
    ///
    /// Its region has been withdrawn, or was refused.
    pub unsafe fn release(self) {
        drop(ManuallyDrop::into_inner(self.0));
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the export keeps the bytes. As with any extension that releases the GIL, only the program can keep its
        // own threads from writing them meanwhile. verbcore takes no address or length from them.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }
}

impl AsMut<[u8]> for BufferMut {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and the exporter allows writes.
        unsafe { slice::from_raw_parts_mut(self.0.start.as_ptr(), self.0.length) }
    }
}
