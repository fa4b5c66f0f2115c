//! A queue pair of libibverbs.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use super::adapter::{Context, done, made};
use super::device::{MAX_INLINE, Operation, QueuePair, QueuePairInfo, RemoteAddress, SendQueue};
use super::ports::{self, GidEntry, GidKind};
use super::{Config, explain, ffi};

/// The most work requests that a queue pair holds.
const DEPTH: u32 = 256;
/// Seven means "for ever" to some drivers.
const RETRIES: u8 = 6;
/// Here it does to all: a peer without free buffers is computing, and may go on for hours.
const RETRIES_WHEN_NOT_READY: u8 = 7;
/// The pause before each of those, encoded: 0.64 ms.
const NOT_READY_PAUSE: u8 = 12;
const MAX_READS: i32 = 16;

struct Queue {
    device: Arc<Context>,
    qp: *mut ffi::Qp,
}

// SAFETY: as for `Context`.
unsafe impl Send for Queue {}

pub fn create(device: Arc<Context>, here: &GidEntry) -> Result<QueuePair, String> {
    let port_num = here.port;
    let port = device.port(port_num)?;
    if port.state != ffi::PORT_ACTIVE {
        return Err(explain::port_down(&device.name, port_num));
    }
    let limits = &device.limits;
    let depth = DEPTH.min(limits.max_qp_wr as u32);
    let create = |inline: usize| {
        let mut shape = ffi::QpInitAttr {
            send_cq: device.cq,
            recv_cq: device.cq,
            srq: device.srq,
            cap: ffi::QpCap {
                max_send_wr: depth,
                max_send_sge: 1,
                max_inline_data: inline as u32,
                ..Default::default()
            },
            qp_type: ffi::QPT_RC,
            ..Default::default()
        };
        // SAFETY: the queues belong to the device.
        made(unsafe { (device.library.ibv_create_qp)(device.pd, &mut shape) })
            .map(|qp| (qp, inline.min(shape.cap.max_inline_data as usize)))
    };
    // No query tells how much a device can inline.
    let (qp, inline) = (create(MAX_INLINE).or_else(|_| create(60)).or_else(|_| create(0)))
        .map_err(|error| explain::refusal(&device.name, "make a queue pair", &error))?;
    let info = QueuePairInfo {
        // SAFETY: it has just been made.
        number: unsafe { (*qp).qp_num },
        first_psn: RandomState::new().hash_one(qp) as u32 & 0xff_ffff,
        mtu: port.active_mtu as u8,
        reads: MAX_READS.min(limits.max_qp_rd_atom).min(limits.max_qp_init_rd_atom) as u8,
        needs_global_header: port.flags & ffi::QPF_GRH_REQUIRED != 0,
    };
    let pair = Queue { device: Arc::clone(&device), qp };
    let qp_access_flags = ffi::ACCESS_REMOTE_READ | ffi::ACCESS_REMOTE_WRITE;
    let attr = ffi::QpAttr {
        qp_state: ffi::QPS_INIT,
        port_num,
        pkey_index: here.partition.index,
        qp_access_flags,
        ..Default::default()
    };
    pair.modify(attr, ffi::QP_TO_INIT)
        .map_err(|error| explain::refusal(&device.name, "prepare a queue pair", &error))?;
    Ok(QueuePair { info, depth: depth as usize, inline, queue: Box::new(pair) })
}

impl Queue {
    fn modify(&self, mut attr: ffi::QpAttr, mask: i32) -> io::Result<()> {
        // SAFETY: the queue pair lives, and the attributes are initialised.
        done(unsafe { (self.device.library.ibv_modify_qp)(self.qp, &mut attr, mask) })
    }
}

