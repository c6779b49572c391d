//! The arguments of a group's operation.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use verbcore::group::{Counts, DataType, Operation, Reduction, Tag};

use crate::arguments::choose;
use crate::buffer::{Buffer, BufferMut, Use};
use crate::error::Failure;
use crate::layout::refuse;
use crate::pending::Started;

/// An operation's arguments, as `verbcore.operations.Call` has them.
#[derive(FromPyObject)]
pub(crate) struct Call<'py> {
    name: String,
    input: Option<Bound<'py, PyAny>>,
    output: Option<Bound<'py, PyAny>>,
    reduction: Option<String>,
    dtype: Option<String>,
    /// The root, or the other side.
    rank: Option<i64>,
    tag: i64,
    input_counts: Option<Vec<i64>>,
    output_counts: Option<Vec<i64>>,
}

/// It is empty if it was not given.
struct Optional<B>(Option<B>);

impl AsRef<[u8]> for Optional<Buffer> {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref().map_or(&[], AsRef::as_ref)
    }
}

impl AsMut<[u8]> for Optional<BufferMut> {
    fn as_mut(&mut self) -> &mut [u8] {
        self.0.as_mut().map_or(&mut [], AsMut::as_mut)
    }
}

/// A call that has been checked, and holds its buffers.
pub(crate) struct Request {
    operation: Operation,
    is_from_any: bool,
    tag: Tag,
    data_type: DataType,
    counts: [Vec<usize>; 2],
    input: Option<Buffer>,
    output: Option<BufferMut>,
}

/// A negative rank or count becomes one that the group refuses with its own words.
pub fn natural(number: i64) -> usize {
    number.try_into().unwrap_or(usize::MAX)
}

impl Call<'_> {
    fn operation(&self) -> PyResult<Operation> {
        let reduction = || choose("op", self.reduction.as_deref().unwrap_or_default(), Reduction::ALL);
        let rank = self.rank.map_or(usize::MAX, natural);
        Ok(match (&*self.name, self.input_counts.is_some() || self.output_counts.is_some()) {
            ("all_reduce", _) => Operation::AllReduce(reduction()?),
            ("reduce", _) => Operation::Reduce { reduction: reduction()?, root: rank },
            ("reduce_scatter", _) => Operation::ReduceScatter(reduction()?),
            ("all_gather", false) => Operation::AllGather,
            ("all_gather", true) => Operation::AllGatherV,
            ("all_to_all", false) => Operation::AllToAll,
            ("all_to_all", true) => Operation::AllToAllV,
            ("broadcast", _) => Operation::Broadcast { root: rank },
            ("gather", _) => Operation::Gather { root: rank },
            ("scatter", _) => Operation::Scatter { root: rank },
            ("send", _) => Operation::Send { to: rank },
            ("receive", _) => Operation::Receive { from: rank },
            ("barrier", _) => Operation::Barrier,
            (name, _) => return Err(Failure::Argument(format!("there is no operation {name:?}")).into()),
        })
    }

    /// The type of the elements, and how many of those make one of the buffers' own.
    fn data_type(&self, operation: Operation, buffers: &[&Buffer]) -> PyResult<(DataType, usize)> {
        if let Some(name) = &self.dtype {
            return Ok((choose("dtype", name, DataType::ALL)?, 1));
        }
        let Some(first) = buffers.first() else { return Ok((DataType::U8, 1)) };
        if buffers.iter().any(|other| (other.data_type, other.element_size) != (first.data_type, first.element_size)) {
            return Err(refuse("the input and the output have different types of element; give both the same"));
        }
        match first.data_type {
            Some(data_type) => Ok((data_type, 1)),
            None if operation.reduction().is_none() => Ok((DataType::U8, first.element_size)),
            None => {
                let names: Vec<_> = DataType::ALL.iter().map(|it| it.name()).collect();
                Err(refuse(format!("a reduction needs elements of {}, in this host's byte order", names.join(", "))))
            }
        }
    }

    pub fn check(self, usage: Use) -> PyResult<Request> {
        let operation = self.operation()?;
        if self.input.is_none() && self.output.is_none() && operation != Operation::Barrier {
            return Err(PyTypeError::new_err(
                "a buffer must have the buffer protocol or DLPack, and NoneType has neither",
            ));
        }
        let input = self.input.as_ref().map(|input| Buffer::new(input, usage)).transpose()?;
        let output = self.output.as_ref().map(|output| Buffer::new(output, usage)?.writable()).transpose()?;
        let buffers: Vec<_> = input.iter().chain(output.as_ref().map(|output| &output.0)).collect();
        let (data_type, scale) = self.data_type(operation, &buffers)?;
        if matches!(buffers[..], [input, output] if input.overlaps(output)) {
            return Err(refuse(
                "the input and the output overlap; give one buffer to work in place, or copy the input",
            ));
        }
        let tag = u32::try_from(self.tag).ok().filter(|tag| *tag < u32::MAX).map(Tag);
        let tag =
            tag.ok_or_else(|| Failure::Argument(format!("the tag is {}, but must be from 0 to 2**32 - 2", self.tag)))?;
        let scaled = |count| natural(count).saturating_mul(scale);
        let counts = [self.input_counts, self.output_counts].map(|it| it.into_iter().flatten().map(scaled).collect());
        Ok(Request { operation, is_from_any: self.rank.is_none(), tag, data_type, counts, input, output })
    }
}

impl Request {
    pub fn start(self, group: &mut verbcore::Group) -> verbcore::Result<Box<dyn Started>> {
        let Self { operation, is_from_any, tag, data_type, counts, input, output } = self;
        let (counts, output) = (Counts { input: &counts[0], output: &counts[1] }, Optional(output));
        // A scatter is never in place, and only its root needs an input.
        let input = (input.is_some() || matches!(operation, Operation::Scatter { .. })).then_some(Optional(input));
        Ok(match (operation, input) {
            (Operation::Send { to }, Some(input)) => Box::new(group.start_send(data_type, input, to, tag)?),
            (Operation::Receive { from }, _) => {
                Box::new(group.start_receive(data_type, output, Some(from).filter(|_| !is_from_any), tag)?)
            }
            (_, input) => Box::new(group.start_bytes(operation, data_type, counts, input, output)?),
        })
    }
}
