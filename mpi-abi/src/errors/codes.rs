//! Error codes and their strings.
//!
//! The library's own codes are simply the classes, since many programs compare them directly. The
//! string of a class is the sentence of the latest error of that class.

use std::cell::RefCell;
use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::prelude::*;

type Sentences = BTreeMap<i32, String>;

thread_local! {
    static LATEST_IN_THREAD: RefCell<Sentences> = const { RefCell::new(BTreeMap::new()) };
}
static LATEST: Mutex<Sentences> = Mutex::new(BTreeMap::new());

/// A class or code that the user added. A class is its own class.
struct Added {
    class: i32,
    string: Option<String>,
}

static ADDED: Mutex<BTreeMap<i32, Added>> = Mutex::new(BTreeMap::new());

/// Keeps an error's sentence, and returns its code.
pub fn record(abi: &Abi, class: Class, sentence: String) -> i32 {
    let code = abi.class(class);
    if let (Class::ProcAborted, Some(runtime)) = (class, crate::process::started()) {
        runtime.job().note_lost_peer();
    }
    // Exit handlers call MPI after the thread's storage is gone.
    _ = LATEST_IN_THREAD.try_with(|latest| latest.borrow_mut().insert(code, sentence.clone()));
    LATEST.lock().insert(code, sentence);
    code
}

fn predefined_name(abi: &Abi, code: i32) -> Option<&'static str> {
    let ends = [("MPI_SUCCESS", 0), ("MPI_ERR_LASTCODE", abi.err_lastcode)];
    abi.classes.iter().chain(&ends).find(|&&(_, number)| number == code).map(|&(name, _)| name)
}

fn unknown(code: i32) -> Error {
    error!(Arg, "{code} is not an error code")
}

pub fn class_of(abi: &Abi, code: i32) -> Result<i32> {
    let added = || ADDED.lock().get(&code).map(|added| added.class);
    predefined_name(abi, code).map(|_| code).or_else(added).ok_or_else(|| unknown(code))
}

pub fn string_of(abi: &Abi, code: i32) -> Result<String> {
    let Some(name) = predefined_name(abi, code) else {
        let string = ADDED.lock().get(&code).map(|added| added.string.clone().unwrap_or_default());
        return string.ok_or_else(|| unknown(code));
    };
    let own = LATEST_IN_THREAD.try_with(|latest| latest.borrow().get(&code).cloned());
    let latest = own.ok().flatten().or_else(|| LATEST.lock().get(&code).cloned());
    let meaning = match Class::ALL.iter().find(|class| class.name() == name) {
        Some(class) => class.meaning(),
        None if code == 0 => "no error",
        None if code == abi.err_lastcode => "the last predefined error code",
        None => "error in the tool interface",
    };
    Ok(match latest {
        Some(sentence) => format!("{name}: {meaning}: {sentence}"),
        None => format!("{name}: {meaning}"),
    })
}

/// The value of the attribute `MPI_LASTUSEDCODE`: the highest class.
pub fn last_class(abi: &Abi) -> i32 {
    let added = ADDED.lock();
    let last = added.iter().rfind(|&(&code, added)| code == added.class);
    last.map_or(abi.err_lastcode, |(&code, _)| code)
}

/// Adds a code to a class, or without one a new class.
pub fn add(abi: &Abi, class: Option<i32>) -> Result<i32> {
    if let Some(class) = class
        && (class == 0 || class_of(abi, class).ok() != Some(class))
    {
        return Err(error!(Arg, "{class} is not an error class"));
    }
    let mut added = ADDED.lock();
    let last = added.last_key_value().map_or(abi.err_lastcode, |(&code, _)| code);
    let code = last.checked_add(1).ok_or_else(|| error!(Other, "no error codes are left"))?;
    added.insert(code, Added { class: class.unwrap_or(code), string: None });
    Ok(code)
}

/// Sets or removes the string of a code that the user added.
pub fn set_string(code: i32, string: Option<String>) -> Result<()> {
    let mut added = ADDED.lock();
    let entry = added.get_mut(&code).ok_or_else(|| not_added(code))?;
    if string.is_none() && entry.string.is_none() {
        return Err(error!(Arg, "the error code {code} has no string"));
    }
    entry.string = string;
    Ok(())
}

pub fn remove(code: i32, is_class: bool) -> Result<()> {
    let mut added = ADDED.lock();
    let entry = added.get(&code).ok_or_else(|| not_added(code))?;
    if is_class != (entry.class == code) {
        let (is, is_not) = if is_class { ("code", "class") } else { ("class", "code") };
        return Err(error!(Arg, "{code} is an error {is}, not a {is_not}"));
    }
    if entry.string.is_some() {
        return Err(error!(Arg, "{code} still has a string; call MPI_Remove_error_string first"));
    }
    if let Some((member, _)) = added.iter().find(|&(&other, it)| other != code && it.class == code)
    {
        return Err(error!(Arg, "the class {code} still has the code {member}; remove that first"));
    }
    added.remove(&code);
    Ok(())
}

fn not_added(code: i32) -> Error {
    error!(Arg, "{code} did not come from MPI_Add_error_class or MPI_Add_error_code")
}
