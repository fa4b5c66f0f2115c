//! A profile in words. However many ranks there are, it is no longer.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::blame::Blame;
use super::record::{Line, Record, SMALLEST_CLASS, Tally};
use crate::{Caller, Sites};

const MOST_CALLS: usize = 16;
const MOST_LINES: usize = 6;
const MOST_PAIRS: usize = 4;
const MOST_CULPRITS: usize = 5;
/// A smaller part of the waiting gets no line of its own, and of the run no table.
const NEGLIGIBLE: f64 = 0.01;

/// One call on all ranks.
#[derive(Default)]
struct Row {
    sum: Tally,
    /// The most time on one rank, and which.
    longest: (Duration, Reverse<usize>),
}

pub fn write(records: &[Record], is_spawned: bool) -> String {
    let ranks = records.len() as f64;
    let run = records.iter().map(|it| it.ended.saturating_sub(it.began).as_secs_f64()).sum::<f64>()
        / ranks;
    let rows = rows(records);
    let in_mpi = rows.iter().map(|(_, row)| row.sum.time.as_secs_f64()).sum::<f64>() / ranks;
    let headline = format!(
        "profile: {} {}{} ran for {}, {} of it in MPI calls",
        records.len(),
        if is_spawned { "spawned " } else { "" },
        if records.len() == 1 { "rank" } else { "ranks" },
        time(run),
        percent(in_mpi / run),
    );
    let parts = [
        calls(&rows, ranks, run),
        lines(records, run),
        sizes(records),
        pairs(records),
        waits(records, run),
    ];
    [vec![headline], parts.concat()].concat().join("\n")
}

/// The most time first.
fn rows(records: &[Record]) -> Vec<(&str, Row)> {
    let mut rows = BTreeMap::<&str, Row>::new();
    for (rank, record) in records.iter().enumerate() {
        for (name, &tally) in &record.calls {
            let row = rows.entry(name).or_default();
            row.sum.add(tally);
            row.longest = row.longest.max((tally.time, Reverse(rank)));
        }
    }
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|(_, row)| Reverse(row.sum.time));
    rows
}

fn calls(rows: &[(&str, Row)], ranks: f64, run: f64) -> Vec<String> {
    let cells = |name: &str, sum: Tally, longest: String| {
        let (calls, mean) = (sum.calls.to_string(), sum.time.as_secs_f64() / ranks);
        vec![name.into(), calls, bytes(sum.bytes), time(mean), percent(mean / run), longest]
    };
    let mut table =
        vec![["call", "calls", "bytes", "time a rank", "of run", "most"].map(String::from).into()];
    let (shown, rest) =
        rows.split_at(if rows.len() > MOST_CALLS + 1 { MOST_CALLS } else { rows.len() });
    for (name, Row { sum, longest: (longest, Reverse(rank)) }) in shown {
        table.push(cells(name, *sum, format!("{} on rank {rank}", time(longest.as_secs_f64()))));
    }
    if !rest.is_empty() {
        let mut sum = Tally::default();
        rest.iter().for_each(|(_, row)| sum.add(row.sum));
        table.push(cells(&format!("{} others", rest.len()), sum, String::new()));
    }
    align(&table)
}

/// Nothing if the table has only its heading.
fn section(table: &[Vec<String>]) -> Vec<String> {
    if table.len() > 1 { [vec![String::new()], align(table)].concat() } else { Vec::new() }
}

fn heading(cells: &[&str]) -> Vec<Vec<String>> {
    vec![cells.iter().map(|&cell| cell.into()).collect()]
}

/// The places in the program that took longest, and who was late for them.
fn lines(records: &[Record], run: f64) -> Vec<String> {
    let all = || records.iter().flat_map(|record| &record.lines);
    let (sites, ranks) =
        (Sites::of_callers(all().map(|((_, caller), _)| &caller.frames[..])), records.len() as f64);
    let mut merged = BTreeMap::<_, Line>::new();
    for ((call, caller), line) in all().filter(|((_, caller), _)| *caller != Caller::default()) {
        let sum = merged.entry(format!("{}, {call}", caller.label(&sites))).or_default();
        sum.add(line.time, line.waits.clone());
    }
    let mut merged = Vec::from_iter(merged);
    merged.retain(|(_, line)| line.time.as_secs_f64() / ranks >= NEGLIGIBLE * run);
    merged.sort_by_key(|(_, line)| Reverse(line.time));
    let mut table = heading(&["line", "time a rank", "of run", "waited most for"]);
    for (place, Line { time: total, waits }) in merged.into_iter().take(MOST_LINES) {
        let late = waits.into_iter().filter(|&(rank, _)| (rank as usize) < records.len());
        let late = late.max_by_key(|&(_, time)| time).map(|(rank, time)| {
            format!("rank {rank}, {} of that time", percent(time.div_duration_f64(total)))
        });
        let mean = total.as_secs_f64() / ranks;
        table.push(vec![place, time(mean), percent(mean / run), late.unwrap_or_default()]);
    }
    section(&table)
}

