//! Nonblocking calls that borrow.

use std::mem::forget;
use std::panic::{AssertUnwindSafe, catch_unwind};

use candor_mpi::{Communicator, ErrorKind, Result, op};

use crate::{LONG, assert_refused};

#[candor_mpi::test(ranks = [1, 3])]
fn a_scope_ends_all_its_calls(world: &Communicator) -> Result<()> {
    let (rank, size) = (world.rank(), world.size());
    let (before, after) = ((rank + size - 1) % size, (rank + 1) % size);
    let (mut line, mut sums, mut seed) = (vec![rank; 2 * LONG], [1, rank], rank);
    let (mut ranks, mut heard) = (vec![rank; size], vec![9; size]);
    let (halo, own) = line.split_at_mut(LONG);
    #[expect(clippy::forget_non_drop, reason = "it must make no difference")]
    world.scope(|scope| {
        forget(scope.irecv_into(halo, before)?);
        forget(scope.issend(&*own, after)?);
        scope.iallreduce_in_place(&mut sums, op::sum)?;
        scope.ibroadcast(&mut seed, size - 1)?;
        scope.iallgather_in_place(&mut ranks)?;
        scope.ialltoall_into(&own[..size], &mut heard).map(drop)
    })?;
    assert!(line[..LONG].iter().all(|&it| it == before));
    assert_eq!((sums, seed), ([size, (0..size).sum()], size - 1));
    assert_eq!([ranks, heard], [Vec::from_iter(0..size), Vec::from_iter(0..size)]);
    Ok(())
}

#[candor_mpi::test(ranks = 1)]
fn calls_can_be_tested_and_waited_for(world: &Communicator) -> Result<()> {
    let (mut first, mut second) = ([0_u8; 8], 0_i32);
    world.scope(|scope| {
        let receiving = scope.irecv_into(&mut first, candor_mpi::Any)?;
        assert!(!scope.test());
        scope.isend("abc", (0, 5))?;
        while !scope.test() {}
        let status = receiving.wait()?;
        assert_eq!((status.tag, status.count), (5, 3));
        Ok(())
    })?;
    let misfit =
        world.scope(|scope| scope.irecv_into(&mut second, 0).and(scope.isend(&1.0, 0)).map(drop));
    assert_refused(misfit, ErrorKind::Mismatch, "of f64");
    Ok(())
}

#[candor_mpi::test(ranks = 2)]
fn a_scope_that_fails_lets_go_of_its_buffers(world: &Communicator) -> Result<()> {
    let other = 1 - world.rank();
    for (tag, panics) in [(1, false), (2, true)] {
        let (mut data, mut into, mut count) = (vec![1_u64; LONG], vec![0_u64; LONG], 1);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            world.scope(|scope| {
                scope.isend(&data, (other, 9))?;
                scope.irecv_into(&mut into, (other, tag))?;
                scope.iallreduce_in_place(&mut count, op::sum)?;
                assert!(!panics);
                scope.isend(&data, 7).map(drop)
            })
        }));
        assert_eq!(
            outcome.ok().map(|it| it.unwrap_err().kind()),
            (!panics).then_some(ErrorKind::Rank)
        );
        assert_eq!(count, 2);
        data.fill(2);
        world.barrier()?;
        world.sendrecv_in_place(&mut data, (other, tag), (other, tag))?;
        assert!(into.iter().all(|&it| it == 0));
        // The send may have been cancelled, but never reads the buffer again.
        if let Some(message) = world.try_probe((other, 9))? {
            assert!(message.recv_vec::<u64>()?.iter().all(|&it| it == 1));
        }
    }
    Ok(())
}

#[candor_mpi::test(ranks = 1)]
fn a_call_may_start_while_another_is_being_printed(world: &Communicator) -> Result<()> {
    struct Writer<F>(F);

    impl<F: FnMut()> std::fmt::Write for Writer<F> {
        fn write_str(&mut self, _: &str) -> std::fmt::Result {
            self.0();
            Ok(())
        }
    }
    let mut heard = 0;
    world.scope(|scope| {
        let (pending, mut room) = (scope.isend(&7, 0)?, Some(&mut heard));
        let mut writer = Writer(|| _ = room.take().map(|room| scope.irecv_into(room, 0)));
        std::fmt::write(&mut writer, format_args!("{pending:?}")).unwrap();
        Ok(())
    })?;
    assert_eq!(heard, 7);
    Ok(())
}
