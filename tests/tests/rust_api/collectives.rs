//! Every collective in every form, with lengths that differ by rank and include zero.

use candor_mpi::{Communicator, ErrorKind, Ragged, Result, op};

use crate::assert_refused;

/// Elements in a part: none, a few, and enough for the long algorithms.
const LENGTHS: [usize; 3] = [0, 3, 40_000];

fn part(rank: usize, len: usize) -> Vec<usize> {
    (0..len).map(|at| rank * 1_000_000 + at).collect()
}

fn joined(parts: impl Iterator<Item = Vec<usize>>) -> Vec<usize> {
    parts.flatten().collect()
}

fn filled(len: usize, fill: impl FnOnce(&mut Vec<usize>) -> Result<()>) -> Vec<usize> {
    let mut room = vec![0; len];
    fill(&mut room).unwrap();
    room
}

#[candor_mpi::test(ranks = [1, 4, 5])]
fn equal_parts_are_gathered_and_scattered(world: &Communicator) -> Result<()> {
    let (rank, size, root) = (world.rank(), world.size(), world.size() / 2);
    for len in LENGTHS {
        let (own, all) = (part(rank, len), joined((0..size).map(|rank| part(rank, len))));
        let at_root = (rank == root).then(|| all.clone());
        let roots = at_root.clone().unwrap_or_default();
        assert_eq!(world.allgather(&own)?, all);
        assert_eq!(world.iallgather(own.clone())?.wait()?, all);
        assert_eq!(filled(all.len(), |into| world.allgather_into(&own, into)), all);
        let mut place = vec![0; all.len()];
        place[rank * len..][..len].copy_from_slice(&own);
        world.allgather_in_place(&mut place)?;
        assert_eq!(place, all);

        assert_eq!(world.gather(&own, root)?, at_root);
        assert_eq!(world.igather(own.clone(), root)?.wait()?, at_root);
        assert_eq!(filled(roots.len(), |into| world.gather_into(&own, into, root)), roots);
        assert_eq!(world.scatter(&roots, root)?, own);
        assert_eq!(world.iscatter(roots.clone(), root)?.wait()?, own);
        assert_eq!(filled(len, |into| world.scatter_into(&roots, into, root)), own);

        assert_eq!(world.ibroadcast(own.clone(), root)?.wait()?, part(root, len));
        let mut any_length = roots;
        world.broadcast_vec(&mut any_length, root)?;
        assert_eq!(any_length, all);

        let from_each = own.repeat(size);
        assert_eq!(world.alltoall(&all)?, from_each);
        assert_eq!(world.ialltoall(all.clone())?.wait()?, from_each);
        assert_eq!(filled(all.len(), |into| world.alltoall_into(&all, into)), from_each);
        world.alltoall_in_place(&mut place)?;
        assert_eq!(place, from_each);
    }
    Ok(())
}

#[candor_mpi::test(ranks = [1, 4, 5])]
fn varying_parts_are_gathered_and_scattered(world: &Communicator) -> Result<()> {
    let (rank, size, root) = (world.rank(), world.size(), world.size() / 2);
    let counts = Vec::from_iter((0..size).map(|rank| LENGTHS[(rank + 1) % 3]));
    let own = part(rank, counts[rank]);
    let all = joined((0..size).map(|rank| part(rank, counts[rank])));
    let (roots, roots_counts) =
        if rank == root { (&all[..], &counts[..]) } else { (&[][..], &[][..]) };
    let check = |found: Ragged<usize>| assert!(*found == all && found.counts() == counts);

    // All are in flight at once, and each is two of the engine's collectives.
    let gathering = world.iallgatherv(own.clone())?;
    let at_root = world.igatherv(own.clone(), root)?;
    let scattering = world.iscatterv(roots.to_vec(), roots_counts, root)?;
    let exchanging = world.ialltoallv(all.clone(), &counts)?;
    check(world.allgatherv(&own)?);
    assert_eq!(*exchanging.wait()?, own.repeat(size));
    assert_eq!(scattering.wait()?, own);
    assert_eq!(at_root.wait()?.map(check).is_some(), rank == root);
    check(gathering.wait()?);

    assert_eq!(filled(all.len(), |into| world.allgatherv_into(&own, into, &counts)), all);
    let mut place = vec![0; all.len()];
    place[counts[..rank].iter().sum()..][..own.len()].copy_from_slice(&own);
    world.allgatherv_in_place(&mut place, &counts)?;
    assert_eq!(place, all);
    assert_eq!(world.gatherv(&own, root)?.map(check).is_some(), rank == root);
    assert_eq!(
        filled(roots.len(), |into| world.gatherv_into(&own, into, roots_counts, root)),
        roots
    );
    assert_eq!(world.scatterv(roots, roots_counts, root)?, own);
    assert_eq!(filled(own.len(), |into| world.scatterv_into(roots, roots_counts, into, root)), own);
    assert!(world.alltoallv(&all, &counts)?.parts().eq(vec![&own[..]; size]));
    let exchange = |into: &mut _| world.alltoallv_into(&all, &counts, into, &vec![own.len(); size]);
    assert_eq!(filled(own.len() * size, exchange), own.repeat(size));
    Ok(())
}

