//! Boilerplate shared by the modules.

/// A set of flags that prints as `A | B`, and has `defmt::Format` when that feature is on.
macro_rules! flags {
    ($(#[$meta:meta])* $vis:vis struct $name:ident: $bits:ty { $($body:tt)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        $vis struct $name($bits);

        bitflags::bitflags! { impl $name: $bits { $($body)* } }

        impl core::fmt::Display for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                if self.is_empty() {
                    return f.write_str("none");
                }
                bitflags::parser::to_writer(self, f)
            }
        }

        impl core::fmt::Debug for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                core::fmt::Display::fmt(self, f)
            }
        }
    };
}

/// A log point. It costs nothing without the `defmt` feature.
macro_rules! debug {
    ($format:literal $(, $argument:expr)*) => {{
        #[cfg(feature = "defmt")]
        defmt::debug!($format $(, $argument)*);
        #[cfg(not(feature = "defmt"))]
        let _ = ($(&$argument),*);
    }};
}
