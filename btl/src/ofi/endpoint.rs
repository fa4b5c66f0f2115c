//! An open reliable datagram endpoint, with all that belongs to it.

use std::ffi::c_int;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::os::fd::RawFd;
use std::ptr::{self, null_mut};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use super::ffi::{self, CqEntry, Library, Opaque};
use super::info::Offer;
use crate::accelerator::Device;
use crate::fabric::{Pages, Registrar, memlock};
use crate::{Remote, RemoteAccess, Span};

/// The most completions that one poll takes.
const BATCH: usize = 16;
/// Operations are numbered below this.
pub const COMPLETIONS: usize = 2048;
/// The size of a `struct fi_context2`.
const CONTEXT: usize = 64;
const LONGEST_NAME: usize = 256;
pub const LOCAL_ACCESS: u64 = ffi::SEND | ffi::RECV | ffi::READ | ffi::WRITE;

pub struct Endpoint {
    /// The provider and the domain, for messages.
    pub name: String,
    library: &'static Library,
    mr_mode: c_int,
    key_mask: u64,
    next_key: AtomicU64,
    pub reaches_gpus: bool,
    /// Readable when there may be work, if the provider has such a thing.
    pub descriptor: Option<RawFd>,
    fabric: *mut ffi::Fabric,
    domain: *mut ffi::Domain,
    av: *mut ffi::Av,
    cq: *mut ffi::Cq,
    ep: *mut ffi::Ep,
    /// The address of the room in which the provider keeps its notes on each operation, by number.
    contexts: usize,
    /// What posted operations may point to, until the endpoint is closed. Each has its registration,
    /// or null.
    memory: Mutex<Vec<(Pages, *mut ffi::Mr)>>,
}

// SAFETY: the provider was asked for objects that any thread may use, one at a time, and the engine's
// lock guards the transport and every registration.
unsafe impl Send for Endpoint {}
// SAFETY: as above.
unsafe impl Sync for Endpoint {}

/// Memory as an operation names it. The descriptor is zero if it needs no registration.
#[derive(Clone, Copy)]
pub struct Local {
    pub span: Span,
    pub descriptor: usize,
}

impl Local {
    pub fn first(self, len: usize) -> Self {
        Self { span: self.span.part(0..len), ..self }
    }
}

#[derive(Clone, Copy)]
pub enum Operation {
    Receive,
    /// To this address, as are the others.
    Send(u64),
    Read(u64, Remote),
    Write(u64, Remote),
}

pub struct Completion {
    pub number: usize,
    /// The bytes received, or what went wrong.
    pub outcome: Result<usize, String>,
}

fn fid<T>(object: *mut ffi::Object<T>) -> *mut ffi::Fid {
    object.cast()
}

/// # Safety
/// The object is open or null, and is not used again.
unsafe fn close<T>(object: *mut ffi::Object<T>) -> bool {
    // SAFETY: by the contract above.
    object.is_null() || unsafe { ((*(*object).fid.ops).close)(fid(object)) } == 0
}

impl Endpoint {
    pub fn open(offer: &Offer, peers: usize) -> Result<Arc<Self>, String> {
        let contexts = Pages::new(COMPLETIONS * CONTEXT)?;
        let mut this = Self {
            name: format!("{} on {}", offer.provider, offer.domain),
            library: offer.library,
            mr_mode: offer.mr_mode,
            key_mask: u64::MAX >> (64 - 8 * offer.key_size.clamp(1, 8)) >> 1,
            next_key: RandomState::new().hash_one(0).into(),
            reaches_gpus: offer.caps & ffi::HMEM != 0,
            descriptor: None,
            fabric: null_mut(),
            domain: null_mut(),
            av: null_mut(),
            cq: null_mut(),
            ep: null_mut(),
            contexts: contexts.span.address(),
            memory: Mutex::new(vec![(contexts, null_mut())]),
        };
        // SAFETY: each call gets objects that an earlier one has made, and valid attributes.
        unsafe {
            let code =
                (offer.library.fabric)((*offer.info).fabric_attr, &mut this.fabric, null_mut());
            this.check("open its fabric", code)?;
            let code = ((*(*this.fabric).tables).domain)(
                this.fabric,
                offer.info,
                &mut this.domain,
                null_mut(),
            );
            this.check("open its domain", code)?;
            let ops = &*(*this.domain).tables.ops;
            let mut shape = ffi::AvAttr { kind: ffi::AV_TABLE, count: peers, ..Default::default() };
            let code = (ops.av_open)(this.domain, &mut shape, &mut this.av, null_mut());
            this.check("make a table of addresses", code)?;
            // Some refuse a descriptor only when the endpoint is bound or enabled.
            this.start(offer, ffi::WAIT_FD).or_else(|_| {
                close(std::mem::take(&mut this.ep));
                close(std::mem::take(&mut this.cq));
                this.start(offer, ffi::WAIT_NONE)
            })?;
        }
        Ok(Arc::new(this))
    }

