//! Error handlers, classes and codes.

use crate::errors::{codes, handlers};
use crate::objects::errhandler::{Action, Errhandler};
use crate::prelude::*;

/// `MPI_FILE_NULL` has a handler too: the one that new files get.
fn check_object<K: Stored>(object: Handle<K>) -> Result<()> {
    if K::CLASS == Class::File && object.is_null() { Ok(()) } else { object.get().map(drop) }
}

fn create<K: Kind>(function: Callback, errhandler: ErrhandlerOut) -> Result<()> {
    let action = Action::Call(function.required("errhandler_fn")?, K::NOUN);
    errhandler.create(Errhandler::new(action)).map(drop)
}

pub fn comm_create_errhandler(
    _: &Call,
    function: Callback,
    errhandler: ErrhandlerOut,
) -> Result<()> {
    create::<kind::Comm>(function, errhandler)
}

pub fn win_create_errhandler(
    _: &Call,
    function: Callback,
    errhandler: ErrhandlerOut,
) -> Result<()> {
    create::<kind::Win>(function, errhandler)
}

pub fn file_create_errhandler(
    _: &Call,
    function: Callback,
    errhandler: ErrhandlerOut,
) -> Result<()> {
    create::<kind::File>(function, errhandler)
}

pub fn session_create_errhandler(
    _: &Call,
    function: Callback,
    errhandler: ErrhandlerOut,
) -> Result<()> {
    create::<kind::Session>(function, errhandler)
}

pub fn set_errhandler<K: Stored>(
    _: &Call,
    object: Handle<K>,
    errhandler: ErrhandlerHandle,
) -> Result<()> {
    check_object(object)?;
    handlers::assign(object, errhandler)
}

pub fn get_errhandler<K: Stored>(
    _: &Call,
    object: Handle<K>,
    errhandler: ErrhandlerOut,
) -> Result<()> {
    check_object(object)?;
    errhandler.set(handlers::lend(object)?);
    Ok(())
}

pub fn call_errhandler<K: Stored>(call: &Call, object: Handle<K>, errorcode: i32) -> Result<()> {
    check_object(object)?;
    let string = codes::string_of(call.abi, errorcode).unwrap_or_default();
    let message = format!("{call}: the program raised the error code {errorcode} {string:?}");
    handlers::invoke(object.into(), &mut { errorcode }, &message);
    Ok(())
}

pub fn errhandler_free(_: &Call, errhandler: ErrhandlerOut) -> Result<()> {
    handlers::give_back(errhandler.handle())?;
    errhandler.set_null();
    Ok(())
}

pub fn error_class(call: &Call, errorcode: i32, errorclass: Out<i32>) -> Result<()> {
    errorclass.set(codes::class_of(call.abi, errorcode)?);
    Ok(())
}

pub fn error_string(
    call: &Call,
    errorcode: i32,
    string: TextOut,
    resultlen: Out<i32>,
) -> Result<()> {
    resultlen.set(string.set(&codes::string_of(call.abi, errorcode)?));
    Ok(())
}

pub fn add_error_class(call: &Call, errorclass: Out<i32>) -> Result<()> {
    errorclass.set(codes::add(call.abi, None)?);
    Ok(())
}

pub fn add_error_code(call: &Call, errorclass: i32, errorcode: Out<i32>) -> Result<()> {
    errorcode.set(codes::add(call.abi, Some(errorclass))?);
    Ok(())
}

pub fn add_error_string(call: &Call, errorcode: i32, string: Text) -> Result<()> {
    let (string, limit) = (string.read()?, call.abi.max_error_string);
    if string.len() > limit as usize {
        return Err(error!(
            Arg,
            "the string is longer than MPI_MAX_ERROR_STRING, which is {limit}"
        ));
    }
    codes::set_string(errorcode, Some(string))
}

pub fn remove_error_class(_: &Call, errorclass: i32) -> Result<()> {
    codes::remove(errorclass, true)
}

pub fn remove_error_code(_: &Call, errorcode: i32) -> Result<()> {
    codes::remove(errorcode, false)
}

pub fn remove_error_string(_: &Call, errorcode: i32) -> Result<()> {
    codes::set_string(errorcode, None)
}
