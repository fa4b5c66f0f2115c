//! The tool interface, `MPI_T`. Its handles are tokens that are never reused.

pub mod category;
pub mod control;
pub mod event;
pub mod performance;

use std::collections::BTreeMap;

use parking_lot::{Mutex, MutexGuard};

use super::lifecycle::thread_levels;
use crate::prelude::*;

/// A value, or one of the `MPI_T_ERR_` codes.
type Outcome<T> = std::result::Result<T, i32>;

/// What a token stands for.
enum Token {
    Control(usize),
    Session,
    Performance(performance::Measurement),
    Registration(event::Registration),
    Instance(event::Instance),
}

struct Tools {
    /// Calls of `MPI_T_init_thread`, less those of `MPI_T_finalize`.
    users: usize,
    next_token: usize,
    tokens: BTreeMap<usize, Token>,
}

/// Low tokens are left to the ABIs' constants.
static TOOLS: Mutex<Tools> =
    Mutex::new(Tools { users: 0, next_token: 4096, tokens: BTreeMap::new() });

impl Tools {
    fn add(&mut self, token: Token) -> usize {
        self.next_token += 1;
        self.tokens.insert(self.next_token, token);
        self.next_token
    }

    /// Gives the user a new handle.
    fn create(&mut self, call: &Call, token: Token, handle: Out<usize>) -> ToolResult {
        if handle.is_null() {
            return Err(call.abi.t_err_invalid);
        }
        handle.set(self.add(token));
        Ok(())
    }
}

/// The interface's state, if it is initialised.
fn tools(call: &Call) -> Outcome<MutexGuard<'static, Tools>> {
    Some(TOOLS.lock()).filter(|tools| tools.users > 0).ok_or(call.abi.t_err_not_initialized)
}

fn check_initialized(call: &Call) -> ToolResult {
    tools(call).map(drop)
}

/// The tool interface has just one code for all bad arguments.
fn valid<T>(call: &Call, result: Result<T>) -> Outcome<T> {
    result.map_err(|_| call.abi.t_err_invalid)
}

fn item<T>(call: &Call, items: &'static [T], index: i32) -> Outcome<&'static T> {
    check_initialized(call)?;
    usize::try_from(index).ok().and_then(|at| items.get(at)).ok_or(call.abi.t_err_invalid_index)
}

/// Answers a question that has a single result, which must not be null.
fn answer(call: &Call, output: Out<i32>, value: usize) -> ToolResult {
    check_initialized(call)?;
    if output.is_null() {
        return Err(call.abi.t_err_invalid);
    }
    output.set(value as i32);
    Ok(())
}

fn position<T>(call: &Call, items: &[T], name_of: fn(&T) -> &str, name: Text) -> Outcome<usize> {
    check_initialized(call)?;
    let name = valid(call, name.read())?;
    items.iter().position(|item| name_of(item) == name).ok_or(call.abi.t_err_invalid_name)
}

/// Here, unlike elsewhere, a string that was cut short reports the length that was written.
fn describe(text: &str, output: TextOut, length: Out<i32>) {
    match length.get() {
        room @ 1.. if !output.is_null() => length.set(output.set_within(text, room) + 1),
        _ => length.set(text.len() as i32 + 1),
    }
}

fn return_hints(call: &Call, hints: raw::Info, info: InfoOut) -> ToolResult {
    if info.is_unwanted() {
        Ok(())
    } else {
        info.create_from(hints).map_err(|_| call.abi.t_err_memory)
    }
}

pub fn t_init_thread(call: &Call, required: i32, provided: Out<i32>) -> ToolResult {
    if !thread_levels(call.abi).iter().any(|&(.., number)| number == required) {
        return Err(call.abi.t_err_invalid);
    }
    TOOLS.lock().users += 1;
    provided.set(required);
    Ok(())
}

pub fn t_finalize(call: &Call) -> ToolResult {
    let mut tools = tools(call)?;
    tools.users -= 1;
    if tools.users == 0 {
        tools.tokens.clear();
    }
    Ok(())
}