impl SendQueue for Queue {
    fn connect(
        &self,
        (here, there): (&GidEntry, &GidEntry),
        [own, theirs]: [QueuePairInfo; 2],
        config: &Config,
    ) -> Result<(), String> {
        let is_global = here.kind != GidKind::InfiniBand
            || own.needs_global_header
            || theirs.needs_global_header;
        let grh = ffi::GlobalRoute {
            dgid: there.gid.octets(),
            flow_label: 0,
            sgid_index: here.index,
            hop_limit: u8::MAX,
            traffic_class: config.traffic_class.or_else(|| ports::traffic_class(here)).unwrap_or(0),
        };
        let to_receive = || ffi::QpAttr {
            qp_state: ffi::QPS_RTR,
            path_mtu: own.mtu.into(),
            dest_qp_num: theirs.number,
            rq_psn: theirs.first_psn,
            max_dest_rd_atomic: own.reads,
            min_rnr_timer: NOT_READY_PAUSE,
            ah_attr: ffi::AhAttr {
                grh: if is_global { grh } else { Default::default() },
                dlid: there.lid,
                sl: config.service_level,
                is_global: is_global.into(),
                port_num: here.port,
                ..Default::default()
            },
            ..Default::default()
        };
        let to_send = ffi::QpAttr {
            qp_state: ffi::QPS_RTS,
            sq_psn: own.first_psn,
            max_rd_atomic: own.reads,
            timeout: timeout_exponent(config.timeout),
            retry_cnt: RETRIES,
            rnr_retry: RETRIES_WHEN_NOT_READY,
            ..Default::default()
        };
        // On RoCE this asks for the peer's Ethernet address, and when a large job starts, switches
        // drop some of those questions.
        let resolve = || self.modify(to_receive(), ffi::QP_TO_RTR);
        resolve()
            .or_else(|why| if why.kind() == io::ErrorKind::TimedOut { resolve() } else { Err(why) })
            .and_then(|()| self.modify(to_send, ffi::QP_TO_RTS))
            .map_err(|error| explain::no_route(&self.device.name, &error))
    }

    fn halt(&self) {
        // It fails only on a device that has stopped altogether.
        let _ = self
            .modify(ffi::QpAttr { qp_state: ffi::QPS_ERR, ..Default::default() }, ffi::QP_STATE);
    }

    fn is_subject_of(&self, event: &ffi::AsyncEvent) -> bool {
        usize::from_ne_bytes(event.element) == self.qp.addr()
    }

    fn post(&self, wr_id: u64, operation: Operation, is_signalled: bool) -> io::Result<()> {
        let nowhere = RemoteAddress::default();
        let (opcode, flags, mut local, remote) = match operation {
            Operation::Send(local) => (ffi::WR_SEND, 0, local.into(), nowhere),
            Operation::SendInline(bytes) => {
                let (addr, length) = (bytes.as_ptr() as u64, bytes.len() as u32);
                (ffi::WR_SEND, ffi::SEND_INLINE, ffi::Sge { addr, length, lkey: 0 }, nowhere)
            }
            Operation::Read(local, remote) => (ffi::WR_RDMA_READ, 0, local.into(), remote),
            Operation::Write(local, remote) => (ffi::WR_RDMA_WRITE, 0, local.into(), remote),
        };
        let mut request = ffi::Send {
            wr_id,
            sg_list: &mut local,
            num_sge: 1,
            opcode,
            send_flags: flags | if is_signalled { ffi::SEND_SIGNALED } else { 0 },
            remote_addr: remote.address,
            rkey: remote.key,
            ..Default::default()
        };
        // SAFETY: the call copies the request, and a span is valid until its operation is complete.
        done(unsafe { ((*self.device.context).post_send)(self.qp, &mut request, &mut null_mut()) })
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: it was made by `create`, and its events have been acknowledged.
        unsafe { (self.device.library.ibv_destroy_qp)(self.qp) };
    }
}

/// An adapter waits 4.096 µs × 2^exponent for each try. Zero would mean for ever.
fn timeout_exponent(total: Duration) -> u8 {
    let each = total.as_secs_f64() / f64::from(RETRIES + 1);
    (each / 4.096e-6).log2().round().clamp(8.0, 31.0) as u8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_time_limit_becomes_an_endless_or_invalid_one() {
        let exponents = [Duration::ZERO, Duration::from_secs(8), Duration::MAX];
        assert_eq!(exponents.map(timeout_exponent), [8, 18, 31]);
    }
}