    /// # Safety
    /// The domain and the table of addresses are open, and nothing else is.
    unsafe fn start(&mut self, offer: &Offer, wait_obj: c_int) -> Result<(), String> {
        let mut shape = ffi::CqAttr {
            size: COMPLETIONS,
            format: ffi::CQ_FORMAT_MSG,
            wait_obj,
            ..Default::default()
        };
        // SAFETY: as in `open`. An option's value has the size that is given.
        unsafe {
            let (ops, mut cq, mut ep) = (&*(*self.domain).tables.ops, null_mut(), null_mut());
            self.check(
                "make a completion queue",
                (ops.cq_open)(self.domain, &mut shape, &mut cq, null_mut()),
            )?;
            self.cq = cq;
            self.check(
                "make an endpoint",
                (ops.endpoint)(self.domain, offer.info, &mut ep, null_mut()),
            )?;
            self.ep = ep;
            let set = |option, value: &[u8]| {
                ((*(*ep).tables.ops).setopt)(fid(ep), 0, option, value.as_ptr().cast(), value.len())
            };
            // Neighbours have our own shared memory, and with the provider's there is no descriptor.
            set(ffi::OPT_SHARED_MEMORY_PERMITTED, &[0]);
            // Its own copies from a GPU would wait for the program's streams.
            let allows = |code: c_int| [0, libc::ENOPROTOOPT, libc::ENOSYS].contains(&code.abs());
            self.reaches_gpus = self.reaches_gpus
                && allows(set(ffi::OPT_HMEM_P2P, &ffi::HMEM_P2P_REQUIRED.to_ne_bytes()))
                && allows(set(ffi::OPT_CUDA_API_PERMITTED, &[0]));
            let of_ep = &*(*ep).fid.ops;
            self.check("bind its addresses", (of_ep.bind)(fid(ep), fid(self.av), 0))?;
            self.check(
                "bind its completion queue",
                (of_ep.bind)(fid(ep), fid(cq), ffi::SEND | ffi::RECV),
            )?;
            self.check("enable its endpoint", (of_ep.control)(fid(ep), ffi::ENABLE, null_mut()))?;
            let mut descriptor: RawFd = -1;
            if wait_obj == ffi::WAIT_FD {
                ((*(*cq).fid.ops).control)(fid(cq), ffi::GETWAIT, (&raw mut descriptor).cast());
            }
            self.descriptor = (descriptor >= 0).then_some(descriptor);
        }
        Ok(())
    }

    fn check(&self, what: &str, code: c_int) -> Result<(), String> {
        if code == 0 {
            return Ok(());
        }
        let advice = match (code.abs(), memlock::limit()) {
            (libc::ENOMEM | libc::EPERM, Some(limit)) => {
                format!("the memlock limit is {} KiB; {}", limit >> 10, memlock::REMEDY)
            }
            (libc::EMFILE, _) => "raise `ulimit -n`".into(),
            _ if self.name.starts_with("cxi") && std::env::var_os("SLINGSHOT_VNIS").is_none() => {
                "the job has no network keys; start it through the scheduler, and under Slurm on one host with --network=single_node_vni".into()
            }
            _ => "FI_LOG_LEVEL=warn has the provider say more".into(),
        };
        Err(format!("{} could not {what}: {}; {advice}", self.name, self.library.describe(code)))
    }

    /// What peers insert in order to reach it.
    pub fn address(&self) -> Result<Vec<u8>, String> {
        let (mut name, mut len) = (vec![0; LONGEST_NAME], LONGEST_NAME);
        // SAFETY: the call stores at most that many bytes.
        let code =
            unsafe { ((*(*self.ep).tables.cm).getname)(fid(self.ep), name.as_mut_ptr(), &mut len) };
        name.truncate(len);
        self.check("tell its address", code).map(|()| name)
    }

    /// The number by which operations name the peer that has this address.
    pub fn insert(&self, address: &[u8]) -> Result<u64, String> {
        let (mut padded, mut number) = (address.to_vec(), ffi::ADDR_UNSPEC);
        padded.resize(LONGEST_NAME + 1, 0);
        // SAFETY: no format's address is longer.
        let count = unsafe {
            ((*(*self.av).tables).insert)(self.av, padded.as_ptr(), 1, &mut number, 0, null_mut())
        };
        let code = if count == 0 { libc::EINVAL } else { count.min(0) };
        self.check("take the peer's address", code).map(|()| number)
    }

    /// Whether even memory that only this process's operations name must be registered.
    pub fn needs_local_regions(&self) -> bool {
        self.mr_mode & ffi::MR_LOCAL != 0
    }

