//! The operations of a group.

use verbcore_core::group::{as_bytes, with_bytes_mut};

use super::blocking::Borrowed;
use super::router::{Loan, Matching};
use super::{Counts, DataType, Element, Group, Operation, Pending, Reduction, Tag};
use crate::Result;

/// Operations that return at their end. They follow any that were started before, in their order.
impl Group {
    /// Waits until every rank has called it.
    pub fn barrier(&mut self) -> Result<()> {
        self.run(Operation::Barrier, DataType::U8, None, &mut [])
    }

    /// Every rank's `output` gets the reduction of all inputs.
    pub fn all_reduce<T: Element>(&mut self, input: &[T], output: &mut [T], reduction: Reduction) -> Result<()> {
        self.typed(Operation::AllReduce(reduction), Some(input), output)
    }

    /// The same, in one buffer.
    pub fn all_reduce_in_place<T: Element>(&mut self, data: &mut [T], reduction: Reduction) -> Result<()> {
        self.typed(Operation::AllReduce(reduction), None, data)
    }

    /// `output` gets the reduction of this rank's block of all inputs.
    pub fn reduce_scatter<T: Element>(&mut self, input: &[T], output: &mut [T], reduction: Reduction) -> Result<()> {
        self.typed(Operation::ReduceScatter(reduction), Some(input), output)
    }

    /// The same, with the result in this rank's block. The other blocks do not change.
    pub fn reduce_scatter_in_place<T: Element>(&mut self, data: &mut [T], reduction: Reduction) -> Result<()> {
        self.typed(Operation::ReduceScatter(reduction), None, data)
    }

    /// Each rank's `input` becomes that rank's block of every `output`.
    pub fn all_gather<T: Element>(&mut self, input: &[T], output: &mut [T]) -> Result<()> {
        self.typed(Operation::AllGather, Some(input), output)
    }

    /// The same, with the input in this rank's block.
    pub fn all_gather_in_place<T: Element>(&mut self, data: &mut [T]) -> Result<()> {
        self.typed(Operation::AllGather, None, data)
    }

    /// Block `j` of rank `i`'s `input` becomes block `i` of rank `j`'s `output`.
    pub fn all_to_all<T: Element>(&mut self, input: &[T], output: &mut [T]) -> Result<()> {
        self.typed(Operation::AllToAll, Some(input), output)
    }

    /// The same, in one buffer.
    pub fn all_to_all_in_place<T: Element>(&mut self, data: &mut [T]) -> Result<()> {
        self.typed(Operation::AllToAll, None, data)
    }

    /// Every rank's `output` gets the root's `input`. The other ranks' inputs may be empty.
    pub fn broadcast<T: Element>(&mut self, input: &[T], output: &mut [T], root: usize) -> Result<()> {
        self.typed(Operation::Broadcast { root }, Some(input), output)
    }

    /// The same, in one buffer.
    pub fn broadcast_in_place<T: Element>(&mut self, data: &mut [T], root: usize) -> Result<()> {
        self.typed(Operation::Broadcast { root }, None, data)
    }

    /// The root's `output` gets the reduction of all inputs. The other ranks' outputs may be empty, and are not touched.
    pub fn reduce<T: Element>(
        &mut self,
        input: &[T],
        output: &mut [T],
        reduction: Reduction,
        root: usize,
    ) -> Result<()> {
        self.typed(Operation::Reduce { reduction, root }, Some(input), output)
    }

    /// The same, in one buffer, which changes only on the root.
    pub fn reduce_in_place<T: Element>(&mut self, data: &mut [T], reduction: Reduction, root: usize) -> Result<()> {
        self.typed(Operation::Reduce { reduction, root }, None, data)
    }

    /// Each rank's `input` becomes that rank's block of the root's `output`. The other ranks' outputs may be empty.
    pub fn gather<T: Element>(&mut self, input: &[T], output: &mut [T], root: usize) -> Result<()> {
        self.typed(Operation::Gather { root }, Some(input), output)
    }

    /// `output` gets this rank's block of the root's `input`. The other ranks' inputs may be empty.
    pub fn scatter<T: Element>(&mut self, input: &[T], output: &mut [T], root: usize) -> Result<()> {
        self.typed(Operation::Scatter { root }, Some(input), output)
    }

    /// An all-gather in which rank `i`'s input has `counts[i]` elements. All ranks give the same counts.
    pub fn all_gather_v<T: Element>(&mut self, input: &[T], output: &mut [T], counts: &[usize]) -> Result<()> {
        self.typed_v(Operation::AllGatherV, Counts { input: &[], output: counts }, Some(input), output)
    }

    /// An all-to-all in which this rank sends `input_counts[j]` elements to rank `j`, and gets `output_counts[j]`
    /// from it. The blocks lie end to end.
    pub fn all_to_all_v<T: Element>(
        &mut self,
        input: &[T],
        input_counts: &[usize],
        output: &mut [T],
        output_counts: &[usize],
    ) -> Result<()> {
        self.typed_v(Operation::AllToAllV, Counts { input: input_counts, output: output_counts }, Some(input), output)
    }

    /// Sends to any other rank. It returns once that has begun to receive the same type and length, and all the
    /// bytes are on their way.
    pub fn send<T: Element>(&mut self, data: &[T], to: usize) -> Result<()> {
        self.typed(Operation::Send { to }, Some(data), &mut [])
    }

    /// Fills `data` with what another rank sends.
    pub fn receive<T: Element>(&mut self, data: &mut [T], from: usize) -> Result<()> {
        self.typed(Operation::Receive { from }, None, data)
    }

