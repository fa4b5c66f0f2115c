//! Categories: one for the settings, and one for what can be observed.

use raw::settings::TABLE;

use super::event::EVENTS;
use super::performance::VARIABLES;
use super::{answer, describe, item, position, valid};
use crate::prelude::*;

/// A category holds the first so many of each sort of variable, and no other categories.
struct Category {
    name: &'static str,
    description: &'static str,
    controls: usize,
    measures: usize,
    events: usize,
}

static CATEGORIES: &[Category] = &[
    Category {
        name: "settings",
        description: "What --mca and the CANDOR_ variables set.",
        controls: TABLE.len(),
        measures: 0,
        events: 0,
    },
    Category {
        name: "activity",
        description: "Queues, handles, traffic and errors.",
        controls: 0,
        measures: VARIABLES.len(),
        events: EVENTS.len(),
    },
];

fn list(call: &Call, members: usize, room: i32, indices: Array<i32>) -> ToolResult {
    let room = usize::try_from(room).map_err(|_| call.abi.t_err_invalid)?;
    valid(call, indices.write(&(0..members.min(room) as i32).collect::<Vec<_>>()))
}

pub fn t_category_get_num(call: &Call, number: Out<i32>) -> ToolResult {
    answer(call, number, CATEGORIES.len())
}

/// They never change.
pub fn t_category_changed(call: &Call, update_number: Out<i32>) -> ToolResult {
    answer(call, update_number, 0)
}

pub fn t_category_get_index(call: &Call, name: Text, index: Out<i32>) -> ToolResult {
    answer(call, index, position(call, CATEGORIES, |category| category.name, name)?)
}

pub fn t_category_get_info(
    call: &Call,
    index: i32,
    name: TextOut,
    name_len: Out<i32>,
    desc: TextOut,
    desc_len: Out<i32>,
    controls: Out<i32>,
    measures: Out<i32>,
    categories: Out<i32>,
) -> ToolResult {
    let category = item(call, CATEGORIES, index)?;
    describe(category.name, name, name_len);
    describe(category.description, desc, desc_len);
    controls.set(category.controls as i32);
    measures.set(category.measures as i32);
    categories.set(0);
    Ok(())
}

pub fn t_category_get_num_events(call: &Call, index: i32, events: Out<i32>) -> ToolResult {
    answer(call, events, item(call, CATEGORIES, index)?.events)
}

pub fn t_category_get_cvars(call: &Call, index: i32, room: i32, indices: Array<i32>) -> ToolResult {
    list(call, item(call, CATEGORIES, index)?.controls, room, indices)
}

pub fn t_category_get_pvars(call: &Call, index: i32, room: i32, indices: Array<i32>) -> ToolResult {
    list(call, item(call, CATEGORIES, index)?.measures, room, indices)
}

pub fn t_category_get_events(
    call: &Call,
    index: i32,
    room: i32,
    indices: Array<i32>,
) -> ToolResult {
    list(call, item(call, CATEGORIES, index)?.events, room, indices)
}

pub fn t_category_get_categories(
    call: &Call,
    index: i32,
    room: i32,
    indices: Array<i32>,
) -> ToolResult {
    item(call, CATEGORIES, index)?;
    list(call, 0, room, indices)
}
