//! Values as bytes. Numbers are big-endian, and a value that does not exist fails to parse.

use verbcore_core::qp::{Access, QpState};
use verbcore_core::types::{AckTimeout, Gid, Lid, Mtu, Psn, Qpn, RemoteAddress, RetryCount, RnrTimer, Transport};
use verbcore_core::verbs::{Completion, CompletionKind, Features, Status};

use crate::verdict::Text;

/// One byte counts a message's length.
pub(crate) type Bytes = heapless::Vec<u8, 255>;

pub(crate) trait Field: Sized {
    fn put(&self, out: &mut Bytes) -> Option<()>;
    fn take(input: &mut &[u8]) -> Option<Self>;
}

/// Structs whose bytes are their fields in order.
macro_rules! records {
    ($($(#[$meta:meta])* struct $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy)]
        pub(crate) struct $name { $(pub $field: $type),* }

        impl field::Field for $name {
            fn put(&self, out: &mut field::Bytes) -> Option<()> {
                $(self.$field.put(out)?;)*
                Some(())
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: field::Field::take(input)?),* })
            }
        }
    )*};
}

/// Enums whose bytes are a tag and then the variant's fields.
macro_rules! messages {
    ($(enum $name:ident { $($tag:literal => $variant:ident $(($($field:ident: $type:ty),*))?,)* })*) => {$(
        pub(crate) enum $name { $($variant $(($($type),*))?),* }

        impl field::Field for $name {
            fn put(&self, out: &mut field::Bytes) -> Option<()> {
                match self {
                    $(Self::$variant $(($($field),*))? => {
                        out.push($tag).ok()?;
                        $($($field.put(out)?;)*)?
                    })*
                }
                Some(())
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                match u8::take(input)? {
                    $($tag => Some(Self::$variant $(($(<$type as field::Field>::take(input)?),*))?),)*
                    _ => None,
                }
            }
        }
    )*};
}

impl<const N: usize> Field for [u8; N] {
    fn put(&self, out: &mut Bytes) -> Option<()> {
        out.extend_from_slice(self).ok()
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        let (bytes, rest) = input.split_first_chunk()?;
        *input = rest;
        Some(*bytes)
    }
}

/// Types that travel as another type.
macro_rules! converted {
    ($($type:ty as $carrier:ty: $into:expr, $from:expr;)*) => {$(
        impl Field for $type {
            fn put(&self, out: &mut Bytes) -> Option<()> {
                let into: fn(Self) -> $carrier = $into;
                into(*self).put(out)
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                <$carrier>::take(input).and_then($from)
            }
        }
    )*};
}

converted! {
    u8 as [u8; 1]: u8::to_be_bytes, |bytes| Some(Self::from_be_bytes(bytes));
    u16 as [u8; 2]: u16::to_be_bytes, |bytes| Some(Self::from_be_bytes(bytes));
    u32 as [u8; 4]: u32::to_be_bytes, |bytes| Some(Self::from_be_bytes(bytes));
    u64 as [u8; 8]: u64::to_be_bytes, |bytes| Some(Self::from_be_bytes(bytes));
    bool as u8: u8::from, |byte| (byte <= 1).then_some(byte == 1);
    Gid as [u8; 16]: Gid::octets, |octets| Some(Self::new(octets));
    Lid as u16: |lid| lid.0, |lid| Some(Self(lid));
    Qpn as u32: Qpn::get, |number| Some(Self::new(number));
    Psn as u32: Psn::get, |number| Some(Self::new(number));
    Mtu as u32: Mtu::bytes, Self::from_bytes;
    Access as u32: |access| access.bits(), Self::from_bits;
    Features as u32: |features| features.bits(), |bits| Some(Self::from_bits_truncate(bits));
    AckTimeout as u8: AckTimeout::get, Self::new;
    RetryCount as u8: RetryCount::get, Self::new;
    RnrTimer as u8: RnrTimer::get, Self::new;
    Status as u8: Status::code, |code| Some(Self::from_code(code));
    RemoteAddress as [u8; 12]: RemoteAddress::to_bytes, |bytes| Self::from_bytes(&bytes);
}

/// Enums that travel as their place in a list.
macro_rules! listed {
    ($($type:ty: $all:expr;)*) => {$(
        impl Field for $type {
            fn put(&self, out: &mut Bytes) -> Option<()> {
                out.push($all.iter().position(|value| value == self)? as u8).ok()
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                $all.get(usize::from(u8::take(input)?)).copied()
            }
        }
    )*};
}

listed! {
    QpState: Self::ALL;
    Transport: [Self::Rc, Self::Uc, Self::Ud];
    CompletionKind:
        [Self::Send, Self::Write, Self::Read, Self::FetchAdd, Self::CompareSwap, Self::Recv, Self::RecvWrite];
}

impl<T: Field> Field for Option<T> {
    fn put(&self, out: &mut Bytes) -> Option<()> {
        self.is_some().put(out)?;
        self.as_ref().map_or(Some(()), |value| value.put(out))
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        if bool::take(input)? { T::take(input).map(Some) } else { Some(None) }
    }
}

impl Field for Completion {
    fn put(&self, out: &mut Bytes) -> Option<()> {
        self.id.put(out)?;
        self.status.put(out)?;
        self.qpn.put(out)?;
        self.kind.put(out)?;
        self.length.put(out)?;
        self.immediate.put(out)?;
        self.source_qpn.put(out)
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        let mut completion = Self::default();
        completion.id = Field::take(input)?;
        completion.status = Field::take(input)?;
        completion.qpn = Field::take(input)?;
        completion.kind = Field::take(input)?;
        completion.length = Field::take(input)?;
        completion.immediate = Field::take(input)?;
        completion.source_qpn = Field::take(input)?;
        Some(completion)
    }
}

/// It takes the rest of its message.
impl Field for Text {
    fn put(&self, out: &mut Bytes) -> Option<()> {
        out.extend_from_slice(self.as_str().as_bytes()).ok()
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        let text = core::str::from_utf8(core::mem::take(input)).ok()?;
        Some(Self::new(format_args!("{text}")))
    }
}
