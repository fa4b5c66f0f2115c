//! Reads declarations: `Name(name: direction kind[length], ...) -> kind [tags] => body`.

use crate::function::{Direction, Function, HANDLES, Kind, Parameter};

const TAGS: &[&str] = &["anytime", "collective", "extension", "old", "tool", "variadic"];

/// A declaration starts at the margin and continues on indented lines.
pub fn functions(chapter: &'static str, text: &'static str) -> Vec<Function> {
    let starts_item = |at: &usize| !text[*at..].starts_with(' ');
    let line_starts = text.match_indices('\n').map(|(at, _)| at + 1);
    let bounds: Vec<usize> = [0].into_iter().chain(line_starts.filter(starts_item)).collect();
    let items = bounds.windows(2).map(|bounds| text[bounds[0]..bounds[1]].trim());
    let declarations = items.filter(|item| !item.is_empty() && !item.starts_with('#'));
    declarations.map(|item| function(chapter, item)).collect()
}

fn function(chapter: &'static str, text: &'static str) -> Function {
    let (Some(open), Some(close)) = (text.find('('), text.rfind(')')) else {
        panic!("{chapter}.txt: no parameter list in `{text}`");
    };
    let name = &text[..open];
    let (rest, fixed) = split_off(&text[close + 1..], " with ");
    let (rest, body) = split_off(rest, "=>");
    let (rest, tags) = split_off(rest, "[");
    let (_, returns) = split_off(rest, "->");
    let tags: Vec<_> = items(tags.unwrap_or("").trim_end_matches(']')).collect();
    assert!(tags.iter().all(|tag| TAGS.contains(tag)), "{name} has an unknown tag: {tags:?}");
    Function {
        chapter,
        name: name.to_owned(),
        parameters: parameters(&text[open + 1..close]),
        returns: returns.map(kind),
        tags,
        body: body.map_or_else(|| name.to_lowercase(), str::to_owned),
        fixed: items(fixed.unwrap_or("")).collect(),
        launch: None,
    }
}

pub fn parameters(text: &'static str) -> Vec<Parameter> {
    items(text).map(parameter).collect()
}

fn parameter(text: &'static str) -> Parameter {
    let (name, rest) = match split_off(text, ":") {
        (name, Some(rest)) => (Some(name), rest),
        (rest, None) => (None, rest),
    };
    let (direction, rest) = match rest.split_once(' ') {
        Some(("out", rest)) => (Direction::Out, rest),
        Some(("inout", rest)) => (Direction::InOut, rest),
        _ => (Direction::In, rest),
    };
    let (word, array) = split_off(rest, "[");
    let array = array.map(|length| length.trim_end_matches(']'));
    Parameter { name: name.unwrap_or(word), kind: kind(word), direction, array }
}

fn kind(text: &'static str) -> Kind {
    let (word, detail) = split_off(text, "(");
    let detail = detail.unwrap_or("").trim_end_matches(')');
    match word {
        "int" => Kind::Int,
        "logical" => Kind::Logical,
        "index" => Kind::Index,
        "count" => Kind::Wide("int", "MPI_Count"),
        "disp" => Kind::Wide("int", "MPI_Aint"),
        "span" => Kind::Wide("MPI_Aint", "MPI_Count"),
        "aint" => Kind::Wide("MPI_Aint", "MPI_Aint"),
        "offset" => Kind::Wide("MPI_Offset", "MPI_Offset"),
        "large" => Kind::Wide("MPI_Count", "MPI_Count"),
        "old_aint" => Kind::OldAint,
        "old_value" => Kind::OldValue,
        "state" => Kind::State,
        "double" => Kind::Double,
        "enum" => Kind::Enum(detail),
        "token" => Kind::Token(detail),
        "status" => Kind::Status,
        "foreign_status" => Kind::ForeignStatus(detail),
        "buffer" => Kind::Buffer,
        "address" => Kind::Address { is_choice: detail == "choice" },
        "value" => Kind::Value,
        "string" => Kind::String(detail),
        "strings" => Kind::Strings,
        "string_lists" => Kind::StringLists,
        "callback" => Kind::Callback(detail),
        "count_callback" => Kind::CountCallback(detail),
        "weights" => Kind::Weights,
        "ranges" => Kind::Ranges,
        "errcodes" => Kind::Errcodes,
        "unused" => Kind::Unused(detail),
        _ => Kind::Handle(handle(word).unwrap_or_else(|| panic!("`{text}` is no kind"))),
    }
}

pub fn handle(word: &str) -> Option<&'static str> {
    HANDLES.iter().copied().find(|handle| handle.eq_ignore_ascii_case(word))
}

fn items(list: &'static str) -> impl Iterator<Item = &'static str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// The text before a mark and, if the mark is there, the text after it.
pub fn split_off(text: &'static str, mark: &str) -> (&'static str, Option<&'static str>) {
    match text.split_once(mark) {
        Some((before, after)) => (before.trim(), Some(after.trim())),
        None => (text.trim(), None),
    }
}
