//! Making and freeing windows. All of it is collective.

use std::future::poll_fn;
use std::sync::Arc;

use candor_base::wire;
use candor_coll::{Barrier, Label};
use candor_pml::{Error, Lane, Result, error};
use parking_lot::Mutex;

use super::locks::Locks;
use super::memory::{Demand, Mapping, Part};
use super::server::Server;
use super::sharing::{Allocation, Host, exchange};
use super::target::{Place, Route, Target};
use super::{Flavor, Window, hints};
use crate::{CachedRegistration, Communicator, Info, RemoteAccess, Request};

/// One rank's size and displacement unit, in bytes.
#[derive(Clone, Copy)]
pub struct Extent {
    pub(super) size: usize,
    pub(super) unit: usize,
}

impl Extent {
    pub fn new(size: i64, unit: i64) -> Result<Self> {
        if unit < 1 {
            return Err(error!(Disp, "the displacement unit is {unit}; it must be at least 1"));
        }
        Ok(Self { size: checked_size(size)?, unit: unit as usize })
    }
}

pub(super) fn checked_size(size: i64) -> Result<usize> {
    size.try_into().map_err(|_| error!(Size, "the size is {size}; it cannot be negative"))
}

/// A window that takes only its locks from the library's memory.
const NO_DATA: Demand = Demand { size: 0, alignment: 1 };

wire! {
    /// What each rank tells all others. The fields are those of a [`Target`].
    struct Card {
        size: usize,
        unit: usize,
        block: u64,
        address: usize,
        in_heap: u64,
        is_on_device: bool,
        /// From [`Host::prepare`].
        controls: u64,
    }
}

impl Window {
    /// A window on the caller's memory.
    ///
    /// # Safety
    /// The memory stays valid until the window is freed, and other ranks may write to it.
    pub unsafe fn create(
        comm: &Arc<Communicator>,
        base: *mut u8,
        extent: Extent,
        info: &Info,
    ) -> Result<Self> {
        Self::on_given_memory(comm, Flavor::Create, base, extent, info)
    }

    pub fn dynamic(comm: &Arc<Communicator>, info: &Info) -> Result<Self> {
        let (base, extent) = (std::ptr::null_mut(), Extent { size: 0, unit: 1 });
        Self::on_given_memory(comm, Flavor::Dynamic, base, extent, info)
    }

    /// A window on new, zeroed memory, which ranks share where they can.
    pub fn allocate(comm: &Arc<Communicator>, extent: Extent, info: &Info) -> Result<Self> {
        let comm = private_copy(comm, Flavor::Allocate)?;
        let demand = Demand::apart(extent.size, hints::alignment(info));
        let allocation = Allocation::shared(&comm, demand, comm.runtime().settings().btl.sm)?;
        Self::on_allocation(comm, Flavor::Allocate, allocation, extent, info)
    }

    /// A window on new, zeroed memory, which all ranks must be able to share.
    pub fn allocate_shared(comm: &Arc<Communicator>, extent: Extent, info: &Info) -> Result<Self> {
        let comm = private_copy(comm, Flavor::Shared)?;
        let mut demand = Demand::apart(extent.size, hints::alignment(info));
        if comm.rank() != 0 && !hints::allows_gaps(info) {
            demand.alignment = 1;
        }
        let allocation = Allocation::shared(&comm, demand, true)?;
        if !allocation.is_whole {
            return Err(cannot_share(&comm));
        }
        Self::on_allocation(comm, Flavor::Shared, allocation, extent, info)
    }