    /// A send and a receive at once, so ranks that all call it do not wait for each other. The two may differ in length.
    pub fn send_receive<T: Element>(&mut self, input: &[T], to: usize, output: &mut [T], from: usize) -> Result<()> {
        with_bytes_mut(output, |output| self.send_receive_bytes(T::DATA_TYPE, as_bytes(input), to, output, from))
    }

    /// The same, on bytes whose type is known only at run time.
    pub fn send_receive_bytes(
        &mut self,
        data_type: DataType,
        input: &[u8],
        to: usize,
        output: &mut [u8],
        from: usize,
    ) -> Result<()> {
        let request = |operation| (operation, data_type, Counts::default());
        let receive = Borrowed { request: request(Operation::Receive { from }), input: None, output };
        let send = Borrowed { request: request(Operation::Send { to }), input: Some(input), output: &mut [] };
        self.handle.run(self.member, [receive, send])
    }

    /// Any operation with no counts, on bytes whose type is known only at run time. With no input it is in place.
    pub fn run(
        &mut self,
        operation: Operation,
        data_type: DataType,
        input: Option<&[u8]>,
        output: &mut [u8],
    ) -> Result<()> {
        self.run_v(operation, data_type, Counts::default(), input, output)
    }

    /// The same, for any operation.
    pub fn run_v(
        &mut self,
        operation: Operation,
        data_type: DataType,
        counts: Counts<'_>,
        input: Option<&[u8]>,
        output: &mut [u8],
    ) -> Result<()> {
        #[cfg(target_os = "linux")]
        if counts.input.is_empty()
            && counts.output.is_empty()
            && self.handle.run_on_slots(self.member, (operation, data_type), input, output)?
        {
            return Ok(());
        }
        self.handle.run(self.member, [Borrowed { request: (operation, data_type, counts), input, output }])
    }

    fn typed<T: Element>(&mut self, operation: Operation, input: Option<&[T]>, output: &mut [T]) -> Result<()> {
        self.typed_v(operation, Counts::default(), input, output)
    }

    fn typed_v<T: Element>(
        &mut self,
        operation: Operation,
        counts: Counts<'_>,
        input: Option<&[T]>,
        output: &mut [T],
    ) -> Result<()> {
        with_bytes_mut(output, |output| self.run_v(operation, T::DATA_TYPE, counts, input.map(as_bytes), output))
    }
}

/// Operations that start now and finish later. The reactor's thread does their work while the program does its own.
///
/// A group's collectives run in the order in which they were started, and so do its sends to one rank and its receives
/// from one, for each tag. All else runs at once. Whether a rank waits for its operation is no concern of the others.
impl Group {
    /// Starts an operation on buffers that it keeps until the end, such as vectors. A send's output is `[]`.
    pub fn start<T, I, O>(&mut self, operation: Operation, input: I, output: O) -> Result<Pending<(I, O)>>
    where
        T: Element,
        I: AsRef<[T]> + Send + 'static,
        O: AsMut<[T]> + Send + 'static,
    {
        let loan = Loan::owning((input, output), |(input, output)| (Some((*input).as_ref()), output.as_mut()));
        Pending::start(
            &self.handle,
            (self.member, Matching::default()),
            (operation, T::DATA_TYPE, Counts::default()),
            loan,
        )
    }

    /// The same, in one buffer. A receive has only that.
    pub fn start_in_place<T, O>(&mut self, operation: Operation, data: O) -> Result<Pending<O>>
    where
        T: Element,
        O: AsMut<[T]> + Send + 'static,
    {
        let loan = Loan::owning(data, |data| (None, data.as_mut()));
        Pending::start(
            &self.handle,
            (self.member, Matching::default()),
            (operation, T::DATA_TYPE, Counts::default()),
            loan,
        )
    }

    /// Starts any operation, on bytes whose type is known only at run time. With no input it is in place.
    pub fn start_bytes<I, O>(
        &mut self,
        operation: Operation,
        data_type: DataType,
        counts: Counts<'_>,
        input: Option<I>,
        output: O,
    ) -> Result<Pending<(Option<I>, O)>>
    where
        I: AsRef<[u8]> + Send + 'static,
        O: AsMut<[u8]> + Send + 'static,
    {
        let loan = Loan::owning((input, output), |(input, output)| (input.as_ref().map(I::as_ref), output.as_mut()));
        Pending::start(&self.handle, (self.member, Matching::default()), (operation, data_type, counts), loan)
    }

    /// Starts a send that matches only a receive with this tag. The highest tag is [`Group::subgroup`]'s.
    pub fn start_send<I>(&mut self, data_type: DataType, data: I, to: usize, tag: Tag) -> Result<Pending<I>>
    where
        I: AsRef<[u8]> + Send + 'static,
    {
        let loan = Loan::owning(data, |data| (Some((*data).as_ref()), &mut []));
        let (matching, operation) = (Matching { tag, is_from_any: false }, Operation::Send { to });
        Pending::start(&self.handle, (self.member, matching), (operation, data_type, Counts::default()), loan)
    }

    /// Starts a receive of a send with this tag. With `None` it takes any rank's that no receive from that rank waits
    /// for, and [`Pending::source`] says whose.
    pub fn start_receive<O>(
        &mut self,
        data_type: DataType,
        data: O,
        from: Option<usize>,
        tag: Tag,
    ) -> Result<Pending<O>>
    where
        O: AsMut<[u8]> + Send + 'static,
    {
        let (loan, matching) =
            (Loan::owning(data, |data| (None, data.as_mut())), Matching { tag, is_from_any: from.is_none() });
        // Until a sender is chosen, any other rank serves to check the arguments.
        let operation = Operation::Receive { from: from.unwrap_or((self.rank() + 1) % self.size()) };
        Pending::start(&self.handle, (self.member, matching), (operation, data_type, Counts::default()), loan)
    }
}
