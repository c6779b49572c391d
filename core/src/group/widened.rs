//! A run of 16-bit floats as `f32`s, in which they are combined.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::reduce::single;
use super::{DataType, Reduction};

/// The most elements in a batch. `half` uses the processor's vector conversions only for whole slices.
pub(super) const BATCH: usize = 128;

pub(super) struct Batch {
    /// `F16` or `Bf16`.
    data_type: DataType,
    values: [f32; BATCH],
    count: usize,
}

impl Batch {
    pub fn new(data_type: DataType) -> Self {
        Self { data_type, values: [0.0; BATCH], count: 0 }
    }

    fn values(&mut self) -> &mut [f32] {
        &mut self.values[..self.count]
    }

    /// Takes elements of its 16-bit type.
    pub fn load(&mut self, bytes: &[u8]) {
        let elements = bytes.as_chunks().0;
        self.count = elements.len();
        if self.data_type == DataType::Bf16 {
            let widen = |bytes| f32::from_bits(u32::from(u16::from_ne_bytes(bytes)) << 16);
            return self.values().iter_mut().zip(elements).for_each(|(value, bytes)| *value = widen(*bytes));
        }
        let narrow = &mut [f16::ZERO; BATCH][..self.count];
        narrow.iter_mut().zip(elements).for_each(|(value, bytes)| *value = f16::from_ne_bytes(*bytes));
        narrow.convert_to_f32_slice(self.values());
    }

    /// Rounds them to its 16-bit type.
    pub fn store(&mut self, into: &mut [u8]) {
        let into = into.as_chunks_mut().0.iter_mut();
        if self.data_type == DataType::Bf16 {
            return into.zip(self.values()).for_each(|(bytes, value)| *bytes = bf16::from_f32(*value).to_ne_bytes());
        }
        let narrow = &mut [f16::ZERO; BATCH][..self.count];
        narrow.convert_from_f32_slice(self.values());
        into.zip(narrow).for_each(|(bytes, value)| *bytes = value.to_ne_bytes());
    }

    pub fn load_wide(&mut self, bytes: &[u8]) {
        let elements = bytes.as_chunks().0;
        self.count = elements.len();
        self.values().iter_mut().zip(elements).for_each(|(value, bytes)| *value = f32::from_ne_bytes(*bytes));
    }

    pub fn store_wide(&mut self, into: &mut [u8]) {
        into.as_chunks_mut().0.iter_mut().zip(self.values()).for_each(|(bytes, value)| *bytes = value.to_ne_bytes());
    }

    /// For an average that is the sum.
    pub fn combine(&mut self, reduction: Reduction, other: &Self) {
        let pairs = self.values().iter_mut().zip(&other.values);
        match reduction {
            Reduction::Sum | Reduction::Average => pairs.for_each(|(own, other)| *own = single::sum(*own, *other)),
            Reduction::Product => pairs.for_each(|(own, other)| *own = single::product(*own, *other)),
            Reduction::Min => pairs.for_each(|(own, other)| *own = single::min(*own, *other)),
            Reduction::Max => pairs.for_each(|(own, other)| *own = single::max(*own, *other)),
        }
    }

    pub fn multiply(&mut self, factor: usize) {
        if factor > 1 {
            self.values().iter_mut().for_each(|value| *value *= factor as f32);
        }
    }

    pub fn divide(&mut self, divisor: usize) {
        self.values().iter_mut().for_each(|value| *value = single::canonical(*value / divisor as f32));
    }
}
