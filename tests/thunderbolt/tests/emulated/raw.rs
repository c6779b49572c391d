//! Calls the emulator as a C program would, with nothing of verbcore between. A refusal is Darwin's number.

#![allow(unsafe_code)]

use std::ptr::{from_mut, from_ref};

use verbcore::verbs::Memory;
use verbcore_emulator::World;
use verbcore_emulator::abi::*;

pub type Code = Result<(), i32>;
type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize) -> usize;

/// The first device of one Mac, with a domain, a completion queue and a region.
pub struct Mac {
    library: &'static libloading::Library,
    pub device: usize,
    pub context: usize,
    pub pd: usize,
    pub cq: usize,
    pub mr: usize,
    pub memory: Memory,
}

pub fn at<T>(value: &T) -> usize {
    from_ref(value).expose_provenance()
}

pub fn out<T>(value: &mut T) -> usize {
    from_mut(value).expose_provenance()
}

pub fn read<T: Copy>(address: usize) -> T {
    // SAFETY: the tests pass only what the library returned for this type.
    unsafe { *std::ptr::with_exposed_provenance(address) }
}

fn invoke(function: Function, arguments: &[usize]) -> usize {
    let [a, b, c, d, e] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: every argument is an integer or a pointer, which both processors pass in registers. The
    // emulator looks objects up, and the tests pass live structs.
    unsafe { function(a, b, c, d, e) }
}

fn code(returned: usize) -> Code {
    if returned as i32 == 0 { Ok(()) } else { Err(returned as i32) }
}

impl Mac {
    /// It has only its context.
    pub fn bare(world: &World, mac: usize) -> Self {
        // SAFETY: it is this crate's own library.
        let library = Box::leak(Box::new(unsafe { libloading::Library::new(world.library(mac)) }.unwrap()));
        let memory = verbcore::allocate(1 << 20).unwrap();
        let mut this = Self { library, device: 0, context: 0, pd: 0, cq: 0, mr: 0, memory };
        this.device = read(this.create("ibv_get_device_list", &[]).unwrap());
        this.context = this.create("ibv_open_device", &[this.device]).unwrap();
        this
    }

    pub fn open(world: &World, mac: usize) -> Self {
        let mut this = Self::bare(world, mac);
        this.pd = this.create("ibv_alloc_pd", &[this.context]).unwrap();
        (this.cq, this.mr) = (this.create_cq(4096).unwrap(), this.register(this.start(), 1 << 20, 7).unwrap());
        this
    }

    pub fn find(&self, name: &str) -> Option<Function> {
        // SAFETY: see `invoke`.
        unsafe { self.library.get(name) }.ok().map(|symbol| *symbol)
    }

    pub fn call(&self, name: &str, arguments: &[usize]) -> Code {
        code(invoke(self.find(name).unwrap(), arguments))
    }

    pub fn create(&self, name: &str, arguments: &[usize]) -> Result<usize, i32> {
        match invoke(self.find(name).unwrap(), arguments) {
            0 => Err(std::io::Error::last_os_error().raw_os_error().unwrap()),
            object => Ok(object),
        }
    }

    /// The inline functions go through the context, at these byte offsets.
    pub fn inline(&self, offset: usize, arguments: &[usize]) -> usize {
        invoke(read(self.context + offset), arguments)
    }

    pub fn start(&self) -> usize {
        self.memory.as_ptr().as_ptr().expose_provenance()
    }

    pub fn register(&self, start: usize, length: usize, access: usize) -> Result<usize, i32> {
        self.create("ibv_reg_mr", &[self.pd, start, length, access])
    }

    pub fn create_cq(&self, depth: usize) -> Result<usize, i32> {
        self.create("ibv_create_cq", &[self.context, depth])
    }

    pub fn create_qp(&self, change: impl FnOnce(&mut InitAttr)) -> Result<usize, i32> {
        let cap = Cap { send_wr: 256, recv_wr: 256, send_sge: 1, recv_sge: 1, inline: 0 };
        let mut init = InitAttr { send_cq: self.cq, recv_cq: self.cq, cap, qp_type: UC, ..Default::default() };
        change(&mut init);
        self.create("ibv_create_qp", &[self.pd, out(&mut init)])
    }

    pub fn gid(&self, slot: usize) -> [u64; 2] {
        let mut gid = [1; 2];
        self.call("ibv_query_gid", &[self.context, 1, slot, out(&mut gid)]).unwrap();
        gid
    }

    pub fn modify(&self, qp: usize, attr: QpAttr, mask: i32) -> Code {
        self.call("ibv_modify_qp", &[qp, at(&attr), mask as usize])
    }

    /// A new queue pair in INIT.
    pub fn qp(&self) -> usize {
        let qp = self.create_qp(|_| {}).unwrap();
        self.modify(qp, QpAttr { qp_state: INIT, port_num: 1, ..Default::default() }, INIT_MASK).unwrap();
        qp
    }

    pub fn rtr(&self, qp: usize, dgid: [u64; 2], sgid_index: u8, dest_qp_num: u32) -> Code {
        let route = AhAttr { dlid: 1, port_num: 1, is_global: 1, hop_limit: 1, ..Default::default() };
        let ah_attr = AhAttr { dgid, sgid_index, ..route };
        self.modify(
            qp,
            QpAttr { qp_state: RTR, path_mtu: MTU_4096, dest_qp_num, ah_attr, ..Default::default() },
            RTR_MASK,
        )
    }

    pub fn rts(&self, qp: usize, mask: i32) -> Code {
        self.modify(qp, QpAttr { qp_state: RTS, ..Default::default() }, mask)
    }

    pub fn entry(&self, length: u32) -> Sge {
        Sge { addr: self.start(), length, lkey: read::<Mr>(self.mr).lkey }
    }

    pub fn post_send(&self, qp: usize, entries: &[Sge], change: impl FnOnce(&mut SendWr)) -> Code {
        let (sg_list, num_sge) = (entries.as_ptr().expose_provenance(), entries.len() as i32);
        let mut request =
            SendWr { wr_id: 1, sg_list, num_sge, opcode: SEND, send_flags: SIGNALED, ..Default::default() };
        change(&mut request);
        code(self.inline(208, &[qp, at(&request), out(&mut 0usize)]))
    }

    pub fn send(&self, qp: usize, length: u32) -> Code {
        self.post_send(qp, &[self.entry(length)], |_| {})
    }

    pub fn receive(&self, qp: usize, length: u32) -> Code {
        let entry = self.entry(length);
        let request = RecvWr { wr_id: 2, next: 0, sg_list: at(&entry), num_sge: 1 };
        code(self.inline(216, &[qp, at(&request), out(&mut 0usize)]))
    }

    /// The id, status and length of each completion.
    pub fn poll(&self) -> Result<Vec<(u64, u32, u32)>, i32> {
        let mut room = [Wc::default(); 16];
        let count = self.inline(96, &[self.cq, room.len(), out(&mut room)]) as i32;
        let count = usize::try_from(count).map_err(|_| count)?;
        Ok(room[..count].iter().map(|found| (found.wr_id, found.status, found.byte_len)).collect())
    }
}

/// Two queue pairs in RTS, on the IPv4 addresses in slot 1.
pub fn connect(a: &Mac, b: &Mac) -> [usize; 2] {
    let qps = [a.qp(), b.qp()];
    for (own, peer, qp, other) in [(a, b, qps[0], qps[1]), (b, a, qps[1], qps[0])] {
        own.rtr(qp, peer.gid(1), 1, read::<Qp>(other).qp_num).and_then(|()| own.rts(qp, RTS_MASK)).unwrap();
    }
    qps
}
