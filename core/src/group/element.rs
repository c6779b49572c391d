//! The types of data that a group can reduce, and their bytes.

#![allow(unsafe_code)]

use core::fmt;

use half::{bf16, f16};

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that stands for a [`DataType`].
pub trait Element: Copy + sealed::Sealed {
    /// Which one.
    const DATA_TYPE: DataType;
}

macro_rules! data_types {
    ($($variant:ident, $type:ty, $name:literal;)*) => {
        /// A type of data. The order, and so each one's number, is JACCL's.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        #[non_exhaustive]
        pub enum DataType {
            $(#[doc = concat!("`", stringify!($type), "`.")] $variant,)*
        }

        impl DataType {
            /// Every type, in the order of their numbers.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The bytes of one element.
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$variant => size_of::<$type>(),)*
                }
            }

            /// Such as `f32`.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }

        $(
            impl sealed::Sealed for $type {}
            impl Element for $type {
                const DATA_TYPE: DataType = DataType::$variant;
            }
        )*
    };
}

// None of these has padding, and all but `bool` accept any bits.
data_types! {
    Bool, bool, "bool";
    I8, i8, "i8";
    I16, i16, "i16";
    I32, i32, "i32";
    I64, i64, "i64";
    U8, u8, "u8";
    U16, u16, "u16";
    U32, u32, "u32";
    U64, u64, "u64";
    F16, f16, "f16";
    Bf16, bf16, "bf16";
    F32, f32, "f32";
    F64, f64, "f64";
    Complex64, [f32; 2], "complex64";
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The bytes of some elements.
pub fn as_bytes<T: Element>(elements: &[T]) -> &[u8] {
    // SAFETY: no element has padding, so all these bytes are initialised.
    unsafe { core::slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements)) }
}

/// Lets `change` write the bytes of some elements. A `bool` that it sets to anything but 0 is true.
pub fn with_bytes_mut<T: Element, R>(elements: &mut [T], change: impl FnOnce(&mut [u8]) -> R) -> R {
    struct Lent<'a>(&'a mut [u8], DataType);

    impl Drop for Lent<'_> {
        fn drop(&mut self) {
            if self.1 == DataType::Bool {
                self.0.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
            }
        }
    }

    // SAFETY: no element has padding, and the borrow is exclusive. Only `bool` has bits that are no
    // value, and `Lent` mends those before the borrow ends, even if `change` panics.
    let bytes = unsafe { core::slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), size_of_val(elements)) };
    let lent = Lent(bytes, T::DATA_TYPE);
    change(lent.0)
}
