//! Work on a GPU that is polled and not waited for.

#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

use candor_btl::accelerator::{Pending, is_settled};
use cudarc::driver::sys::{CUevent_flags, CUresult, CUstream};

use crate::Result;
use crate::calls::{self, EventHandle};
use crate::context::{Context, Stream, follows_default_stream};

/// A wait for the default stream that has lasted this long goes on in naps.
const SPINNING: Duration = Duration::from_millis(20);
const NAP: Duration = Duration::from_micros(100);

/// What an event comes after.
#[derive(Clone, Copy)]
pub(crate) enum After {
    /// A copy on this stream, for as long as that may be under way.
    Copy(Stream),
    /// The program's default stream, since this time.
    DefaultStream(Instant),
    Other,
}

pub(crate) struct Event<'a> {
    context: &'a Context,
    after: After,
    handle: EventHandle,
}

impl Context {
    pub(crate) fn start_mark(&self) -> Result<Option<Event<'_>>> {
        let record = |event| Ok(calls::cuEventRecord(event, self.stream(Stream::Ordered))?);
        let start = || self.event(After::DefaultStream(Instant::now()), record);
        follows_default_stream().then(start).transpose()
    }

    /// Unless the caller is [settled](is_settled). It polls, so that it can tell of a wait without end.
    pub(crate) fn await_default_stream(&self) -> Result<()> {
        let mark = if is_settled() { None } else { self.start_mark()? };
        let (Some(mut mark), start) = (mark, Instant::now()) else { return Ok(()) };
        while !mark.query()? {
            if start.elapsed() < SPINNING {
                std::hint::spin_loop()
            } else {
                std::thread::sleep(NAP)
            }
        }
        Ok(())
    }

    pub(crate) fn start(
        &self,
        which: Stream,
        queue: impl FnOnce(CUstream) -> Result<()>,
    ) -> Result<Event<'_>> {
        self.event(After::Copy(which), |event| {
            queue(self.stream(which).raw())?;
            Ok(calls::cuEventRecord(event, self.stream(which))?)
        })
    }

    /// An event, which `record` records with the context current.
    pub(crate) fn event(
        &self,
        after: After,
        record: impl FnOnce(EventHandle) -> Result<()>,
    ) -> Result<Event<'_>> {
        let mut handle = self.idle_events.lock().pop().unwrap_or_default();
        self.inside(|| {
            if handle.number() == 0 {
                calls::cuEventCreate(&mut handle, CUevent_flags::CU_EVENT_DISABLE_TIMING as u32)?;
            }
            let event = Event { context: self, after, handle };
            record(handle).map(|()| event)
        })
    }
}

impl Event<'_> {
    pub(crate) fn query(&mut self) -> Result<bool> {
        let is_done = self.context.inside(|| match calls::cuEventQuery(self.handle) {
            Err(refusal) if refusal.code == CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            outcome => Ok(outcome.map(|()| true)?),
        })?;
        match self.after {
            _ if is_done => self.after = After::Other,
            After::DefaultStream(since) => self.report_stall(since),
            _ => {}
        }
        Ok(is_done)
    }

    /// No watcher can see what a kernel waits for, so this is all that can be said.
    fn report_stall(&self, since: Instant) {
        let limit = crate::config().and_then(|config| config.stall_report);
        if let Some(limit) = limit.filter(|&limit| since.elapsed() >= limit) {
            crate::warn(
                "default stream",
                format_args!(
                    "has waited {limit:?} for the default stream of {}, which an MPI operation \
                     follows. If a kernel there waits for a rank that needs this operation, as NCCL's \
                     may, the job hangs; give that kernel a stream of its own, or synchronise \
                     yourself and run with `--mca cuda_default_stream off`",
                    self.context.device()
                ),
            );
        }
    }
}

impl Pending for Event<'_> {
    fn stream(&self) -> usize {
        let which = if let After::Copy(which) = self.after { which } else { Stream::Ordered };
        self.context.stream(which).number()
    }

    fn is_done(&mut self) -> Result<bool> {
        self.query().map_err(|why| self.context.copy_failure(why))
    }

    fn wait(mut self: Box<Self>) -> Result<()> {
        let wait = || Ok(calls::cuEventSynchronize(self.handle)?);
        self.context.inside(wait).map_err(|why| self.context.copy_failure(why))?;
        self.after = After::Other;
        Ok(())
    }
}

impl Drop for Event<'_> {
    fn drop(&mut self) {
        let Self { context, after, handle } = *self;
        if let After::Copy(which) = after
            && context.is_alive()
        {
            // Unlike the event, the stream shows the work for sure.
            drop(context.inside(|| Ok(calls::cuStreamSynchronize(context.stream(which))?)));
        }
        context.idle_events.lock().push(handle);
    }
}
