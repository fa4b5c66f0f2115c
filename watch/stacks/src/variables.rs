//! The places and sizes of a program's variables.

use std::borrow::Cow;

use addr2line::gimli::{self, AttributeValue, EndianSlice, NativeEndian, UnitOffset, UnitRef};
use candor_watch::Variable;
use object::{Object as _, ObjectSection, ObjectSymbol, SymbolKind};

type Bytes = EndianSlice<'static, NativeEndian>;
type Entry = gimli::DebuggingInformationEntry<Bytes>;

/// Of typedefs, qualifiers and arrays.
const DEEPEST_TYPE: usize = 16;

pub fn statics(elf: &object::File) -> Vec<Variable> {
    let data =
        elf.symbols().filter(|symbol| symbol.kind() == SymbolKind::Data && symbol.size() > 0);
    let variable = |symbol: object::Symbol| {
        let name = addr2line::demangle_auto(symbol.name().ok()?.into(), None).into();
        let size = symbol.size();
        Some(Variable { name, offset: symbol.address() as i64, size, room: size })
    };
    data.filter_map(variable).collect()
}

/// Those that lie at a fixed place in the frame of the function with this address, and are in scope.
pub fn locals(elf: &object::File<'static>, address: u64) -> gimli::Result<Vec<Variable>> {
    let dwarf = gimli::Dwarf::load(|id| {
        let data = elf.section_by_name(id.name()).and_then(|it| it.uncompressed_data().ok());
        let bytes = match data.unwrap_or_default() {
            Cow::Borrowed(bytes) => bytes,
            Cow::Owned(bytes) => bytes.leak(),
        };
        gimli::Result::Ok(Bytes::new(bytes, NativeEndian))
    })?;
    let (mut headers, mut found) = (dwarf.units(), Vec::new());
    while let Some(header) = headers.next()? {
        let unit = dwarf.unit(header)?;
        let unit = unit.unit_ref(&dwarf);
        if holds(unit.unit_ranges()?, address)? {
            search(unit, unit.entries_tree(None)?.root()?, (address, false), &mut found)?;
            if is_optimised(unit) {
                allow_for_sharing(&mut found);
            }
        }
    }
    Ok(found)
}

/// gcc notes its options. Without that note, any may have been given.
fn is_optimised(unit: UnitRef<Bytes>) -> bool {
    let options = || {
        let value =
            unit.entries_tree(None).ok()?.root().ok()?.entry().attr_value(gimli::DW_AT_producer)?;
        Some(unit.attr_string(value).ok()?.to_string_lossy())
    };
    options().filter(|it| it.contains(" -g")).is_none_or(|options| {
        options.split(' ').rfind(|it| it.starts_with("-O")).is_some_and(|level| level != "-O0")
    })
}

/// An optimiser lets a temporary, which has no entry, use the place of a variable that is not live.
/// Both start together, so the next variable or the frame's end is all that bounds it.
fn allow_for_sharing(variables: &mut [Variable]) {
    let starts = Vec::from_iter(variables.iter().map(|it| it.offset).chain([0]));
    for variable in variables {
        let next = starts.iter().filter(|&&start| start > variable.offset).min();
        variable.room = variable.size.max(next.map_or(0, |next| next.abs_diff(variable.offset)));
    }
}

