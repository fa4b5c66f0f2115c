//! This host's adapters, through libibverbs.

use std::ffi::CStr;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::ptr::null_mut;
use std::sync::Arc;

use candor_base::above_stdio;

use super::device::{Adapter, BATCH, Device, Host, Local, MemoryRegion, QueuePair};
use super::ffi::{self, ACCESS_RELAXED_ORDERING as RELAXED, Completion, Library, Opaque};
use super::ports::{GidEntry, ports};
use super::{Config, explain, offer, queue_pair};
use crate::fabric::{Absence, memlock};

pub struct System;

impl Host for System {
    /// Only an active port makes it load libibverbs.
    fn addresses(&self, config: &Config) -> Result<Vec<GidEntry>, Absence> {
        let (mut addresses, mut names) = (offer::choose(&ports(), config)?, Vec::new());
        for_each_device(ffi::library()?, |name, _| names.push(name.to_owned()));
        addresses.retain(|address| names.contains(&address.device));
        if addresses.is_empty() {
            let why = "libibverbs finds none of the active devices; install their provider, and \
                       give a container the files in /dev/infiniband";
            return Err(String::from(why).into());
        }
        Ok(addresses)
    }

    fn has(&self, address: &GidEntry) -> bool {
        address.is_current()
    }

    fn memlock(&self) -> Option<u64> {
        memlock::limit()
    }

    fn open(&self, name: &str, completions: usize, receives: usize) -> Result<Device, String> {
        Ok(Arc::new(Context::open(name, completions, receives)?))
    }
}

pub struct Context {
    pub name: String,
    pub limits: ffi::DeviceAttr,
    pub library: &'static Library,
    pub context: *mut ffi::Context,
    pub pd: Opaque,
    channel: *mut ffi::Channel,
    pub cq: Opaque,
    pub srq: Opaque,
    room: (usize, usize),
    descriptors: [RawFd; 2],
}

// SAFETY: libibverbs' objects may be used from any thread, and from several at once.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

fn for_each_device(library: &Library, mut visit: impl FnMut(&str, Opaque)) {
    let mut count = 0;
    // SAFETY: the list has `count` devices, which are valid with their names until it is freed.
    unsafe {
        // This hides registered pages from a child, which older versions do even where the kernel
        // copies them for it.
        if library.ibv_is_fork_initialized.is_none_or(|state| state() != ffi::FORK_UNNEEDED) {
            (library.ibv_fork_init)();
        }
        let list = (library.ibv_get_device_list)(&mut count);
        if list.is_null() {
            return;
        }
        for &device in std::slice::from_raw_parts(list, count as usize) {
            visit(&CStr::from_ptr((library.ibv_get_device_name)(device)).to_string_lossy(), device);
        }
        (library.ibv_free_device_list)(list);
    }
}

/// Checks the result of a call that makes an object.
pub fn made<T>(object: *mut T) -> io::Result<*mut T> {
    if object.is_null() { Err(io::Error::last_os_error()) } else { Ok(object) }
}

/// Checks the result of a call that returns an error number, as some providers do negated.
#[inline]
pub fn done(result: i32) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(result.abs())) }
}

impl Context {
    fn open(name: &str, completions: usize, receives: usize) -> Result<Self, String> {
        let library = ffi::library()?;
        let mut context = Err(io::ErrorKind::NotFound.into());
        for_each_device(library, |found, device| {
            if found == name {
                // SAFETY: the device is valid during the visit.
                context = above_stdio(|| made(unsafe { (library.ibv_open_device)(device) }));
            }
        });
        let failed = |what| move |error| explain::refusal(name, what, &error);
        let mut device = Self {
            name: name.into(),
            limits: ffi::DeviceAttr::default(),
            library,
            context: context.map_err(failed("be opened"))?,
            pd: null_mut(),
            channel: null_mut(),
            cq: null_mut(),
            srq: null_mut(),
            room: (0, 0),
            descriptors: [-1; 2],
        };
        // SAFETY: each call gets objects that an earlier one has made, and valid attributes.
        unsafe {
            let (context, limits) = (device.context, &mut device.limits);
            done((library.ibv_query_device)(context, limits)).map_err(failed("be queried"))?;
            if limits.max_srq <= 0 {
                return Err(format!("{name} has no shared receive queues"));
            }
            let completions = limits.max_cqe.min(completions as i32);
            let max_wr = limits.max_srq_wr.min(receives as i32) as u32;
            device.pd = made((library.ibv_alloc_pd)(context))
                .map_err(failed("make a protection domain"))?;
            device.channel = above_stdio(|| made((library.ibv_create_comp_channel)(context)))
                .map_err(failed("make a completion channel"))?;
            device.cq =
                made((library.ibv_create_cq)(context, completions, null_mut(), device.channel, 0))
                    .map_err(failed("make a completion queue"))?;
            let mut shape = ffi::SrqInitAttr { max_wr, max_sge: 1, ..Default::default() };
            device.srq = made((library.ibv_create_srq)(device.pd, &mut shape))
                .map_err(failed("make a shared receive queue"))?;
            device.room = (completions as usize, max_wr as usize);
            device.descriptors = [(*device.channel).fd, (*context).async_fd];
            for fd in device.descriptors {
                libc::fcntl(fd, libc::F_SETFL, libc::fcntl(fd, libc::F_GETFL) | libc::O_NONBLOCK);
            }
        }
        Ok(device)
    }

