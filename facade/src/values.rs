//! How the core's values cross.

use std::ptr::with_exposed_provenance_mut;
use std::sync::Arc;

use candor_coll::{Neighbourhood, Purpose};
use candor_core::collective::*;
use candor_core::file::{Direction, Mode};
use candor_core::{
    Buffer, Class, Datatype, Error, Group, Info, Party, Peer, Primitive, Program, RequestId,
    SendMode, Status,
};

use crate::cross::{Cross, Reader, Words, crosses_as, enums, put_bytes, structs};
use crate::{Callback, Handle, Recent, recall};

crosses_as! {
    Class as usize, |it| it as usize, |at| Self::ALL[at];
    Predefined as usize, |it| it as usize, |at| Self::ALL[at];
    Primitive as usize, |it| it as usize, |at| Self::ALL[at];
    Purpose as usize, |it| it as usize, |at| Self::ALL[at];
    Mode as u16, |it| it.bits(), Self::from_bits_retain;
    RequestId as u64, Self::to_bits, Self::from_bits;
    BlockList as Vec<Buffer>, |it| it.to_vec(), Self::from;
    Barrier as (), |_| (), |()| Self;
    Error as (Class, String),
        |it| (it.class(), it.sentence().into()),
        |(class, sentence)| Self::new(class, sentence);
    Group as Vec<u32>,
        |it| it.iter().map(|peer| peer.0).collect(),
        |peers| peers.into_iter().map(Peer).collect();
    Info as Vec<(String, String)>,
        |it| it.iter().map(|(key, value)| (key.into(), value.into())).collect(),
        |entries| {
            let mut info = Self::new();
            entries.iter().for_each(|(key, value)| info.set(key, value).expect("it was in one"));
            info
        };
    Arc<Neighbourhood> as Neighbourhood, Arc::unwrap_or_clone, Arc::new;
    Reduction as (Operator, Datatype),
        |it| it.parts(),
        |(operator, datatype)| Self::new(operator, &datatype).expect("it was made from these");
    UserOperator as (Callback<'static, (usize, usize, usize), ()>, bool),
        |Self { function, commutative }| {
            let at = with_exposed_provenance_mut;
            let call = move |(left, right, count)| function(at(left), at(right), count);
            (Callback::new(call), commutative)
        },
        |(callback, commutative)| {
            let function = move |left: *mut u8, right: *mut u8, count| {
                callback.call((left.expose_provenance(), right.expose_provenance(), count));
            };
            Self { function: Arc::new(function), commutative }
        };
}

structs! {
    Status { source, tag, bytes, excess, cancelled, stamp }
    Label { purpose, sent, received, is_roomy, stamp }
    Program { executable, arguments, count, hints }
    Neighbourhood { sources, destinations, cartesian }
    Allgather { send, recv }
    Allreduce { send, recv, reduction }
    Alltoall { send, recv }
    Bcast { data, root }
    Gather { send, recv, root }
    NeighbourExchange { edges, send, recv }
    Reduce { send, recv, reduction, root }
    ReduceScatter { input, in_place, blocks, recv, reduction }
    Scan { send, recv, reduction, exclusive }
    Scatter { send, recv, root }
}

enums! {
    Party { Rank(rank), Anyone, Nobody }
    SendMode { Standard, Synchronous, Buffered }
    Root { Rank(rank), Here, Aside }
    Blocks { Even { whole, each }, Listed(blocks) }
    NeighbourData { Same(block), Each(blocks) }
    Operator { Predefined(known), User(function) }
    Direction { Read, Write }
}

/// A datatype as its constructors, which the other copy calls again.
pub struct Described(pub Datatype);

impl Cross for Described {
    fn put(self, out: &mut Words) {
        let mut description = Vec::new();
        self.0.encode(&mut description);
        put_bytes(&description, out);
    }

    fn take(input: &mut Reader) -> Self {
        Self(Datatype::decode(&mut &*input.bytes()).expect("a description reads back"))
    }
}

enum Form<'a> {
    Predefined(Primitive),
    Rebuilt(&'a Handle<Datatype>),
    Described(Described),
}

enums!(Form<'_> { Predefined(primitive), Rebuilt(handle), Described(datatype) });

/// Rebuilding one takes far longer than a short message, so the library's copy is kept.
fn put_datatype(datatype: &Datatype, out: &mut Words) {
    thread_local! {
        static REBUILT: Recent<Datatype, Box<Handle<Datatype>>> = Recent::default();
    }
    if let Some(primitive) = datatype.as_predefined() {
        return Form::Predefined(primitive).put(out);
    }
    let make =
        || Ok::<_, ()>((datatype.clone(), Box::new(crate::rebuild(Described(datatype.clone())))));
    // It stays among the recent ones until the library has read the call's arguments.
    let put = |_| recall(&REBUILT, |it| it.is(datatype), make, |it| Form::Rebuilt(it).put(out));
    if crate::library().and_then(put).is_none() {
        Form::Described(Described(datatype.clone())).put(out);
    }
}

impl Cross for Datatype {
    fn put(self, out: &mut Words) {
        put_datatype(&self, out);
    }

    fn take(input: &mut Reader) -> Self {
        match input.take() {
            Form::Predefined(primitive) => primitive.into(),
            Form::Rebuilt(handle) => Self::clone(&handle.get()),
            Form::Described(described) => described.0,
        }
    }
}

impl Cross for Buffer {
    #[inline]
    fn put(self, out: &mut Words) {
        let (address, packed, gaps) = self.parts();
        ((address, packed.start, packed.end), gaps.is_some()).put(out);
        gaps.inspect(|gaps| put_datatype(gaps, out));
    }

    #[inline]
    fn take(input: &mut Reader) -> Self {
        let ((address, start, end), has_gaps): (_, bool) = input.take();
        let gaps = has_gaps.then(|| input.take());
        // SAFETY: the buffer that was put has promised this memory.
        let buffer = unsafe { Self::from_parts(address, start..end, gaps) };
        let Some(guard) = crate::own_guard() else { return buffer };
        guard.if_profiled(|profile| profile.note_bytes(buffer.len()));
        // Only a device slice can fail here, and `locate` has accepted that.
        buffer.clone().located().unwrap_or(buffer)
    }
}
