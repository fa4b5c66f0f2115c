//! GPUDirect RDMA on a real adapter, with GPUs whose memory is the host's.
//!
//! That shows the transport's part, and nothing of a GPU's driver. `make test-rdma` runs these.

use std::fs::File;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::accelerator::{
    Accelerator, Allocation, Block, Device, Lattice, Operator, Pending, Result, Side,
};
use crate::verbs::gpudirect::{self, Method};
use crate::verbs::{Config, addresses};
use crate::{Loss, Network, NetworkSetup, Packet, Peer, ProcessId, Sent, Sink, Span, Started, tcp};

const SIZE: usize = (2 << 20) + 4321;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Defect {
    Nothing,
    /// The kernel cannot pin its memory.
    Unshared,
    /// The adapter's reads, or its writes, get to other memory than the driver's.
    ReadsStray,
    WritesStray,
}

struct FakeGpu {
    name: String,
    defect: Defect,
    allocations: Mutex<Vec<Allocation>>,
}

impl FakeGpu {
    fn new(defect: Defect) -> &'static Self {
        Box::leak(Box::new(Self {
            name: format!("{defect:?}"),
            defect,
            allocations: Mutex::default(),
        }))
    }

    /// New pages, in place of the allocation at this address if it is not zero.
    fn map(&'static self, at: usize, len: usize) -> Span {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let rights = libc::PROT_READ | libc::PROT_WRITE;
        let rights = if self.defect == Defect::Unshared { libc::PROT_NONE } else { rights };
        let flags =
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | if at == 0 { 0 } else { libc::MAP_FIXED };
        // SAFETY: any pages that it replaces came from an earlier call, and none is ever unmapped.
        let span = unsafe {
            Span::new(
                libc::mmap(at as _, len, rights, flags, -1, 0) as _,
                len,
                Some(Device::new(self)),
            )
        };
        let (start, id) = (span.address(), IDS.fetch_add(1, Relaxed));
        let mut allocations = self.allocations.lock().unwrap();
        allocations.retain(|old| old.start != start);
        allocations.push(Allocation { start, len, id, is_shareable: true });
        span
    }
}

/// A fake GPU's memory is the host's.
fn on_host(memory: Span) -> Span {
    super::on_host(memory.address(), memory.size())
}

impl Accelerator for FakeGpu {
    fn bus_address(&self) -> &str {
        &self.name
    }

    fn ordinal(&self) -> i32 {
        0
    }

    fn allocation(&self, address: usize) -> Option<Allocation> {
        self.allocations
            .lock()
            .unwrap()
            .iter()
            .find(|it| it.holds(&(address..address + 1)))
            .copied()
    }

    fn allocate(&'static self, _: Side, len: usize) -> Result<Block> {
        Ok(Block::new(self.map(0, len), ()))
    }

    fn copy(&self, pieces: &mut dyn Iterator<Item = [Span; 2]>) -> Result<()> {
        for [to, from] in pieces {
            let stray =
                if to.device().is_some() { Defect::ReadsStray } else { Defect::WritesStray };
            if ![stray, Defect::Unshared].contains(&self.defect) {
                on_host(to).bytes_mut().copy_from_slice(on_host(from).bytes());
            }
        }
        Ok(())
    }

    fn dma_buf(&self, pages: Range<usize>) -> Result<OwnedFd> {
        assert_eq!((pages.start % 4096, pages.end % 4096), (0, 0));
        Ok(File::open("/dev/null").unwrap().into())
    }

    fn start_copy(&'static self, _: Span, _: Span) -> Result<Box<dyn Pending>> {
        unreachable!()
    }

    fn mark(&'static self) -> Result<Option<Box<dyn Pending>>> {
        unreachable!()
    }

    fn flush_writes(&self) -> Result<()> {
        unreachable!()
    }

    unsafe fn pack(&'static self, _: bool, _: &Lattice, _: usize, _: Span) -> Result<bool> {
        unreachable!()
    }

    fn reduce(&'static self, _: Operator, _: [Span; 3]) -> Result<bool> {
        unreachable!()
    }

    fn ipc_cache(&self) -> Option<usize> {
        None
    }

    fn ipc_handle(&'static self, _: Allocation) -> Option<Vec<u8>> {
        None
    }

    fn open_ipc(&'static self, _: &[u8], _: usize) -> Option<Block> {
        None
    }
}

/// What has happened, in order: a packet's kind, or a token.
#[derive(Default)]
struct Events(Vec<u64>);

impl Sink for Events {
    fn begin(&mut self, _: Peer, kind: u8, _: usize, _: &[u8]) {
        self.0.push(kind.into());
    }

    fn more(&mut self, _: Peer, _: &[u8]) {}

    fn completed(&mut self, token: u64) {
        self.0.push(token);
    }

    fn lost(&mut self, _: Peer, why: Loss) {
        panic!("{why:?}");
    }
}

