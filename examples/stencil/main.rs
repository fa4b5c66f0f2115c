//! Heat spreads through a square plate. Each rank has some of its columns, and trades the outer two
//! with its neighbours while it works on the rest. Parallel HDF5 writes the result.
//!
//! The arguments are the points along a side, and the steps.

#![allow(clippy::reversed_empty_ranges, reason = "a negative index counts from the end")]

mod save;

use std::time::Instant;

use candor_mpi::Communicator;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, s};

/// Gives each point of `new` the mean of its four neighbours in `old`, which has a frame around it.
fn relax(old: ArrayView2<f64>, mut new: ArrayViewMut2<f64>) {
    for (y, new) in new.rows_mut().into_iter().enumerate() {
        // Over slices whose lengths it knows, the compiler vectorises, and loads each value once.
        let new = new.into_slice().expect("a row has no gaps");
        let row = |y| &old.row(y).to_slice().expect("a row has no gaps")[..new.len() + 2];
        let (up, level, down) = (row(y), row(y + 1), row(y + 2));
        for x in 0..new.len() {
            new[x] = 0.25 * (up[x + 1] + down[x + 1] + level[x] + level[x + 2]);
        }
    }
}

/// The same for one column, in arrays of one shape.
fn relax_column(old: &Array2<f64>, new: &mut Array2<f64>, x: usize) {
    let [left, middle, right] = [x - 1, x, x + 1].map(|x| old.column(x));
    let mut new = new.column_mut(x);
    for y in 1..new.len() - 1 {
        new[y] = 0.25 * (middle[y - 1] + middle[y + 1] + left[y] + right[y]);
    }
}

#[candor_mpi::main(ranks = 4)]
fn main(world: &Communicator) -> Result<(), Box<dyn std::error::Error>> {
    let argument = |at, default| std::env::args().nth(at).map_or(Ok(default), |it| it.parse());
    let (side, steps): (usize, usize) = (argument(1, 64)?, argument(2, 100)?);
    let line = world.grid([0], [false])?;
    let (before, after) = line.shift(0, 1)?;
    let [first, end] = [0, 1].map(|next| side * (line.rank() + next) / line.size());
    let width = end - first;
    assert!(width >= 2, "each rank needs two columns");

    // The top edge is kept hot, and the others cold.
    let mut old = Array2::<f64>::zeros((side + 2, width + 2));
    old.row_mut(0).fill(1.0);
    let (mut new, start) = (old.clone(), Instant::now());
    for _ in 0..steps {
        let (left, rest) = old.view_mut().split_at(Axis(1), 1);
        let (own, right) = rest.split_at(Axis(1), width);
        line.scope(|scope| {
            scope.irecv_into(left, before)?;
            scope.irecv_into(right, after)?;
            scope.isend(own.column(0), before)?;
            scope.isend(own.column(width - 1), after)?;
            relax(own.view(), new.slice_mut(s![1..-1, 2..width]));
            Ok(())
        })?;
        relax_column(&old, &mut new, 1);
        relax_column(&old, &mut new, width);
        std::mem::swap(&mut old, &mut new);
    }
    if line.rank() == 0 {
        println!("{:.2} us a step", start.elapsed().as_secs_f64() * 1e6 / steps as f64);
    }

    save::columns(&line, old.slice(s![1..-1, 1..-1]), first)
}
