//! What libfabric says that it has.

use std::ffi::{CString, c_int};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use candor_base::above_stdio;
use candor_base::topology::CpuSet;

use super::ffi::{self, Library, text};
use crate::fabric::{Hooks, pci};

/// Every way of registering memory that the transport can follow.
const MR_MODES: c_int = ffi::MR_LOCAL
    | ffi::MR_VIRT_ADDR
    | ffi::MR_ALLOCATED
    | ffi::MR_PROV_KEY
    | ffi::MR_ENDPOINT
    | ffi::MR_HMEM;

/// One provider's offer of one domain, which is an adapter or an interface.
pub struct Offer {
    pub library: &'static Library,
    pub info: *mut ffi::Info,
    /// With any layer above it: `efa`, `verbs;ofi_rxm`.
    pub provider: String,
    pub fabric: String,
    pub domain: String,
    /// As sysfs spells it.
    pub bus_address: Option<String>,
    pub ip_address: Option<IpAddr>,
    pub caps: u64,
    pub mr_mode: c_int,
    pub key_size: usize,
    pub longest_message: usize,
    pub most_receives: usize,
}

// SAFETY: the description is plain data, and has one owner.
unsafe impl Send for Offer {}

/// Runs calls that set libfabric up. Its providers start threads and open files, and some of them
/// take over the signals that end a process or bind it to a CPU, none of which the program may notice.
pub fn as_guest<R>(hooks: Hooks, work: impl FnOnce() -> R) -> R {
    let action = |signal, new: *const libc::sigaction| {
        // SAFETY: zeros are a valid action, and any other is one that the process has had.
        unsafe {
            let mut former: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, new, &mut former);
            former
        }
    };
    hooks.adopting(|| {
        let signals = Vec::from_iter((1..32).map(|signal| (signal, action(signal, null()))));
        let cpus = CpuSet::allowed();
        let outcome = above_stdio(work);
        for (signal, former) in signals {
            if action(signal, null()).sa_sigaction != former.sa_sigaction {
                action(signal, &former);
            }
        }
        _ = cpus.and_then(|cpus| cpus.confine_this_thread());
        outcome
    })
}

/// Reliable datagram endpoints with these capabilities, of this provider or else of any.
pub fn offers(library: &'static Library, provider: Option<&str>, caps: u64) -> Vec<Offer> {
    let name = provider.map(|name| CString::new(name).unwrap_or_default());
    let (mut list, mut offers) = (null_mut(), Vec::new());
    // SAFETY: a new description has all its parts. The library frees the name along with it. Each
    // entry of the list is copied before the list is freed.
    unsafe {
        let Some(hints) = (library.dupinfo)(null()).as_mut() else { return offers };
        (hints.caps, hints.mode) = (caps, ffi::CONTEXTS);
        (*hints.ep_attr).kind = ffi::EP_RDM;
        (*hints.fabric_attr).prov_name = name.map_or(null(), |name| libc::strdup(name.as_ptr()));
        let domain = &mut *hints.domain_attr;
        (domain.threading, domain.resource_mgmt) = (ffi::THREAD_DOMAIN, ffi::RM_ENABLED);
        // Otherwise some providers start a thread that competes with the caller.
        (domain.control_progress, domain.data_progress) =
            (ffi::PROGRESS_MANUAL, ffi::PROGRESS_MANUAL);
        (domain.av_type, domain.mr_mode) = (ffi::AV_TABLE, MR_MODES);
        if (library.getinfo)(library.version, null_mut(), null_mut(), 0, hints, &mut list) == 0 {
            let entries = std::iter::successors(list.as_ref(), |entry| entry.next.as_ref());
            offers.extend(entries.filter_map(|entry| Offer::copy_of(library, entry)));
            (library.freeinfo)(list);
        }
        (library.freeinfo)(hints);
    }
    offers
}

impl Offer {
    /// # Safety
    /// The library has made the entry.
    unsafe fn copy_of(library: &'static Library, entry: &ffi::Info) -> Option<Self> {
        // SAFETY: by the contract above it has all its parts, but perhaps no adapter or address. An
        // address has the size of its format.
        unsafe {
            let (fabric, domain) = (&*entry.fabric_attr, &*entry.domain_attr);
            let bus = entry.nic.as_ref().and_then(|nic| nic.bus_attr.as_ref());
            let bus_address = bus.filter(|it| it.kind == ffi::BUS_PCI).map(|it| {
                format!("{:04x}:{:02x}:{:02x}.{}", it.domain, it.bus, it.device, it.function)
            });
            let ip_address = match (entry.addr_format, entry.src_addr) {
                (_, at) if at.is_null() => None,
                (ffi::SOCKADDR_IN, at) => Some(at.add(4).cast::<[u8; 4]>().read().into()),
                (ffi::SOCKADDR_IN6, at) => Some(at.add(8).cast::<[u8; 16]>().read().into()),
                _ => None,
            };
            Some(Self {
                library,
                info: (library.dupinfo)(entry).as_mut()?,
                provider: text(fabric.prov_name),
                fabric: text(fabric.name),
                domain: text(domain.name),
                bus_address,
                ip_address,
                caps: entry.caps,
                mr_mode: domain.mr_mode,
                key_size: domain.mr_key_size,
                longest_message: (*entry.ep_attr).max_msg_size,
                most_receives: (*entry.rx_attr).size,
            })
        }
    }

    /// The adapter's place in sysfs.
    pub fn on_bus(&self) -> Option<PathBuf> {
        self.bus_address.as_ref().map(|it| Path::new(pci::DEVICES).join(it))
    }

    /// The provider without any layer above it.
    pub fn core(&self) -> &str {
        self.provider.split(';').next().unwrap_or_default()
    }

    /// It works on the kernel's sockets, so registering memory costs nothing and each send much.
    pub fn is_software(&self) -> bool {
        ["tcp", "net", "udp", "sockets"].contains(&self.core())
    }

    pub fn set_auth_key(&mut self, key: &[u8]) {
        // SAFETY: the description is ours, and the library frees its key along with it.
        unsafe {
            let (domain, copy) = (&mut *(*self.info).domain_attr, libc::malloc(key.len()));
            if !copy.is_null() {
                copy.cast::<u8>().copy_from(key.as_ptr(), key.len());
                libc::free(std::mem::replace(&mut domain.auth_key, copy));
                domain.auth_key_size = key.len();
            }
        }
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        // SAFETY: it is a copy of our own.
        unsafe { (self.library.freeinfo)(self.info) };
    }
}
