//! Info objects.

use crate::prelude::*;
use crate::process;

/// A key, which must also fit the caller's ABI.
fn read_key(call: &Call, key: Text) -> Result<String> {
    if key.is_null() {
        return Err(error!(InfoKey, "the info key is a null pointer"));
    }
    let key = key.read()?;
    raw::Info::check_key(&key)?;
    if key.len() > call.abi.max_info_key as usize {
        return Err(error!(InfoKey, "the info key {key:?} is longer than MPI_MAX_INFO_KEY"));
    }
    Ok(key)
}

/// The value of a key; `flag` says whether there is one.
fn look_up(call: &Call, info: InfoHandle, key: Text, flag: FlagOut) -> Result<Option<String>> {
    let info = info.get()?.lock();
    let value = info.get(&read_key(call, key)?).map(str::to_owned);
    flag.set(value.is_some());
    Ok(value)
}

fn check_room(name: &str, room: i32, value: TextOut) -> Result<()> {
    match room {
        ..=-1 => Err(error!(Arg, "{name} is {room}; it cannot be negative")),
        1.. if value.is_null() => Err(error!(Arg, "the argument `value` is a null pointer")),
        _ => Ok(()),
    }
}

pub fn info_create(_: &Call, info: InfoOut) -> Result<()> {
    info.create_from(raw::Info::new())
}

pub fn info_create_env(_: &Call, info: InfoOut) -> Result<()> {
    info.create_from(process::environment_info())
}

pub fn info_dup(_: &Call, info: InfoHandle, newinfo: InfoOut) -> Result<()> {
    let copy = info.get()?.lock().clone();
    newinfo.create_from(copy)
}

pub fn info_free(_: &Call, info: InfoOut) -> Result<()> {
    info.take().map(drop)
}

pub fn info_set(call: &Call, info: InfoHandle, key: Text, value: Text) -> Result<()> {
    let (info, key) = (info.get()?, read_key(call, key)?);
    if value.is_null() {
        return Err(error!(InfoValue, "the value for {key:?} is a null pointer"));
    }
    info.lock().set(&key, &value.read()?)
}

pub fn info_delete(call: &Call, info: InfoHandle, key: Text) -> Result<()> {
    let (info, key) = (info.get()?, read_key(call, key)?);
    let removed = info.lock().remove(&key);
    removed.map(drop).ok_or_else(|| error!(InfoNokey, "the info object has no key {key:?}"))
}

pub fn info_get(
    call: &Call,
    info: InfoHandle,
    key: Text,
    valuelen: i32,
    value: TextOut,
    flag: FlagOut,
) -> Result<()> {
    check_room("valuelen", valuelen, value)?;
    if let Some(found) = look_up(call, info, key, flag)? {
        value.set_within(&found, valuelen.saturating_add(1));
    }
    Ok(())
}

pub fn info_get_string(
    call: &Call,
    info: InfoHandle,
    key: Text,
    buflen: Out<i32>,
    value: TextOut,
    flag: FlagOut,
) -> Result<()> {
    check_room("buflen", buflen.get(), value)?;
    if let Some(found) = look_up(call, info, key, flag)? {
        value.set_sized(&found, buflen);
    }
    Ok(())
}

pub fn info_get_valuelen(
    call: &Call,
    info: InfoHandle,
    key: Text,
    valuelen: Out<i32>,
    flag: FlagOut,
) -> Result<()> {
    if let Some(found) = look_up(call, info, key, flag)? {
        valuelen.set(found.len() as i32);
    }
    Ok(())
}

pub fn info_get_nkeys(_: &Call, info: InfoHandle, nkeys: Out<i32>) -> Result<()> {
    nkeys.set(info.get()?.lock().len() as i32);
    Ok(())
}

pub fn info_get_nthkey(_: &Call, info: InfoHandle, n: i32, key: TextOut) -> Result<()> {
    let info = info.get()?.lock();
    let found = usize::try_from(n).ok().and_then(|n| info.iter().nth(n));
    let missing = || error!(Arg, "there is no key number {n}; the info object has {}", info.len());
    key.set(found.ok_or_else(missing)?.0);
    Ok(())
}