    /// So many buffers of this size, which last as long as the endpoint.
    pub fn buffers(&self, count: usize, size: usize) -> Result<Vec<Local>, String> {
        let pages = Pages::new(count * size)?;
        let whole = pages.span;
        let register = || self.register_raw(whole.addresses(), LOCAL_ACCESS, None);
        let (mr, descriptor, _) =
            self.needs_local_regions().then(register).transpose()?.unwrap_or_default();
        self.memory.lock().unwrap_or_else(PoisonError::into_inner).push((pages, mr));
        let buffer =
            |index| Local { span: whole.part(index * size..(index + 1) * size), descriptor };
        Ok((0..count).map(buffer).collect())
    }

    /// The registration, its descriptor and its key.
    fn register_raw(
        &self,
        addresses: Range<usize>,
        access: u64,
        gpu: Option<Device>,
    ) -> Result<(*mut ffi::Mr, usize, u64), String> {
        let iov = libc::iovec {
            iov_base: ptr::with_exposed_provenance_mut(addresses.start),
            iov_len: addresses.len(),
        };
        let attr = ffi::MrAttr {
            iov: &iov,
            iov_count: 1,
            access,
            requested_key: self.next_key.fetch_add(1, Relaxed) & self.key_mask,
            iface: gpu.map_or(0, |_| ffi::HMEM_CUDA),
            device: [gpu.map_or(0, |gpu| gpu.ordinal()), 0],
            ..Default::default()
        };
        let mut mr = null_mut();
        // SAFETY: only those of the addresses are ever used that a span names.
        unsafe {
            let code = ((*(*self.domain).tables.mr).regattr)(fid(self.domain), &attr, 0, &mut mr);
            self.check("register memory", code)?;
            if self.mr_mode & ffi::MR_ENDPOINT != 0 {
                let ops = &*(*mr).fid.ops;
                self.check("bind a registration", (ops.bind)(fid(mr), fid(self.ep), 0))
                    .and_then(|()| {
                        self.check(
                            "enable a registration",
                            (ops.control)(fid(mr), ffi::ENABLE, null_mut()),
                        )
                    })
                    .inspect_err(|_| _ = close(mr))?;
            }
            Ok((mr, (*mr).tables.descriptor.expose_provenance(), (*mr).tables.key))
        }
    }

    /// While the region lives, the memory may be used in the ways that `access` allows.
    pub fn region(
        self: &Arc<Self>,
        addresses: Range<usize>,
        access: u64,
        gpu: Option<Device>,
    ) -> Result<Region, String> {
        let origin = if self.mr_mode & ffi::MR_VIRT_ADDR != 0 { 0 } else { addresses.start };
        let (mr, descriptor, key) = self.register_raw(addresses, access, gpu)?;
        let region = Region {
            mr: mr.expose_provenance(),
            descriptor,
            key,
            origin,
            _endpoint: Arc::clone(self),
        };
        let has_key = key != ffi::KEY_NOTAVAIL || access & ffi::REMOTE_READ == 0;
        has_key.then_some(region).ok_or_else(|| format!("{} gave no key", self.name))
    }

    /// Gives false if the provider has no room now. No other operation under way has the number.
    #[inline]
    pub fn post(&self, operation: Operation, local: Local, number: usize) -> Result<bool, String> {
        assert!(number < COMPLETIONS);
        let (len, context) = (local.span.size(), self.contexts + number * CONTEXT);
        let iov = &libc::iovec {
            iov_base: ptr::with_exposed_provenance_mut(local.span.address()),
            iov_len: len,
        };
        let mut descriptor: Opaque = ptr::with_exposed_provenance_mut(local.descriptor);
        let (descriptor, iov_count, data) = (&raw mut descriptor, 1, 0);
        let message = |address| ffi::Msg { iov, descriptor, iov_count, address, context, data };
        let place = |remote: Remote| [remote.address, len as u64, remote.key[0]];
        let access = |address, rma_iov: &[u64; 3]| ffi::MsgRma {
            iov,
            descriptor,
            iov_count,
            address,
            rma_iov,
            rma_iov_count: 1,
            context,
            data,
        };
        // SAFETY: a span is valid until its operation is complete, and a context while the endpoint
        // lives. The provider copies the rest.
        let code = unsafe {
            let ffi::EpTables { msg, rma, .. } = (*self.ep).tables;
            match operation {
                Operation::Receive => {
                    ((*msg).recvmsg)(self.ep, &message(ffi::ADDR_UNSPEC), ffi::COMPLETION)
                }
                Operation::Send(to) => {
                    ((*msg).sendmsg)(self.ep, &message(to), ffi::COMPLETION | ffi::INJECT_COMPLETE)
                }
                Operation::Read(from, at) => {
                    ((*rma).readmsg)(self.ep, &access(from, &place(at)), ffi::COMPLETION)
                }
                Operation::Write(to, at) => ((*rma).writemsg)(
                    self.ep,
                    &access(to, &place(at)),
                    ffi::COMPLETION | ffi::DELIVERY_COMPLETE,
                ),
            }
        } as c_int;
        match -code {
            0 => Ok(true),
            libc::EAGAIN => Ok(false),
            _ => self.check("start an operation", code).map(|()| false),
        }
    }