fn sizes(records: &[Record]) -> Vec<String> {
    let (mut table, classes) =
        (heading(&["buffer", "calls", "bytes", "time a rank", ""]), records[0].sizes.len());
    for class in 0..classes {
        let mut sum = Tally::default();
        records.iter().for_each(|record| sum.add(record.sizes[class]));
        let name = match class + 1 < classes {
            true => format!("up to {}", bytes(SMALLEST_CLASS << (4 * class))),
            false => "larger".into(),
        };
        let mean = time(sum.time.as_secs_f64() / records.len() as f64);
        table.extend(
            (sum.calls > 0)
                .then(|| vec![name, sum.calls.to_string(), bytes(sum.bytes), mean, String::new()]),
        );
    }
    section(&table)
}

/// Who sends messages to whom.
fn pairs(records: &[Record]) -> Vec<String> {
    let of_rank = |(from, record): (usize, &Record)| {
        let pair = |(&to, &tally): (&u32, &Tally)| {
            Some((tally, from, to, records.get(to as usize)?.host != record.host))
        };
        record.sent.iter().filter_map(pair).collect::<Vec<_>>()
    };
    let mut pairs: Vec<_> = records.iter().enumerate().flat_map(of_rank).collect();
    pairs.sort_by_key(|(tally, ..)| Reverse((tally.bytes, tally.calls)));
    let mut table = heading(&["messages", "count", "bytes", ""]);
    let mut add = |name, it: Tally| {
        table.push(vec![name, it.calls.to_string(), bytes(it.bytes), String::new()])
    };
    for &(tally, from, to, _) in pairs.iter().take(MOST_PAIRS) {
        add(format!("rank {from} to {to}"), tally);
    }
    for (place, is_far) in [("within hosts", false), ("between hosts", true)] {
        let (mut sum, those) = (Tally::default(), pairs.iter().filter(|it| it.3 == is_far));
        those.clone().for_each(|&(tally, ..)| sum.add(tally));
        if sum.calls > 0 && pairs.len() > 1 {
            add(format!("all {} pairs {place}", those.count()), sum);
        }
    }
    section(&table)
}

fn waits(records: &[Record], run: f64) -> Vec<String> {
    let (blame, ranks) = (Blame::of(records), records.len() as f64);
    let total = blame.total();
    if total / ranks < NEGLIGIBLE * run {
        return vec!["The ranks hardly waited for one another.".into()];
    }
    let mut culprits: Vec<_> =
        blame.by_rank.iter().copied().enumerate().filter(|it| it.1 > 0.0).collect();
    culprits.sort_by(|a, b| b.1.total_cmp(&a.1));
    let (named, rest) = culprits.split_at(culprits.len().min(MOST_CULPRITS));
    let name = |&(rank, seconds): &(usize, f64)| {
        (format!("rank {rank} on {}", records[rank].host), seconds)
    };
    let others = format!("{} other {}", rest.len(), if rest.len() == 1 { "rank" } else { "ranks" });
    let causes = named.iter().map(name).chain([
        (others, rest.iter().map(|(_, seconds)| seconds).sum()),
        ("messages on their way".into(), blame.in_transit),
        ("other jobs".into(), blame.other_jobs),
    ]);
    let line = |(cause, seconds)| {
        vec![cause, time(seconds / ranks), percent(seconds / total), String::new()]
    };
    let table: Vec<_> =
        causes.filter(|(_, seconds)| *seconds >= NEGLIGIBLE * total).map(line).collect();
    [vec![format!("A rank waited {} on average, for:", time(total / ranks))], align(&table)]
        .concat()
}

/// The first and the last column are flush left, and those between flush right.
fn align(table: &[Vec<String>]) -> Vec<String> {
    let line = |row: &Vec<String>| {
        let cell = |(column, text): (usize, &String)| {
            let width = table.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
            match column == 0 || column == row.len() - 1 {
                true => format!("  {text:<width$}"),
                false => format!("  {text:>width$}"),
            }
        };
        row.iter().enumerate().map(cell).collect::<String>().trim_end().into()
    };
    table.iter().map(line).collect()
}

fn time(seconds: f64) -> String {
    match seconds {
        ..0.9995e-3 => three_digits(seconds * 1e6) + " us",
        ..0.9995 => three_digits(seconds * 1e3) + " ms",
        _ => three_digits(seconds) + " s",
    }
}

fn bytes(count: u64) -> String {
    const UNITS: [&str; 6] = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    match count.checked_ilog2().map(|bits| bits / 10) {
        None => "-".into(),
        Some(0) => format!("{count} B"),
        Some(power) => {
            let value = count as f64 / (1_u64 << (10 * power)) as f64;
            format!("{} {}", three_digits(value), UNITS[power as usize - 1])
        }
    }
}

fn three_digits(value: f64) -> String {
    let decimals = [9.995, 99.95].iter().filter(|&&limit| value < limit).count();
    format!("{value:.decimals$}")
}

fn percent(part: f64) -> String {
    format!("{:.0}%", 100.0 * part)
}