fn holds(mut ranges: gimli::RangeIter<Bytes>, address: u64) -> gimli::Result<bool> {
    while let Some(range) = ranges.next()? {
        if (range.begin..range.end).contains(&address) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// `in_frame` says that this scope holds the address, in a function whose variables count from the
/// canonical frame address, as gcc's do.
fn search(
    unit: UnitRef<Bytes>,
    scope: gimli::EntriesTreeNode<Bytes>,
    (address, in_frame): (u64, bool),
    found: &mut Vec<Variable>,
) -> gimli::Result<()> {
    let mut children = scope.children();
    while let Some(child) = children.next()? {
        let entry = child.entry();
        let is_here = holds(unit.die_ranges(entry)?, address)?;
        let in_frame = match entry.tag() {
            gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter => {
                found.extend(in_frame.then(|| variable(unit, entry)).flatten());
                continue;
            }
            gimli::DW_TAG_subprogram => {
                let base = operation(unit, entry, gimli::DW_AT_frame_base);
                is_here && matches!(base, Some(gimli::Operation::CallFrameCFA))
            }
            _ => in_frame && is_here,
        };
        search(unit, child, (address, in_frame), found)?;
    }
    Ok(())
}

/// Of an expression that has only one.
fn operation(
    unit: UnitRef<Bytes>,
    entry: &Entry,
    name: gimli::DwAt,
) -> Option<gimli::Operation<Bytes>> {
    let mut operations = entry.attr_value(name)?.exprloc_value()?.operations(unit.encoding());
    operations.next().ok()?.filter(|_| matches!(operations.next(), Ok(None)))
}

fn reference(entry: &Entry, name: gimli::DwAt) -> Option<UnitOffset> {
    if let AttributeValue::UnitRef(offset) = entry.attr_value(name)? { Some(offset) } else { None }
}

fn variable(unit: UnitRef<Bytes>, entry: &Entry) -> Option<Variable> {
    let gimli::Operation::FrameOffset { offset } = operation(unit, entry, gimli::DW_AT_location)?
    else {
        return None;
    };
    // An inlined function's variable has only its place.
    let declared =
        reference(entry, gimli::DW_AT_abstract_origin).and_then(|it| unit.entry(it).ok());
    let entry = declared.as_ref().unwrap_or(entry);
    let name =
        unit.attr_string(entry.attr_value(gimli::DW_AT_name)?).ok()?.to_string_lossy().into();
    let size = size(unit, reference(entry, gimli::DW_AT_type)?, 0)?;
    Some(Variable { name, offset, size, room: size })
}

fn size(unit: UnitRef<Bytes>, offset: UnitOffset, depth: usize) -> Option<u64> {
    let mut tree = unit.entries_tree(Some(offset)).ok().filter(|_| depth < DEEPEST_TYPE)?;
    let node = tree.root().ok()?;
    let entry = node.entry();
    let inner = || size(unit, reference(entry, gimli::DW_AT_type)?, depth + 1);
    match (entry.attr_value(gimli::DW_AT_byte_size), entry.tag()) {
        (Some(bytes), _) => bytes.udata_value(),
        (None, gimli::DW_TAG_typedef | gimli::DW_TAG_const_type | gimli::DW_TAG_volatile_type) => {
            inner()
        }
        (None, gimli::DW_TAG_array_type) => {
            let (mut bytes, mut dimensions) = (inner()?, node.children());
            while let Some(dimension) = dimensions.next().ok()? {
                bytes = bytes.checked_mul(length(unit, dimension.entry())?)?;
            }
            Some(bytes)
        }
        _ => None,
    }
}

fn length(unit: UnitRef<Bytes>, dimension: &Entry) -> Option<u64> {
    use gimli::{
        DW_LANG_Fortran03, DW_LANG_Fortran08, DW_LANG_Fortran77, DW_LANG_Fortran90,
        DW_LANG_Fortran95,
    };

    let number = |value: AttributeValue<Bytes>| {
        value.udata_value().map(|it| it as i64).or(value.sdata_value())
    };
    if let Some(count) = dimension.attr_value(gimli::DW_AT_count) {
        return count.udata_value();
    }
    let language =
        unit.entries_tree(None).ok()?.root().ok()?.entry().attr_value(gimli::DW_AT_language);
    let fortran = [
        DW_LANG_Fortran77,
        DW_LANG_Fortran90,
        DW_LANG_Fortran95,
        DW_LANG_Fortran03,
        DW_LANG_Fortran08,
    ];
    let from_one = matches!(language, Some(AttributeValue::Language(it)) if fortran.contains(&it));
    let lower =
        dimension.attr_value(gimli::DW_AT_lower_bound).map_or(Some(from_one.into()), number)?;
    (number(dimension.attr_value(gimli::DW_AT_upper_bound)?)?.checked_sub(lower)? + 1)
        .try_into()
        .ok()
}
