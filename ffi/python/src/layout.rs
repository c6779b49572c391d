//! Where an object's elements are and what they are, by the buffer protocol.

use std::ffi::CString;

use pyo3::buffer::{ElementType, PyUntypedBuffer};
use pyo3::prelude::*;
use verbcore::group::DataType;

use crate::error::Failure;

/// What an exporter says of its memory.
pub(crate) struct Layout {
    pub start: *mut u8,
    pub length: usize,
    pub element_size: usize,
    /// `None` for elements that verbcore can move, but not reduce.
    pub data_type: Option<DataType>,
    pub is_contiguous: bool,
    pub is_read_only: bool,
}

pub fn refuse(text: impl Into<String>) -> PyErr {
    Failure::Buffer(text.into()).into()
}

pub fn of_view(view: &Bound<'_, PyAny>) -> PyResult<Layout> {
    // A scalar has no shape, and PyO3 takes no such buffer.
    let is_scalar = view.getattr(pyo3::intern!(view.py(), "ndim"))?.extract::<usize>()? == 0;
    let buffer = PyUntypedBuffer::get(&if is_scalar { view.call_method1("cast", ("B",))? } else { view.clone() })?;
    let (format, element_size) = match is_scalar {
        true => (CString::new(view.getattr("format")?.extract::<String>()?)?, buffer.len_bytes()),
        false => (buffer.format().into(), buffer.item_size()),
    };
    // The names of a structure's fields stand between colons.
    if format.to_bytes().split(|byte| *byte == b':').step_by(2).any(|codes| codes.contains(&b'O')) {
        return Err(refuse(
            "the buffer holds Python objects, whose addresses mean nothing to a peer; give numbers or bytes",
        ));
    }
    let data_type = match (format.to_bytes(), ElementType::from_format(&format)) {
        ([b'>' | b'!', ..], _) if cfg!(target_endian = "little") => None,
        (b"Zf" | b"<Zf" | b"=Zf", _) => Some(DataType::Complex64),
        // No code stands for it. These are MLX's two ways to say it.
        (b"bfloat16" | b"B", _) if element_size == 2 => Some(DataType::Bf16),
        (_, ElementType::Bool) => Some(DataType::Bool),
        (_, ElementType::SignedInteger { bytes }) => of_size(SIGNED, bytes),
        (_, ElementType::UnsignedInteger { bytes }) => of_size(UNSIGNED, bytes),
        (_, ElementType::Float { bytes }) => of_size(FLOATS, bytes),
        _ => None,
    };
    Ok(Layout {
        start: buffer.buf_ptr().cast(),
        length: buffer.len_bytes(),
        element_size,
        data_type: data_type.filter(|data_type| data_type.size() == element_size),
        is_contiguous: buffer.is_c_contiguous(),
        is_read_only: buffer.readonly(),
    })
}

pub const SIGNED: &[DataType] = &[DataType::I8, DataType::I16, DataType::I32, DataType::I64];
pub const UNSIGNED: &[DataType] = &[DataType::U8, DataType::U16, DataType::U32, DataType::U64];
pub const FLOATS: &[DataType] = &[DataType::F16, DataType::F32, DataType::F64];

pub fn of_size(family: &[DataType], size: usize) -> Option<DataType> {
    family.iter().copied().find(|data_type| data_type.size() == size)
}
