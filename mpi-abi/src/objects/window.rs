//! What stands behind an `MPI_Win`.

use std::ops::Deref;
use std::ptr;

use raw::window::Flavor;

use crate::prelude::*;

pub struct Window {
    window: raw::Window,
    attributes: Box<Attributes>,
}

/// The predefined attributes that C gets as pointers, which it may keep.
struct Attributes {
    size: i64,
    unit: i32,
    flavor: i32,
    model: i32,
}

stored!(Win => Window);

impl Window {
    pub fn new(window: raw::Window, abi: &Abi) -> Self {
        let own = window.own_segment();
        let flavor = match window.flavor() {
            Flavor::Create => abi.win_flavor_create,
            Flavor::Allocate => abi.win_flavor_allocate,
            Flavor::Shared => abi.win_flavor_shared,
            Flavor::Dynamic => abi.win_flavor_dynamic,
        };
        let (size, unit) = (own.size as i64, own.unit.try_into().unwrap_or(abi.undefined));
        Self {
            window,
            attributes: Box::new(Attributes { size, unit, flavor, model: abi.win_unified }),
        }
    }

    /// A predefined attribute as C gets it, and as the number that Fortran gets.
    pub fn predefined_attribute(&self, abi: &Abi, key: i32) -> Option<(usize, i64)> {
        fn both<T: Copy + Into<i64>>(cell: &T) -> (usize, i64) {
            (ptr::from_ref(cell).expose_provenance(), (*cell).into())
        }
        let base = self.own_segment().base.expose_provenance();
        Some(match key {
            _ if key == abi.win_base => (base, base as i64),
            _ if key == abi.win_size => both(&self.attributes.size),
            _ if key == abi.win_disp_unit => both(&self.attributes.unit),
            _ if key == abi.win_create_flavor => both(&self.attributes.flavor),
            _ if key == abi.win_model => both(&self.attributes.model),
            _ => return None,
        })
    }
}

impl Deref for Window {
    type Target = raw::Window;

    #[inline]
    fn deref(&self) -> &raw::Window {
        &self.window
    }
}
