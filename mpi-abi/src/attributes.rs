//! The attributes that users cache on communicators, datatypes and windows, and their keys.
//!
//! No lock is held while a user's callback runs, since it may call MPI again.

#![expect(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, MutexGuard};

use crate::prelude::*;

/// Above every ABI's predefined keys but MPICH's, which start at `END_OF_KEYS`.
const FIRST_KEY: i32 = 4096;
const END_OF_KEYS: i32 = 0x2400_0000;

/// How to copy and delete the attributes of one key.
pub struct Behaviour {
    pub copy: Callback,
    pub delete: Callback,
    pub extra_state: usize,
    /// Whether Fortran's callbacks take plain integers, as in MPI-1.
    pub is_old: bool,
}

/// An attribute's value, which the other language may read.
#[derive(Clone)]
pub enum Value {
    Pointer(usize),
    /// Set from Fortran. C gets its address, which serves for an `int` and for an `MPI_Aint`.
    Integer(Arc<usize>),
}

impl Value {
    pub fn new(word: usize, language: Language) -> Self {
        match language {
            Language::C => Self::Pointer(word),
            Language::Fortran => Self::Integer(Arc::new(word)),
        }
    }

    pub fn seen_from(&self, language: Language) -> usize {
        match (self, language) {
            (Self::Pointer(word), _) => *word,
            (Self::Integer(word), Language::C) => Arc::as_ptr(word) as usize,
            (Self::Integer(word), Language::Fortran) => **word,
        }
    }
}

struct Key {
    number: i32,
    /// The noun for the objects that it serves.
    noun: &'static str,
    behaviour: Behaviour,
}

#[derive(Clone)]
struct Attribute {
    key: Arc<Key>,
    value: Value,
}

struct Keys {
    /// Numbers are never reused, so a stale one is always noticed.
    next: i32,
    live: BTreeMap<i32, Arc<Key>>,
}

impl Keys {
    fn was_freed(&self, number: i32) -> bool {
        (FIRST_KEY..self.next).contains(&number) && !self.live.contains_key(&number)
    }
}

static KEYS: Mutex<Keys> = Mutex::new(Keys { next: FIRST_KEY, live: BTreeMap::new() });
/// Until the first is set, making and freeing objects takes no lock for them.
static ATTRIBUTES: OnceLock<Mutex<Attributes>> = OnceLock::new();

/// Those of all objects. Their serial numbers give the order in which they were set.
#[derive(Default)]
struct Attributes {
    /// By object id and serial number.
    in_order: BTreeMap<(u64, u64), Attribute>,
    /// By object id and key.
    serials: BTreeMap<(u64, i32), u64>,
    next: u64,
}

impl Attributes {
    fn lock() -> MutexGuard<'static, Self> {
        ATTRIBUTES.get_or_init(Mutex::default).lock()
    }

    fn of(&self, id: u64) -> impl DoubleEndedIterator<Item = &Attribute> {
        self.in_order.range((id, 0)..=(id, u64::MAX)).map(|(_, attribute)| attribute)
    }
}

pub fn create_key<K: Kind>(behaviour: Behaviour) -> Result<i32> {
    let mut keys = KEYS.lock();
    let number = keys.next;
    if number == END_OF_KEYS {
        return Err(error!(Keyval, "no attribute keys are left"));
    }
    keys.next += 1;
    keys.live.insert(number, Arc::new(Key { number, noun: K::NOUN, behaviour }));
    Ok(number)
}

/// The attributes that use the key keep it alive. Freeing it again does nothing, since programs
/// free a key both in its delete function and outside.
pub fn free_key<K: Kind>(abi: &Abi, number: i32) -> Result<()> {
    if !KEYS.lock().was_freed(number) {
        live_key::<K>(abi, number)?;
    }
    KEYS.lock().live.remove(&number);
    Ok(())
}

fn live_key<K: Kind>(abi: &Abi, number: i32) -> Result<Arc<Key>> {
    let keys = KEYS.lock();
    Err(match keys.live.get(&number) {
        Some(key) if key.noun == K::NOUN => return Ok(key.clone()),
        Some(key) => {
            error!(Keyval, "the key {number} was made for a {}, not a {}", key.noun, K::NOUN)
        }
        None if number == abi.keyval_invalid => error!(Keyval, "the key is MPI_KEYVAL_INVALID"),
        None if keys.was_freed(number) => {
            error!(Keyval, "the key {number} has already been freed")
        }
        None => error!(Keyval, "{number} is not a key that this program made for a {}", K::NOUN),
    })
}

/// What `look` sees of the attribute, if it is there. A freed key still serves to reach the
/// attributes that have it.
fn find<K: Kind, R>(
    abi: &Abi,
    (object, number): (Handle<K>, i32),
    look: impl FnOnce(&Attribute) -> R,
) -> Result<Option<R>> {
    let (all, id) = (Attributes::lock(), object.id());
    let seen = all.serials.get(&(id, number)).map(|&serial| look(&all.in_order[&(id, serial)]));
    drop(all);
    if seen.is_none() {
        live_key::<K>(abi, number)?;
    }
    Ok(seen)
}

