//! Holds our declarations against those that the `ibverbs` crate generates from rdma-core's
//! headers, and our queue pairs against that crate's. `make test-verbs-reference` runs it.

use std::mem::offset_of;
use std::time::{Duration, Instant};

use ibverbs_sys as sys;

use super::adapter::System;
use super::device::{BATCH, Operation, QueuePairInfo};
use super::ffi::{self, Completion};
use super::rail::{RECEIVE, Rail};
use super::{Config, addresses};

/// `==` is for what we allocate, and `<=` for what we only read the start of.
macro_rules! layouts {
    ($($ours:ident $relation:tt $theirs:ident { $($field:ident $(= $($path:ident).+)?),* })*) => {$(
        assert!(size_of::<ffi::$ours>() $relation size_of::<sys::$theirs>(), stringify!($ours));
        $(assert_eq!(
            offset_of!(ffi::$ours, $field),
            layouts!(@offset $theirs $field $($($path).+)?),
            stringify!($ours.$field),
        );)*
    )*};
    (@offset $theirs:ident $field:ident) => { offset_of!(sys::$theirs, $field) };
    (@offset $theirs:ident $field:ident $($path:ident).+) => { offset_of!(sys::$theirs, $($path).+) };
}

#[test]
fn structures_have_the_headers_layouts() {
    layouts! {
        Context <= ibv_context {
            poll_cq = ops.poll_cq, req_notify_cq = ops.req_notify_cq,
            post_srq_recv = ops.post_srq_recv, post_send = ops.post_send, async_fd
        }
        Channel <= ibv_comp_channel { fd }
        Mr <= ibv_mr { lkey, rkey }
        Qp <= ibv_qp { qp_num }
        DeviceAttr == ibv_device_attr {
            max_qp_wr, max_cqe, max_qp_rd_atom, max_qp_init_rd_atom, max_srq, max_srq_wr
        }
        PortAttr == ibv_port_attr { state, active_mtu, flags }
        AsyncEvent == ibv_async_event { element, event_type }
        Completion == ibv_wc { qp_num }
        Sge == ibv_sge { addr, length, lkey }
        Receive == ibv_recv_wr { wr_id, next, sg_list, num_sge }
        Send == ibv_send_wr {
            wr_id, next, sg_list, num_sge, opcode, send_flags,
            remote_addr = wr.rdma.remote_addr, rkey = wr.rdma.rkey
        }
        SrqInitAttr == ibv_srq_init_attr { max_wr = attr.max_wr, max_sge = attr.max_sge }
        QpCap == ibv_qp_cap { max_send_wr, max_send_sge, max_inline_data }
        QpInitAttr == ibv_qp_init_attr { send_cq, recv_cq, srq, cap, qp_type, sq_sig_all }
        GlobalRoute == ibv_global_route { dgid, flow_label, sgid_index, hop_limit, traffic_class }
        AhAttr == ibv_ah_attr { grh, dlid, sl, is_global, port_num }
        QpAttr == ibv_qp_attr {
            qp_state, path_mtu, rq_psn, sq_psn, dest_qp_num, qp_access_flags, ah_attr, pkey_index,
            max_rd_atomic, max_dest_rd_atomic, min_rnr_timer, port_num, timeout, retry_cnt, rnr_retry
        }
    }
}

#[test]
fn completions_read_alike() {
    let mut ours = Completion::default();
    (ours.wr_id, ours.status, ours.vendor_err, ours.byte_len) = (1 << 40, 12, 0x81, 77);
    // SAFETY: both are plain data of one size.
    let theirs: sys::ibv_wc = unsafe { std::mem::transmute(ours) };
    let silence = sys::ibv_wc_status::IBV_WC_RETRY_EXC_ERR;
    assert_eq!(
        (theirs.wr_id(), theirs.error(), theirs.len()),
        (1 << 40, Some((silence, 0x81)), 77)
    );
}

