//! Runs trials by their seeds.

use std::collections::BTreeMap;
use std::env;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::rc::Rc;

use crate::survival::Ordeal;
use crate::trial::{Ending, Trial};

const SEEDS: &str = "SIMULATOR_SEEDS";
/// A runtime is never freed, so a process runs only so many trials.
const BATCH: u64 = 1000;

/// A kind of trial.
struct Series {
    /// The target of `make` that runs it.
    target: &'static str,
    test: &'static str,
    describe: fn(u64) -> String,
    run: fn(u64) -> Ending,
}

const PROGRAMS: Series = Series {
    target: "simulate",
    test: "seeds::chosen_programs",
    describe: |seed| format!("{:#?}", Trial::drawn(seed)),
    run: |seed| Rc::new(Trial::drawn(seed)).run().0,
};

const DEATHS: Series = Series {
    target: "simulate-deaths",
    test: "seeds::chosen_deaths",
    describe: |seed| format!("{:#?}", Ordeal::drawn(seed)),
    run: |seed| Rc::new(Ordeal::drawn(seed)).run(),
};

fn run(series: &Series, seeds: Range<u64>) -> BTreeMap<Ending, usize> {
    let (mut endings, mut failed) = (BTreeMap::new(), Vec::new());
    for seed in seeds {
        match catch_unwind(AssertUnwindSafe(|| (series.run)(seed))) {
            Ok(ending) => *endings.entry(ending).or_default() += 1,
            Err(_) => {
                println!("That was seed {seed}. `make {} SEEDS={seed}` replays it.", series.target);
                failed.push(seed);
            }
        }
    }
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    endings
}

#[test]
fn random_programs_end_as_they_must() {
    assert_eq!(run(&PROGRAMS, 0..150).len(), 5, "some kind of ending never came");
    // The leader of the other group dies while an intercommunicator is being made.
    assert!(run(&PROGRAMS, 274..275).contains_key(&Ending::Death));
}

#[test]
fn survivors_agree_whoever_dies() {
    assert_eq!(run(&DEATHS, 0..150).len(), 3, "some kind of ending never came");
    // A rank skips the barrier of `MPI_Win_free`; a revocation comes before its communicator.
    for seed in [9386, 68814] {
        assert!(run(&DEATHS, seed..seed + 1).contains_key(&Ending::Recovered));
    }
}

#[test]
fn a_seed_replays_its_run_to_the_nanosecond() {
    for seed in 0..10 {
        let [first, second] = [(); 2].map(|()| Rc::new(Trial::drawn(seed)).run());
        assert_eq!(first, second);
    }
}

#[test]
#[ignore = "for `make simulate`"]
fn chosen_programs() {
    run_chosen(&PROGRAMS);
}

#[test]
#[ignore = "for `make simulate-deaths`"]
fn chosen_deaths() {
    run_chosen(&DEATHS);
}

/// Takes a range, or one seed, whose trial it then prints.
fn run_chosen(series: &Series) {
    let asked = env::var(SEEDS).unwrap_or_default();
    let bounds: Result<Vec<u64>, _> = asked.split("..").map(str::parse).collect();
    match bounds.as_deref() {
        Ok(&[seed]) => {
            println!("{}", (series.describe)(seed));
            println!("seed {seed}: {:?}", run(series, seed..seed + 1));
        }
        Ok(&[first, end]) if end <= first + BATCH => {
            println!("seeds {first}..{end}: {:?}", run(series, first..end));
        }
        Ok(&[first, end]) => {
            for start in (first..end).step_by(BATCH as usize) {
                let mut batch = Command::new(env::current_exe().unwrap());
                batch.args(["--ignored", "--nocapture", "--exact", series.test]);
                let seeds = format!("{start}..{}", end.min(start + BATCH));
                let output = batch.env(SEEDS, &seeds).output().unwrap();
                let [said, complaints] = [output.stdout, output.stderr].map(String::from_utf8);
                let said = said.unwrap();
                assert!(output.status.success(), "in {seeds}: {}{said}", complaints.unwrap());
                said.lines().filter(|line| line.contains(&seeds)).for_each(|it| println!("{it}"));
            }
        }
        _ => panic!("{SEEDS} is {asked:?}; give a seed, or a range such as 0..1000"),
    }
}
