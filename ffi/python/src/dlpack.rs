//! Reads a DLPack capsule. The capsule is never consumed, so its own destructor ends the export.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::slice;

use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use verbcore::group::DataType;

use crate::layout::{FLOATS, Layout, SIGNED, UNSIGNED, of_size, refuse};

/// The processor's own memory, and that which CUDA and ROCm have pinned.
const HOST_DEVICES: [i32; 3] = [1, 3, 11];
const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

/// `DLTensor`, with which a `DLManagedTensor` starts.
#[repr(C)]
struct Tensor {
    data: *mut u8,
    device_type: i32,
    device_id: i32,
    dimensions: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    major: u32,
    minor: u32,
    manager: *mut c_void,
    deleter: *mut c_void,
    flags: u64,
    tensor: Tensor,
}

pub fn layout(capsule: &Bound<'_, PyCapsule>) -> PyResult<Layout> {
    let (tensor, flags) = if capsule.is_valid_checked(Some(c"dltensor_versioned")) {
        let versioned = capsule.pointer_checked(Some(c"dltensor_versioned"))?;
        // SAFETY: a capsule of this name holds that struct until it is dropped. Every version starts with its number.
        let major = unsafe { versioned.cast::<u32>().read() };
        if major != 1 {
            return Err(refuse(format!("the object has DLPack version {major}, and verbcore reads version 1")));
        }
        // SAFETY: as above.
        let versioned = unsafe { versioned.cast::<Versioned>().as_ref() };
        (&versioned.tensor, versioned.flags)
    } else {
        // SAFETY: as above.
        (unsafe { capsule.pointer_checked(Some(c"dltensor"))?.cast::<Tensor>().as_ref() }, 0)
    };
    if !HOST_DEVICES.contains(&tensor.device_type) {
        return Err(refuse("the tensor is in a GPU's or another device's memory; copy it to the CPU"));
    }
    let [shape, strides] = [tensor.shape, tensor.strides].map(|numbers| match tensor.dimensions {
        // SAFETY: each has one number for each dimension, unless it is null.
        dimensions @ 1.. if !numbers.is_null() => unsafe { slice::from_raw_parts(numbers, dimensions as usize) },
        _ => &[],
    });
    let bits = usize::from(tensor.bits) * usize::from(tensor.lanes);
    if bits % 8 != 0 {
        return Err(refuse("the tensor's elements are not whole bytes; view it as uint8"));
    }
    let (element_size, mut count, mut is_contiguous) = (bits / 8, 1i64, true);
    for (dimension, extent) in shape.iter().enumerate().rev() {
        is_contiguous &= *extent == 1 || strides.get(dimension).is_none_or(|stride| *stride == count);
        count = count.saturating_mul(*extent);
    }
    let family = match (tensor.type_code, tensor.lanes) {
        (0, 1) => SIGNED,
        (1, 1) => UNSIGNED,
        (2, 1) => FLOATS,
        (4, 1) => &[DataType::Bf16],
        (5, 1) => &[DataType::Complex64],
        (6, 1) => &[DataType::Bool],
        _ => &[],
    };
    Ok(Layout {
        start: tensor.data.wrapping_add(tensor.byte_offset as usize),
        length: (count as usize).saturating_mul(element_size),
        element_size,
        data_type: of_size(family, element_size),
        is_contiguous,
        // What is written to a copy would be lost.
        is_read_only: flags & (READ_ONLY | IS_COPIED) != 0,
    })
}