#[test]
fn constants_have_the_headers_values() {
    use sys::{ibv_access_flags as Access, ibv_qp_attr_mask as Mask, ibv_send_flags as Flags};
    use sys::{ibv_port_state::*, ibv_qp_state::*, ibv_qp_type::*, ibv_wr_opcode::*};

    let to_init = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS;
    let to_rtr = (Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN)
        | (Mask::IBV_QP_RQ_PSN | Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER);
    let to_rts = (Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_MAX_QP_RD_ATOMIC | Mask::IBV_QP_TIMEOUT)
        | (Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY);
    assert_eq!(
        [ffi::QP_TO_INIT, ffi::QP_TO_RTR, ffi::QP_TO_RTS],
        [to_init, to_rtr, to_rts].map(|mask| (mask | Mask::IBV_QP_STATE).0 as i32)
    );
    for (ours, theirs) in [
        (ffi::ACCESS_LOCAL_WRITE, Access::IBV_ACCESS_LOCAL_WRITE.0),
        (ffi::ACCESS_REMOTE_WRITE, Access::IBV_ACCESS_REMOTE_WRITE.0),
        (ffi::ACCESS_REMOTE_READ, Access::IBV_ACCESS_REMOTE_READ.0),
        (ffi::ACCESS_ON_DEMAND, Access::IBV_ACCESS_ON_DEMAND.0),
        (ffi::ACCESS_RELAXED_ORDERING, Access::IBV_ACCESS_RELAXED_ORDERING.0),
        (ffi::FORK_UNNEEDED as u32, sys::IBV_FORK_UNNEEDED),
        (ffi::WR_RDMA_WRITE, IBV_WR_RDMA_WRITE),
        (ffi::WR_SEND, IBV_WR_SEND),
        (ffi::WR_RDMA_READ, IBV_WR_RDMA_READ),
        (ffi::SEND_SIGNALED, Flags::IBV_SEND_SIGNALED.0),
        (ffi::SEND_INLINE, Flags::IBV_SEND_INLINE.0),
        (ffi::QPT_RC, IBV_QPT_RC),
        (ffi::QPS_INIT, IBV_QPS_INIT),
        (ffi::QPS_RTR, IBV_QPS_RTR),
        (ffi::QPS_RTS, IBV_QPS_RTS),
        (ffi::QPS_ERR, IBV_QPS_ERR),
        (ffi::PORT_ACTIVE, IBV_PORT_ACTIVE),
    ] {
        assert_eq!(ours, theirs);
    }
}

fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(result) = attempt() {
            return result;
        }
        assert!(start.elapsed() < Duration::from_secs(30), "no completion came");
    }
}

/// Needs an active RoCE port 1, with its first GIDs in use.
#[test]
fn our_queue_pair_talks_to_theirs() {
    let config = Config::default();
    let all = addresses(&config).unwrap();
    let mut routable = all.iter().filter(|it| it.gid.to_canonical().is_ipv4());
    let here = routable.next().expect("an IPv4 GID");
    let there = routable.next_back().unwrap_or(here);

    let devices = ibverbs::devices().unwrap();
    let is_there = |it: &ibverbs::Device| it.name().unwrap().to_bytes() == there.device.as_bytes();
    let context = devices.iter().find(is_there).unwrap().open().unwrap();
    let (cq, pd) = (context.create_cq(16, 0).unwrap(), context.alloc_pd().unwrap());
    let mut memory = pd.allocate::<u8>(64).unwrap();
    let mut builder = pd.create_qp(&cq, &cq, sys::ibv_qp_type::IBV_QPT_RC);

    let rail = Rail::open(&System, here).unwrap();
    let mut ours = rail.device.clone().queue_pair(here).unwrap();
    builder.set_gid_index(there.index.into()).set_rq_psn(ours.info.first_psn);
    let prepared = builder.build().unwrap();
    let endpoint = prepared.endpoint();
    assert_eq!(endpoint.gid, Some(sys::ibv_gid { raw: there.gid.octets() }.into()));
    let info = QueuePairInfo { number: endpoint.num, first_psn: 0, reads: 1, ..ours.info };
    ours.connect((here, there), info, &config).unwrap();
    let (num, gid) = (ours.info.number, Some(sys::ibv_gid { raw: here.gid.octets() }.into()));
    let mut theirs = prepared.handshake(ibverbs::QueuePairEndpoint { num, lid: 0, gid }).unwrap();

    let question = *b"from Candor";
    // SAFETY: the memory is not read before the completion.
    unsafe { theirs.post_receive(&mut memory, ..32, 1) }.unwrap();
    ours.queue.post(2, Operation::SendInline(&question), false).unwrap();
    let heard = eventually(|| cq.poll(&mut [Default::default()]).unwrap().first().copied());
    assert_eq!((heard.error(), &memory[..heard.len()]), (None, &question[..]));

    memory[32..44].copy_from_slice(b"from ibverbs");
    // SAFETY: the memory is not written again.
    unsafe { theirs.post_send(&mut memory, 32..44, 3) }.unwrap();
    let mut batch = [Completion::default(); BATCH];
    eventually(|| rail.device.poll(&mut batch).filter(|&count| count > 0));
    let Completion { wr_id, status, byte_len, qp_num, .. } = batch[0];
    assert_eq!((wr_id & RECEIVE, status, qp_num), (RECEIVE, 0, num));
    assert_eq!(&rail.receive_buffer(wr_id).span.bytes()[..byte_len as usize], b"from ibverbs");
}
