//! Many queues in one pool of nodes, so that their depths are chosen at run time without
//! fragmenting the storage. A queue reserves its depth first, so a push within it cannot fail.

use core::ops::{Index, IndexMut};

use super::{Arena, FixedVec, Footprint, NONE};

/// An element's place in its pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Node(u32);

impl Node {
    fn from_link(link: u32) -> Option<Self> {
        (link != NONE).then_some(Self(link))
    }
}

/// A queue of nodes. Its pool changes it.
pub(crate) struct Fifo {
    head: u32,
    tail: u32,
    length: u32,
}

impl Default for Fifo {
    fn default() -> Self {
        Self { head: NONE, tail: NONE, length: 0 }
    }
}

impl Fifo {
    pub fn len(&self) -> u32 {
        self.length
    }

    pub fn front(&self) -> Option<Node> {
        Node::from_link(self.head)
    }

    pub fn back(&self) -> Option<Node> {
        Node::from_link(self.tail)
    }
}

struct Linked<T> {
    value: T,
    next: u32,
}

pub(crate) struct Pool<'s, T> {
    nodes: FixedVec<'s, Linked<T>>,
    first_free: u32,
    unreserved: u32,
}

impl<'s, T: Copy> Pool<'s, T> {
    pub const fn footprint(capacity: u32) -> Footprint {
        Footprint::of::<Linked<T>>(capacity as usize)
    }

    #[cfg_attr(target_os = "none", inline(never))]
    pub fn new(arena: &mut Arena<'s>, capacity: u32) -> Self {
        Self { nodes: arena.vec(capacity as usize), first_free: NONE, unreserved: capacity }
    }

    pub fn unreserved(&self) -> u32 {
        self.unreserved
    }

    /// The caller has checked that `count` nodes are unreserved.
    pub fn reserve(&mut self, count: u32) {
        self.unreserved -= count;
    }

    pub fn unreserve(&mut self, count: u32) {
        self.unreserved += count;
    }

    /// The caller has checked that the queue is within the depth that it reserved.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn push(&mut self, queue: &mut Fifo, value: T) -> Node {
        if self.first_free == NONE {
            self.grow(&value);
        }
        let (index, linked) = (self.first_free, &mut self.nodes[self.first_free as usize]);
        self.first_free = core::mem::replace(&mut linked.next, NONE);
        linked.value = value;
        match self.nodes.get_mut(queue.tail as usize) {
            Some(tail) => tail.next = index,
            None => queue.head = index,
        }
        queue.tail = index;
        queue.length += 1;
        Node(index)
    }

    /// As `push`, but behind `before`, or else at the front.
    pub fn insert_after(&mut self, queue: &mut Fifo, before: Option<Node>, value: T) -> Node {
        let node = self.push(&mut Fifo::default(), value);
        let link = before.map_or(&mut queue.head, |before| &mut self.nodes[before.0 as usize].next);
        let next = core::mem::replace(link, node.0);
        self.nodes[node.0 as usize].next = next;
        if next == NONE {
            queue.tail = node.0;
        }
        queue.length += 1;
        node
    }

    /// Nodes are first written here, so storage that is never needed is never touched.
    #[cold]
    fn grow(&mut self, filler: &T) {
        self.first_free = self.nodes.len() as u32;
        assert!(self.nodes.push(Linked { value: *filler, next: NONE }).is_ok(), "a queue stays within its reservation");
    }

    /// Takes the first node out of the queue. It stays valid until it is freed.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn detach(&mut self, queue: &mut Fifo) -> Option<Node> {
        let node = queue.front()?;
        queue.head = self.nodes[node.0 as usize].next;
        if queue.head == NONE {
            queue.tail = NONE;
        }
        queue.length -= 1;
        Some(node)
    }

    /// Undoes `detach`.
    pub fn reattach(&mut self, queue: &mut Fifo, node: Node) {
        self.nodes[node.0 as usize].next = core::mem::replace(&mut queue.head, node.0);
        if queue.tail == NONE {
            queue.tail = node.0;
        }
        queue.length += 1;
    }

    /// Returns a detached node to the pool.
    #[inline]
    pub fn free(&mut self, node: Node) -> T {
        let linked = &mut self.nodes[node.0 as usize];
        linked.next = core::mem::replace(&mut self.first_free, node.0);
        linked.value
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn pop(&mut self, queue: &mut Fifo) -> Option<T> {
        let node = self.detach(queue)?;
        Some(self.free(node))
    }

    pub fn clear(&mut self, queue: &mut Fifo) {
        while self.pop(queue).is_some() {}
    }

    /// The node behind this one in its queue.
    pub fn next(&self, node: Node) -> Option<Node> {
        Node::from_link(self.nodes[node.0 as usize].next)
    }

    pub fn iter(&self, queue: &Fifo) -> impl Iterator<Item = Node> {
        core::iter::successors(queue.front(), |node| self.next(*node))
    }
}

impl<T> Index<Node> for Pool<'_, T> {
    type Output = T;

    fn index(&self, node: Node) -> &T {
        &self.nodes[node.0 as usize].value
    }
}

impl<T> IndexMut<Node> for Pool<'_, T> {
    fn index_mut(&mut self, node: Node) -> &mut T {
        &mut self.nodes[node.0 as usize].value
    }
}

/// A row of elements for each node of a pool, with a width chosen at run time.
pub(crate) struct Rows<'s, T> {
    elements: FixedVec<'s, T>,
    width: usize,
}

impl<'s, T: Copy + Default> Rows<'s, T> {
    pub const fn footprint(rows: u32, width: u32) -> Footprint {
        Footprint::of::<T>((rows as usize).saturating_mul(width as usize))
    }

    #[cfg_attr(target_os = "none", inline(never))]
    pub fn new(arena: &mut Arena<'s>, rows: u32, width: u32) -> Self {
        let width = width as usize;
        Self { elements: arena.vec((rows as usize).saturating_mul(width)), width }
    }

    /// The caller has checked that `values` fits a row.
    #[inline]
    pub fn set(&mut self, node: Node, values: &[T]) {
        let start = node.0 as usize * self.width;
        self.elements.grow_to(start + self.width, T::default());
        match values {
            // The usual scatter list needs no call.
            [only] => self.elements[start] = *only,
            _ => self.elements[start..][..values.len()].copy_from_slice(values),
        }
    }

    /// The first `count` elements of a row that was set.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn get(&self, node: Node, count: usize) -> &[T] {
        &self.elements[node.0 as usize * self.width..][..count]
    }
}