    fn on_given_memory(
        comm: &Arc<Communicator>,
        flavor: Flavor,
        base: *mut u8,
        extent: Extent,
        info: &Info,
    ) -> Result<Self> {
        let comm = private_copy(comm, flavor)?;
        let (neighbours, offered) = Host::prepare(&comm);
        let (cards, registration) = exchange_cards(&comm, base, extent, offered)?;
        let host = Host::join(&comm, &neighbours, |leader| cards[leader as usize].controls)?;
        let mut targets = targets_of(&cards);
        for (&rank, control) in neighbours.iter().zip(host.iter().flat_map(|it| it.controls)) {
            let is_reached = rank == comm.rank() || !cards[rank as usize].is_on_device;
            targets[rank as usize].control = is_reached.then_some(control);
        }
        let own = &mut targets[comm.rank() as usize];
        let mapping = host.is_none().then(|| Allocation::private(&comm, NO_DATA)).transpose()?;
        let mapping = mapping.map(|it| it.mapping);
        // SAFETY: the server keeps the mapping, and the window keeps the server.
        let control = own.control.or_else(|| Some(unsafe { mapping.as_ref()?.part(0) }.control));
        own.map(Part {
            base: base.expose_provenance(),
            control: control.expect("it has one or the other"),
        });
        let reached = vec![comm.rank()];
        Ok(Self {
            host,
            ..Self::assemble(comm, flavor, (targets, reached), (mapping, registration), info)
        })
    }

    fn on_allocation(
        comm: Arc<Communicator>,
        flavor: Flavor,
        Allocation { mapping, reached, .. }: Allocation,
        extent: Extent,
        info: &Info,
    ) -> Result<Self> {
        // SAFETY: the server keeps the mapping, and the window keeps the server.
        let parts = || reached.iter().map(|&(rank, index)| (rank, unsafe { mapping.part(index) }));
        let (_, own) = parts().find(|&(rank, _)| rank == comm.rank()).expect("it reaches itself");
        let (cards, registration) = exchange_cards(&comm, own.at(0), extent, 0)?;
        let mut targets = targets_of(&cards);
        // Programs expect an empty part that stands alone to be null, as in other libraries.
        let stands_alone = flavor == Flavor::Shared && hints::allows_gaps(info);
        for (rank, part) in parts() {
            let target = &mut targets[rank as usize];
            target.map(if stands_alone && target.size == 0 {
                Part { base: 0, ..part }
            } else {
                part
            });
            if rank != comm.rank() && comm.runtime().settings().outlives_ranks() {
                target.route.set(Route::Messages);
            }
        }
        let reached = reached.into_iter().map(|(rank, _)| rank).collect();
        Ok(Self::assemble(comm, flavor, (targets, reached), (Some(mapping), registration), info))
    }

    fn assemble(
        comm: Arc<Communicator>,
        flavor: Flavor,
        (targets, reached): (Vec<Target>, Vec<u32>),
        (mapping, registration): (Option<Mapping>, CachedRegistration),
        info: &Info,
    ) -> Self {
        comm.assert_memory_kinds(info);
        let own = targets[comm.rank() as usize].part().expect("it reaches itself");
        let server = Server::new(&comm, mapping, own, flavor == Flavor::Dynamic);
        comm.untie();
        if targets.iter().any(|target| target.part().is_none()) {
            server.start();
        }
        let (targets, mut given) = (targets.into(), Info::new());
        hints::update(&mut given, info);
        Self {
            _locks: Locks::register(&comm, &targets, &server.client),
            comm,
            flavor,
            targets,
            reached,
            host: None,
            replicas: Mutex::default(),
            _registration: registration,
            server,
            epoch: Default::default(),
            granted: Mutex::default(),
            grant_on_use: Default::default(),
            exposures: Mutex::default(),
            has_put: Default::default(),
            polling: Default::default(),
            name: Mutex::default(),
            hints: Mutex::new(given),
        }
    }

    /// Returns once no rank will access the window again. It may then be dropped.
    pub fn free(&self) -> Result<()> {
        // A peer's refusal can bring the error, and so cut an epoch short, before the news is here.
        let closed = self.check_no_epoch().and_then(|()| self.check_not_exposed());
        if closed.is_err() && self.comm.runtime().has_told_of_loss() {
            self.comm.revoke();
        }
        if let Err(loss) = self.comm.check_all_alive() {
            self.comm.skip_collective(&loss);
        } else {
            closed?;
            // It does not pass for a fence, so a rank that skips one is told so.
            self.comm.run(&Barrier, Label::WINDOW_END).or_else(Error::unless_from_loss)?;
        }
        if self.needs_agreement_to_end() {
            self.comm.agree(0)?;
        }
        self.finish_free()
    }

