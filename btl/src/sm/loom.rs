//! Models of the ring and its wake-ups, on the real code with fences on both sides.
//!
//! Loom cannot express `membarrier`, whose promise is to act as the other side's fence.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use loom::cell::UnsafeCell;
use loom::sync::{Condvar, Mutex};
use loom::thread;

use super::bell::{Bell, Sleep};
use super::ring::{Reader, Signals, Storage, Writer};
use super::sync::{AtomicU32, AtomicU64, heavy_barrier};

const CELLS: usize = 4;

#[derive(Default)]
struct Memory {
    words: [AtomicU64; CELLS],
    payloads: [UnsafeCell<u32>; CELLS],
    signals: Signals,
    writer: Process,
    reader: Process,
}

/// A bell, and a futex on its sleep word.
#[derive(Default)]
struct Process {
    sleep: AtomicU32,
    senders: [AtomicU64; 1],
    kernel: Mutex<()>,
    queue: Condvar,
}

impl Process {
    fn bell(&self) -> Bell<'_> {
        Bell { sleep: &self.sleep, senders: &self.senders }
    }

    /// It has no time limit, so loom reports a lost wake-up as a deadlock.
    fn futex_wait(&self) {
        let kernel = self.kernel.lock().unwrap();
        if self.sleep.load(Relaxed) != 0 {
            drop(self.queue.wait(kernel).unwrap());
        }
    }

    fn wake(&self, sleep: Option<Sleep>) {
        if sleep.is_some() {
            let _kernel = self.kernel.lock().unwrap();
            self.queue.notify_one();
        }
    }
}

// The standard `Arc`, since loom would explore every clone of its own.
impl Storage for Arc<Memory> {
    fn cells(&self) -> u64 {
        CELLS as u64
    }

    fn first_word(&self, cell: usize) -> &AtomicU64 {
        &self.words[cell]
    }

    fn signals(&self) -> &Signals {
        &self.signals
    }
}

/// Sends a record, and sleeps while there is no room. Its later cells get a first word that would
/// pass for the stamp of the next lap.
fn send(writer: &mut Writer<Arc<Memory>>, cells: u64, value: u32) {
    let memory = writer.storage.clone();
    let cell = loop {
        if let Some(cell) = writer.reserve(cells) {
            break cell;
        }
        memory.writer.bell().announce(Sleep::Futex);
        writer.ask_for_room();
        heavy_barrier(false);
        if writer.reserve(cells).is_none() {
            memory.writer.futex_wait();
        }
        memory.writer.bell().rouse();
    };
    // SAFETY: loom checks that the reader is not using the cell.
    memory.payloads[cell].with_mut(|payload| unsafe { *payload = value });
    for later in 1..cells {
        let forged = (writer.position() + later + CELLS as u64) | 1 << 31;
        memory.words[cell + later as usize].store(forged, Relaxed);
    }
    if writer.publish(cells, cells as u32, true) {
        memory.reader.wake(memory.reader.bell().ring(0));
    }
}

/// Takes what the ring holds, if it is polled or the doorbell has rung.
fn poll(reader: &mut Reader<Arc<Memory>>, polled: &mut bool, got: &mut Vec<u32>) -> bool {
    let memory = reader.storage.clone();
    let (mut due, before) = (*polled, got.len());
    memory.reader.bell().answer(|_| due = true);
    while due && let Some((cell, cells)) = reader.peek() {
        assert_ne!(cells, 0, "payload was taken for a record");
        if !std::mem::replace(polled, true) {
            reader.set_polled(true);
        }
        // SAFETY: loom checks that the writer is not using the cell.
        got.push(memory.payloads[cell].with(|payload| unsafe { *payload }));
        if reader.consume(cells.into(), true) {
            memory.writer.wake(memory.writer.bell().rouse());
        }
    }
    got.len() > before
}

/// Every record arrives once and in order, though each side sleeps whenever it can.
fn check(records: &'static [u64]) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        let memory = Arc::new(Memory::default());
        let mut writer = Writer::new(memory.clone());
        let sender = thread::spawn(move || {
            (0..).zip(records).for_each(|(value, &cells)| send(&mut writer, cells, value));
        });
        let (mut reader, mut polled, mut got) = (Reader::new(memory.clone()), false, Vec::new());
        let bell = memory.reader.bell();
        while got.len() < records.len() {
            if poll(&mut reader, &mut polled, &mut got) {
                continue;
            }
            bell.announce(Sleep::Futex);
            if std::mem::take(&mut polled) {
                reader.set_polled(false);
                bell.note(0);
            }
            heavy_barrier(false);
            if !poll(&mut reader, &mut polled, &mut got) {
                memory.reader.futex_wait();
            }
            bell.rouse();
        }
        sender.join().unwrap();
        assert_eq!(got, Vec::from_iter(0..records.len() as u32));
        assert!(reader.peek().is_none(), "payload was taken for a record");
    });
}

#[test]
fn a_sleeping_reader_is_woken() {
    check(&[1, 1]);
}

#[test]
fn a_writer_without_room_is_woken() {
    check(&[2, 2]);
}

#[test]
fn old_payload_is_no_record_on_the_next_lap() {
    check(&[2, 2, 1]);
}