/// Replaces any that a callback has set meanwhile.
fn attach(id: u64, attribute: Attribute) {
    let all = &mut *Attributes::lock();
    all.next += 1;
    if let Some(replaced) = all.serials.insert((id, attribute.key.number), all.next) {
        all.in_order.remove(&(id, replaced));
    }
    all.in_order.insert((id, all.next), attribute);
}

fn detach(id: u64, number: i32) {
    let mut all = Attributes::lock();
    if let Some(serial) = all.serials.remove(&(id, number)) {
        all.in_order.remove(&(id, serial));
    }
}

fn newest(id: u64) -> Option<Attribute> {
    ATTRIBUTES.get()?.lock().of(id).next_back().cloned()
}

pub fn get<K: Kind>(call: &Call, object: Handle<K>, key: i32) -> Result<Option<usize>> {
    find(call.abi, (object, key), |it| it.value.seen_from(call.language))
}

pub fn set<K: Kind>(call: &Call, object: Handle<K>, number: i32, value: usize) -> Result<()> {
    let key = live_key::<K>(call.abi, number)?;
    delete(call, object, number)?;
    attach(object.id(), Attribute { key, value: Value::new(value, call.language) });
    Ok(())
}

pub fn delete<K: Kind>(call: &Call, object: Handle<K>, key: i32) -> Result<()> {
    find(call.abi, (object, key), Attribute::clone)?
        .map_or(Ok(()), |found| remove(call, object, &found))
}

/// Deletes an object's attributes, newest first, and stops at a callback that fails.
pub fn delete_all<K: Kind>(call: &Call, object: Handle<K>) -> Result<()> {
    while let Some(attribute) = newest(object.id()) {
        remove(call, object, &attribute)?;
    }
    Ok(())
}

/// Deletes the attributes of an object that will never reach the user, whatever the callbacks say.
pub(crate) fn discard<K: Kind>(object: Handle<K>) {
    while let Some(attribute) = newest(object.id()) {
        attribute.call_delete(object);
        detach(object.id(), attribute.key.number);
    }
}

fn remove<K: Kind>(call: &Call, object: Handle<K>, attribute: &Attribute) -> Result<()> {
    call.check_callback("attribute's delete function", attribute.call_delete(object))?;
    detach(object.id(), attribute.key.number);
    Ok(())
}

pub(crate) fn copy<K: Kind>(call: &Call, original: Handle<K>, duplicate: Handle<K>) -> Result<()> {
    let Some(all) = ATTRIBUTES.get() else { return Ok(()) };
    let attributes: Vec<_> = all.lock().of(original.id()).cloned().collect();
    for attribute in attributes {
        let (code, copied) = attribute.call_copy(original);
        call.check_callback("attribute's copy function", code)?;
        if let Some(value) = copied {
            attach(duplicate.id(), Attribute { value, ..attribute });
        }
    }
    Ok(())
}

impl Attribute {
    /// The callback's code, and the duplicate's value if it gets one.
    fn call_copy<K: Kind>(&self, object: Handle<K>) -> (i32, Option<Value>) {
        let Behaviour { copy, extra_state, is_old, .. } = self.key.behaviour;
        if copy.is_null() {
            return (0, None);
        } else if copy.address as isize == copy.abi.comm_dup_fn {
            return (0, Some(self.value.clone()));
        }
        let (mut value, mut flag) = (0_usize, 0_i32);
        let arguments = [
            Word::Value(copy.handle(object)),
            Word::Value(self.key.number as usize),
            Word::Value(extra_state),
            Word::Value(self.value.seen_from(copy.language)),
            Word::Address(&raw mut value as usize),
            Word::Address(&raw mut flag as usize),
        ];
        // SAFETY: the function was given as the copy function of a key for this kind of object.
        let code = unsafe { copy.call(&arguments) };
        if is_old && copy.language == Language::Fortran {
            value = value as i32 as usize;
        }
        // An unchanged value stays that of the language that set it.
        let is_same = value == self.value.seen_from(copy.language);
        let value = if is_same { self.value.clone() } else { Value::new(value, copy.language) };
        (code, (flag != 0).then_some(value))
    }

    fn call_delete<K: Kind>(&self, object: Handle<K>) -> i32 {
        let Behaviour { delete, extra_state, .. } = self.key.behaviour;
        if delete.is_null() {
            return 0;
        }
        let (key, value) = (self.key.number as usize, self.value.seen_from(delete.language));
        // SAFETY: the function was given as the delete function of a key for this kind of object.
        unsafe { delete.call(&[delete.handle(object), key, value, extra_state].map(Word::Value)) }
    }
}