    /// A ban stops commands at their target, but nothing there stops another rank's adapter.
    fn needs_agreement_to_end(&self) -> bool {
        self.comm.runtime().settings().outlives_ranks()
            && self.targets.iter().any(|target| target.block != 0)
    }

    /// The half of [`free`](Self::free) that waits for the other ranks, as a request.
    pub fn start_free(&self) -> Result<Request> {
        self.check_no_epoch()?;
        self.check_not_exposed()?;
        let barrier = self.comm.start(Barrier, Label::WINDOW_END)?;
        let Some(id) = barrier.awaited().filter(|_| self.needs_agreement_to_end()) else {
            return Ok(barrier);
        };
        let (comm, agreement) = (Arc::clone(&self.comm), self.comm.begin_agreement(0)?);
        Ok(Request::Task(self.endpoint().spawn(async move {
            let met = poll_fn(|it| comm.endpoint().poll_request(id, it.waker())).await;
            poll_fn(|it| comm.poll_decision(agreement, it.waker())).await;
            met.map(drop)
        })))
    }

    /// The other half, once that request has succeeded, or has failed of a loss.
    pub fn finish_free(&self) -> Result<()> {
        self.server.stop()?;
        self.host.iter().for_each(Host::free);
        for (peer, target) in
            self.group().iter().zip(&*self.targets).filter(|(_, it)| it.block != 0)
        {
            self.endpoint()
                .with_network(|network| network.to(peer).forget_window(peer, target.block));
        }
        self.endpoint().retire(self.comm.context(Lane::Window));
        Ok(())
    }
}

/// Tells all ranks of this one's part, which the window must keep as long as the registration.
fn exchange_cards(
    comm: &Communicator,
    base: *mut u8,
    Extent { size, unit }: Extent,
    controls: u64,
) -> Result<(Vec<Card>, CachedRegistration)> {
    let (is_on_device, in_heap) = match Place::of(base, size, comm.runtime())? {
        Place::Private => (false, 0),
        Place::Heap(offset) => (false, offset),
        Place::Device => (true, 0),
    };
    // Adapters must not take a GPU's memory for the host's.
    let on_host = if is_on_device { 0 } else { size };
    // SAFETY: the window drops the registration before the mapping, and the program's memory lasts.
    let registration =
        unsafe { comm.runtime().cache_registration(base, on_host, RemoteAccess::ReadWrite) };
    let (block, address) = (registration.serial, base.expose_provenance());
    let card = Card { size, unit, block, address, in_heap, is_on_device, controls };
    Ok((exchange(comm, &card)?, registration))
}

fn targets_of(cards: &[Card]) -> Vec<Target> {
    let target = |&Card { size, unit, block, address, in_heap, .. }| Target {
        size,
        unit,
        block,
        address,
        in_heap,
        ..Target::default()
    };
    cards.iter().map(target).collect()
}

/// The communicator for a window's own messages. Reports know it by the window's name.
fn private_copy(comm: &Arc<Communicator>, flavor: Flavor) -> Result<Arc<Communicator>> {
    let copy = comm.dup_for_object()?;
    copy.describe_as(["window from ", flavor.maker()].concat());
    Ok(copy)
}

fn cannot_share(comm: &Communicator) -> Error {
    let host = |peer| comm.runtime().host_of(peer);
    if comm.group().iter().any(|peer| host(peer) != host(comm.runtime().me())) {
        return error!(
            RmaShared,
            "the communicator's ranks are on several hosts, and cannot share memory; split it with \
             MPI_Comm_split_type and MPI_COMM_TYPE_SHARED first"
        );
    }
    error!(
        RmaShared,
        "the ranks cannot share the window's memory; together they must ask for no more than the \
         host has and `ulimit -f` allows, and they must run as one user with a network or process \
         namespace in common"
    )
}
