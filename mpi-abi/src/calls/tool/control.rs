//! Control variables: the settings, which tools may read.

use raw::settings::{Setting, Settings, TABLE, Value};

use super::{Outcome, Token, answer, check_initialized, describe, item, position, tools, valid};
use crate::prelude::*;
use crate::process;

/// The token of the only enumeration.
const SWITCH: usize = 1;
const POSITIONS: [&str; 2] = ["off", "on"];

/// Switches are integers. All other settings are text, spelt as on the command line.
fn is_switch(setting: &Setting) -> bool {
    setting.kind == bool::KIND
}

/// The bytes that a tool reads.
fn value(call: &Call, setting: &Setting) -> Outcome<Vec<u8>> {
    let text = match process::started() {
        Some(runtime) => runtime.settings().value_of(setting),
        None => {
            Settings::from_env().map_err(|_| call.abi.t_err_not_accessible)?.0.value_of(setting)
        }
    };
    Ok(match is_switch(setting) {
        true => i32::from(text == true.spell()).to_ne_bytes().into(),
        false => [text.as_bytes(), &[0]].concat(),
    })
}

fn setting_of(call: &Call, handle: usize) -> Outcome<&'static Setting> {
    match tools(call)?.tokens.get(&handle) {
        Some(&Token::Control(index)) => Ok(&TABLE[index]),
        _ => Err(call.abi.t_err_invalid_handle),
    }
}

fn check_enumeration(call: &Call, enumeration: usize) -> ToolResult {
    check_initialized(call)?;
    if enumeration == SWITCH { Ok(()) } else { Err(call.abi.t_err_invalid_handle) }
}

pub fn t_enum_get_info(
    call: &Call,
    enumeration: usize,
    num: Out<i32>,
    name: TextOut,
    name_len: Out<i32>,
) -> ToolResult {
    check_enumeration(call, enumeration)?;
    num.set(POSITIONS.len() as i32);
    describe("switch", name, name_len);
    Ok(())
}

pub fn t_enum_get_item(
    call: &Call,
    enumeration: usize,
    index: i32,
    value: Out<i32>,
    name: TextOut,
    name_len: Out<i32>,
) -> ToolResult {
    check_enumeration(call, enumeration)?;
    describe(item(call, &POSITIONS, index)?, name, name_len);
    value.set(index);
    Ok(())
}

pub fn t_cvar_get_num(call: &Call, number: Out<i32>) -> ToolResult {
    answer(call, number, TABLE.len())
}

pub fn t_cvar_get_index(call: &Call, name: Text, index: Out<i32>) -> ToolResult {
    answer(call, index, position(call, TABLE, |setting| setting.name, name)?)
}

pub fn t_cvar_get_info(
    call: &Call,
    index: i32,
    name: TextOut,
    name_len: Out<i32>,
    verbosity: Out<i32>,
    datatype: DatatypeOut,
    enumeration: Out<usize>,
    desc: TextOut,
    desc_len: Out<i32>,
    bind: Out<i32>,
    scope: Out<i32>,
) -> ToolResult {
    let setting = item(call, TABLE, index)?;
    describe(setting.name, name, name_len);
    describe(setting.help(), desc, desc_len);
    verbosity.set(call.abi.t_verbosity_user_basic);
    datatype.set(if is_switch(setting) { DatatypeHandle::INT } else { DatatypeHandle::CHAR });
    enumeration.set(if is_switch(setting) { SWITCH } else { 0 });
    bind.set(call.abi.t_bind_no_object);
    scope.set(call.abi.t_scope_readonly);
    Ok(())
}

pub fn t_cvar_handle_alloc(
    call: &Call,
    index: i32,
    _object: usize,
    handle: Out<usize>,
    count: Out<i32>,
) -> ToolResult {
    let setting = item(call, TABLE, index)?;
    count.set(if is_switch(setting) { 1 } else { value(call, setting)?.len() as i32 });
    tools(call)?.create(call, Token::Control(index as usize), handle)
}

pub fn t_cvar_handle_free(call: &Call, handle: Out<usize>) -> ToolResult {
    setting_of(call, handle.get())?;
    tools(call)?.tokens.remove(&handle.get());
    handle.set(0);
    Ok(())
}

pub fn t_cvar_read(call: &Call, handle: usize, buf: Address) -> ToolResult {
    valid(call, buf.bytes("buf").write(&value(call, setting_of(call, handle)?)?))
}

pub fn t_cvar_write(call: &Call, handle: usize, _buf: Address) -> ToolResult {
    setting_of(call, handle).and(Err(call.abi.t_err_cvar_set_never))
}