#[candor_mpi::test(ranks = [1, 4, 5])]
fn reductions_combine_the_right_ranks(world: &Communicator) -> Result<()> {
    let (rank, size, root) = (world.rank(), world.size(), world.size() / 2);
    for len in LENGTHS {
        let own = || part(rank, len * size);
        let sum_of = |ranks: usize| {
            Vec::from_iter(
                (0..len * size).map(|at| (0..ranks).map(|it| it * 1_000_000 + at).sum::<usize>()),
            )
        };
        let (sum, before) = (sum_of(size), (rank > 0).then(|| sum_of(rank)));
        let at_root = (rank == root).then(|| sum.clone());
        assert_eq!(world.allreduce(own(), op::sum)?, sum);
        assert_eq!(world.iallreduce(own(), |a, b| a + b)?.wait()?, sum);
        assert_eq!(filled(sum.len(), |into| world.allreduce_into(&own(), into, op::sum)), sum);
        assert_eq!(world.reduce(own(), op::sum, root)?, at_root);
        assert_eq!(world.ireduce(own(), op::sum, root)?.wait()?, at_root);
        let roots = at_root.unwrap_or_default();
        assert_eq!(
            filled(roots.len(), |into| world.reduce_into(&own(), into, op::sum, root)),
            roots
        );

        assert_eq!(world.scan(own(), op::sum)?, sum_of(rank + 1));
        assert_eq!(world.iscan(own(), op::sum)?.wait()?, sum_of(rank + 1));
        assert_eq!(world.exscan(own(), op::sum)?, before);
        assert_eq!(world.iexscan(own(), op::sum)?.wait()?, before);

        let share = &sum[rank * len..][..len];
        assert_eq!(world.reduce_scatter(&own(), op::sum)?, share);
        assert_eq!(world.ireduce_scatter(own(), op::sum)?.wait()?, share);
        assert_eq!(filled(len, |into| world.reduce_scatter_into(&own(), into, op::sum)), share);
        let counts = Vec::from_iter((0..size).map(|rank| if rank == root { sum.len() } else { 0 }));
        assert_eq!(world.reduce_scatterv(&own(), &counts, op::sum)?, roots);
        assert_eq!(world.ireduce_scatterv(own(), &counts, op::sum)?.wait()?, roots);
    }
    assert_eq!((world.all(rank > 0)?, world.any(rank > 0)?), (false, size > 1));
    world.ibarrier()?.wait()
}

#[candor_mpi::test(ranks = 2)]
fn wrong_arguments_are_refused_before_anything_is_sent(world: &Communicator) -> Result<()> {
    use ErrorKind::{Length, Rank};
    if world.rank() == 0 {
        let room = &mut [0; 3];
        assert_refused(world.broadcast(room, 2), Rank, "the root is 2");
        assert_refused(world.igatherv(1, usize::MAX), Rank, "no rank");
        assert_refused(world.ireduce(1, op::sum, 5), Rank, "the root is 5");
        assert_refused(world.allgather_into(&1, room), Length, "has 3 elements, but must have 2");
        assert_refused(world.allgather_in_place(room), Length, "2 equal parts");
        assert_refused(world.ialltoall([1; 3]), Length, "2 equal parts");
        assert_refused(world.scatter(room, 0), Length, "2 equal parts");
        assert_refused(world.allreduce_into(&1, room, op::sum), Length, "for the result has 3");
        assert_refused(world.reduce_into(&1, room, op::sum, 0), Length, "for the result has 3");
        assert_refused(world.allgatherv_into(&1, room, &[3]), Length, "must be 2");
        assert_refused(world.allgatherv_into(&1, room, &[2, 1]), Length, "counts[0] is 2");
        assert_refused(world.ialltoallv(*room, &[usize::MAX, 4]), Length, "add up to");
    }
    assert_eq!(world.allgather(&world.rank())?, [0, 1]);
    assert_eq!(*world.iallgatherv(world.rank())?.wait()?, [0, 1]);
    Ok(())
}

#[candor_mpi::test(ranks = 2)]
fn ranks_that_disagree_get_an_error(world: &Communicator) {
    let (own, kind) = (vec![1_u32; world.rank() + 1], ErrorKind::Mismatch);
    assert_refused(world.allgather(&own), kind, "disagree on the size");
    assert_refused(world.allreduce(own, op::sum), kind, "disagree on the size");
    let outcome = match world.rank() {
        0 => world.allgatherv(&1_u8).map(drop),
        _ => world.allgatherv(&1_u64).map(drop),
    };
    assert_refused(outcome, kind, "disagree");
}

#[candor_mpi::test(ranks = 2)]
fn an_empty_buffer_on_one_rank_is_an_error_and_spoils_no_later_call(world: &Communicator) {
    let (is_root, kind) = (world.rank() == 0, ErrorKind::Mismatch);
    let outcome = world.broadcast(&mut vec![1; if is_root { 3 } else { 0 }], 0);
    if !is_root {
        assert_refused(outcome, kind, "disagree on the size");
    }
    let mut later = [if is_root { 7 } else { 0 }; 3];
    world.broadcast(&mut later, 0).unwrap();
    assert_eq!(later, [7; 3]);
}

/// Calls in C are counted in the same way, and so match these.
#[candor_mpi::test(ranks = 3)]
fn nonblocking_calls_are_counted_apart_also_in_an_arena(world: &Communicator) -> Result<()> {
    for round in 0..20 {
        let start = || -> Result<_> {
            Ok((world.iallgatherv(vec![round; world.rank()])?, world.iallreduce(round, op::sum)?))
        };
        let early = (world.rank() == round % 3).then(start).transpose()?;
        world.barrier()?;
        let (all, sum) = early.map_or_else(start, Ok)?;
        assert_eq!((sum.wait()?, all.wait()?.into_vec()), (3 * round, vec![round; 3]));
    }
    Ok(())
}