/// Polls both until so many things have happened, and calls `meanwhile` on the way.
fn await_events(
    pair: &mut [Network; 2],
    count: usize,
    mut meanwhile: impl FnMut(&mut [Network; 2]),
) -> Vec<u64> {
    let (mut events, start) = (Events::default(), Instant::now());
    while events.0.len() < count {
        assert!(start.elapsed() < Duration::from_secs(120));
        meanwhile(pair);
        pair.iter_mut().for_each(|network| _ = network.poll(&mut events));
    }
    events.0
}

fn send_word(network: &mut Network, to: u32, kind: u8) -> Sent {
    network.send_short(Peer(to), &Packet { kind, header: &[], body: b"word" })
}

fn connected_pair(config: &Config) -> [Network; 2] {
    let (id, secret) = (|rank| ProcessId { job: 1, rank }, [7; 32]);
    let open = |rank| {
        Network::open(NetworkSetup {
            me: id(rank),
            size: 2,
            secret,
            host_memory: None,
            allow_sm: false,
            allow_tcp: false,
            spans_hosts: false,
            crowded: false,
            single_copy_from: None,
            tcp: tcp::Config { loopback_only: true, ..tcp::Config::default() },
            ofi: None,
            verbs: Some(Config { is_demanded: true, ..config.clone() }),
        })
    };
    let mut pair = [0, 1].map(|rank| open(rank).unwrap());
    let cards = pair.each_ref().map(Network::address);
    for network in &mut pair {
        for (rank, card) in (0..).zip(&cards) {
            network.introduce(id(rank), "here", card, &secret);
        }
    }
    let mut is_sent = false;
    await_events(&mut pair, 1, |[first, _]| {
        is_sent = is_sent || send_word(first, 1, 0) == Sent::Whole
    });
    pair
}

/// Has the second get new data from the first, and checks it. Gives false if either refuses.
fn transfer(pair: &mut [Network; 2], from: Span, to: Span, seed: u8) -> bool {
    let data = Vec::from_iter(seed..251).repeat(SIZE / 200);
    on_host(from).bytes_mut().copy_from_slice(&data[..SIZE]);
    let Some(registration) = pair[0].to(Peer(1)).register(Peer(1), from) else { return false };
    let started = pair[1].to(Peer(0)).get(Peer(0), to, registration.remote, 7);
    if started == Started::Pending {
        assert_eq!(await_events(pair, 1, |_| {}), [7]);
        assert!(*on_host(to).bytes() == data[..SIZE]);
    }
    started == Started::Pending
}

#[test]
#[ignore = "needs an RDMA device"]
fn the_test_transfer_tells_the_faults_apart() {
    let config = Config::default();
    let here = addresses(&config).unwrap().into_iter().rfind(|it| it.index == 1).unwrap();
    let prove = |defect| gpudirect::prove(Device::new(FakeGpu::new(defect)), &here, &config);
    assert_eq!(prove(Defect::Nothing), Ok(Method::PeerMemory));
    for (defect, facts) in [
        (Defect::Unshared, ["cannot be registered", "with dma-buf", "nvidia-peermem"]),
        (Defect::ReadsStray, ["read wrong data", "ACS", "IOMMU"]),
        (Defect::WritesStray, ["did not arrive", "ACS", "IOMMU"]),
    ] {
        let why = prove(defect).unwrap_err();
        assert!(facts.iter().all(|fact| why.contains(fact)), "{why}");
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn data_goes_from_gpu_to_gpu_and_never_through_a_stale_registration() {
    let (mut pair, gpu) = (connected_pair(&Config::default()), FakeGpu::new(Defect::Nothing));
    let (mut from, mut to) = (gpu.map(0, SIZE), gpu.map(0, SIZE));
    for seed in 0..4 {
        if seed > 1 {
            (from, to) = (gpu.map(from.address(), SIZE), gpu.map(to.address(), SIZE));
        }
        assert!(transfer(&mut pair, from, to, seed));
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_gpu_that_fails_its_test_or_is_ruled_out_is_refused() {
    let (good, bad) = (FakeGpu::new(Defect::Nothing), FakeGpu::new(Defect::WritesStray));
    let mut pair = connected_pair(&Config::default());
    assert!(!transfer(&mut pair, good.map(0, SIZE), bad.map(0, SIZE), 0));
    assert!(!transfer(&mut pair, bad.map(0, SIZE), good.map(0, SIZE), 0));

    let mut pair = connected_pair(&Config { gpudirect: false, ..Config::default() });
    assert!(!transfer(&mut pair, good.map(0, SIZE), good.map(0, SIZE), 1));
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_packet_and_a_shorter_get_overtake_a_long_get() {
    const LONG: usize = 24 << 20;
    let (mut pair, gpu) = (connected_pair(&Config::default()), FakeGpu::new(Defect::Nothing));
    let registration = pair[0].to(Peer(1)).register(Peer(1), on_host(gpu.map(0, LONG))).unwrap();
    for (token, len) in [(3, LONG), (2, SIZE)] {
        let started =
            pair[1].to(Peer(0)).get(Peer(0), on_host(gpu.map(0, len)), registration.remote, token);
        assert_eq!(started, Started::Pending);
    }
    assert_eq!(send_word(&mut pair[0], 1, 1), Sent::Whole);
    assert_eq!(await_events(&mut pair, 3, |_| {}), [1, 2, 3]);
}