    pub fn port(&self, number: u8) -> Result<ffi::PortAttr, String> {
        let mut port = ffi::PortAttr::default();
        // SAFETY: the context is open, and the attributes have room for every version's.
        done(unsafe { (self.library.ibv_query_port)(self.context, number, &mut port) })
            .map_err(|error| explain::refusal(&self.name, "describe its port", &error))?;
        Ok(port)
    }
}

impl Adapter for Context {
    fn name(&self) -> &str {
        &self.name
    }

    fn room(&self) -> (usize, usize) {
        self.room
    }

    fn is_down(&self, port: u8) -> bool {
        self.port(port).is_ok_and(|port| port.state != ffi::PORT_ACTIVE)
    }

    fn queue_pair(self: Arc<Self>, here: &GidEntry) -> Result<QueuePair, String> {
        queue_pair::create(self, here)
    }

    fn register(
        self: Arc<Self>,
        range: Range<usize>,
        dma_buf: Option<(BorrowedFd, usize)>,
        access: u32,
    ) -> io::Result<MemoryRegion> {
        let (library, pd, at, len) = (self.library, self.pd, range.start as u64, range.len());
        let too_old = || io::Error::other("libibverbs is older than version 34");
        let by_file = dma_buf.map(|_| library.ibv_reg_dmabuf_mr.ok_or_else(too_old));
        let by_file = by_file.transpose()?.zip(dma_buf);
        // SAFETY: the kernel checks the range, and holds a dma-buf by itself from then on.
        let register = |access| unsafe {
            let mr = made(match (by_file, library.ibv_reg_mr_iova2) {
                (Some((call, (file, offset))), _) => {
                    call(pd, offset as u64, len, at, file.as_raw_fd(), access)
                }
                (None, Some(call)) => call(pd, at as *mut u8, len, at, access),
                (None, None) => (library.ibv_reg_mr)(pd, at as *mut u8, len, access & !RELAXED),
            })?;
            let _owner = Box::new(Registered(Arc::clone(&self), mr.expose_provenance()));
            Ok(MemoryRegion { lkey: (*mr).lkey, rkey: (*mr).rkey, _owner })
        };
        register(access).or_else(|error: io::Error| match error.raw_os_error() {
            Some(libc::EINVAL | libc::EOPNOTSUPP) if access & RELAXED != 0 => {
                register(access & !RELAXED)
            }
            _ => Err(error),
        })
    }

    fn arm(&self) -> [RawFd; 2] {
        // SAFETY: the queue belongs to the context.
        unsafe { ((*self.context).req_notify_cq)(self.cq, 0) };
        self.descriptors
    }

    fn clear_notices(&self) {
        let (mut cq, mut cq_context) = (null_mut(), null_mut());
        // SAFETY: the channel does not block, and has only our queue.
        unsafe {
            while (self.library.ibv_get_cq_event)(self.channel, &mut cq, &mut cq_context) == 0 {
                (self.library.ibv_ack_cq_events)(cq, 1);
            }
        }
    }

    fn next_event(&self) -> Option<ffi::AsyncEvent> {
        let mut event = ffi::AsyncEvent::default();
        // SAFETY: the descriptor does not block, and only an event that was got is acknowledged.
        unsafe {
            done((self.library.ibv_get_async_event)(self.context, &mut event)).ok()?;
            (self.library.ibv_ack_async_event)(&mut event);
        }
        Some(event)
    }

    fn poll(&self, into: &mut [Completion; BATCH]) -> Option<usize> {
        // SAFETY: there is room for that many.
        unsafe { ((*self.context).poll_cq)(self.cq, BATCH as _, into.as_mut_ptr()) }.try_into().ok()
    }

    fn post_receives(&self, buffers: &mut dyn Iterator<Item = (u64, Local)>) -> io::Result<()> {
        let mut list = [(ffi::Receive::default(), ffi::Sge::default()); BATCH];
        let mut next = null_mut();
        for ((request, piece), (wr_id, buffer)) in list.iter_mut().zip(buffers) {
            *piece = buffer.into();
            *request = ffi::Receive { wr_id, next, sg_list: piece, num_sge: 1 };
            next = request;
        }
        // SAFETY: the call copies the list, and a span is valid until its operation is complete.
        done(unsafe { ((*self.context).post_srq_recv)(self.srq, next, &mut null_mut()) })
    }
}

impl From<Local> for ffi::Sge {
    #[inline]
    fn from(Local { span, key }: Local) -> Self {
        Self { addr: span.address() as u64, length: span.size() as u32, lkey: key }
    }
}

/// An adapter, and the address of one of its registrations.
struct Registered(Arc<Context>, usize);

impl Drop for Registered {
    fn drop(&mut self) {
        // SAFETY: the registration is ours, and nothing is bound to it.
        unsafe { (self.0.library.ibv_dereg_mr)(std::ptr::with_exposed_provenance_mut(self.1)) };
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        let library = self.library;
        // SAFETY: queue pairs and regions hold the device, so they are gone. Null was never made.
        unsafe {
            if !self.srq.is_null() {
                (library.ibv_destroy_srq)(self.srq);
            }
            if !self.cq.is_null() {
                (library.ibv_destroy_cq)(self.cq);
            }
            if !self.channel.is_null() {
                (library.ibv_destroy_comp_channel)(self.channel);
            }
            if !self.pd.is_null() {
                (library.ibv_dealloc_pd)(self.pd);
            }
            (library.ibv_close_device)(self.context);
        }
    }
}