    /// Lets the provider make progress, and hands out up to [`BATCH`] completions.
    #[inline]
    pub fn poll(&self, mut take: impl FnMut(Completion)) -> Result<(), String> {
        let mut entries = [CqEntry::default(); BATCH];
        // SAFETY: there is room for that many.
        let count =
            unsafe { ((*(*self.cq).tables).read)(self.cq, entries.as_mut_ptr(), BATCH) } as c_int;
        match -count {
            ..=0 => entries[..count as usize]
                .iter()
                .filter_map(|it| self.completion(it.context, Ok(it.len)))
                .for_each(take),
            libc::EAGAIN | libc::EINTR => {}
            ffi::EAVAIL => self.next_failure().into_iter().for_each(&mut take),
            _ => self.check("read its completions", count)?,
        }
        Ok(())
    }

    #[cold]
    fn next_failure(&self) -> Option<Completion> {
        let (mut error, mut room) = (ffi::CqError::default(), [0; 256]);
        // SAFETY: the entry has room for every version's, and the provider's data lasts until the next
        // read. It gives a string of its own, or fills ours.
        let detail = unsafe {
            let ops = &*(*self.cq).tables;
            ((ops.readerr)(self.cq, &mut error, 0) == 1).then_some(())?;
            let explain = || {
                (ops.strerror)(
                    self.cq,
                    error.prov_errno,
                    error.err_data,
                    room.as_mut_ptr(),
                    room.len() - 1,
                )
            };
            (error.prov_errno != 0).then(explain).map(|it| ffi::text(it))
        };
        let what = self.library.describe(error.err);
        let detail = detail.filter(|it| !it.is_empty() && *it != what).map(|it| format!(" ({it})"));
        self.completion(
            error.context,
            Err(format!("{} reports \"{what}\"{}", self.name, detail.unwrap_or_default())),
        )
    }

    /// `None` for what the provider has done on its own account.
    #[inline]
    fn completion(&self, context: usize, outcome: Result<usize, String>) -> Option<Completion> {
        Some(Completion { number: context.checked_sub(self.contexts)? / CONTEXT, outcome })
    }

    /// Whether the descriptor will announce all further work.
    pub fn may_sleep(&self) -> bool {
        // SAFETY: the queue is the fabric's, and has a descriptor.
        self.descriptor.is_some()
            && unsafe { ((*(*self.fabric).tables).trywait)(self.fabric, &mut fid(self.cq), 1) } == 0
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        let memory = std::mem::take(self.memory.get_mut().unwrap_or_else(PoisonError::into_inner));
        let is_bound = self.mr_mode & ffi::MR_ENDPOINT != 0;
        // SAFETY: regions hold the endpoint, so they are gone. Null was never made.
        unsafe {
            // A registration that is bound to the endpoint must go first. Any other must outlast the
            // receives that are posted in it.
            let close_buffers = || memory.iter().for_each(|&(_, mr)| _ = close(mr));
            is_bound.then(close_buffers);
            if !close(self.ep) {
                return std::mem::forget(memory);
            }
            (!is_bound).then(close_buffers);
            _ = [close(self.cq), close(self.av), close(self.domain), close(self.fabric)];
        }
    }
}

/// Registered memory. The provider cannot reach it once this is dropped.
pub struct Region {
    mr: usize,
    descriptor: usize,
    key: u64,
    /// The address that peers call zero.
    origin: usize,
    _endpoint: Arc<Endpoint>,
}

impl Region {
    /// A part of the region, as this process names it.
    pub fn local(&self, span: Span) -> Local {
        Local { span, descriptor: self.descriptor }
    }

    /// The start of a part, as peers name it.
    pub fn remote(&self, span: Span) -> Remote {
        Remote { address: (span.address() - self.origin) as u64, key: [self.key, 0] }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: the registration is ours, and its endpoint is open.
        unsafe { close(ptr::with_exposed_provenance_mut::<ffi::Mr>(self.mr)) };
    }
}

impl Registrar for Arc<Endpoint> {
    type Region = Region;

    fn name(&self) -> &str {
        &self.name
    }

    fn register(&self, addresses: Range<usize>, access: RemoteAccess) -> Option<Region> {
        let written = if access == RemoteAccess::ReadWrite { ffi::REMOTE_WRITE } else { 0 };
        self.region(addresses, LOCAL_ACCESS | ffi::REMOTE_READ | written, None).ok()
    }
}
