//! A vector whose freed places are used again.

use std::ops::{Index, IndexMut};

pub struct Slab<T> {
    places: Vec<Option<T>>,
    vacant: Vec<u32>,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self { places: Vec::new(), vacant: Vec::new() }
    }
}

impl<T> Slab<T> {
    /// Takes a closure so that a large value is built in its place.
    #[inline(always)]
    pub fn insert_with(&mut self, make: impl FnOnce() -> T) -> u32 {
        let index = self.vacant.pop().unwrap_or_else(|| self.grow());
        // The place is empty, and saying so spares a call to drop it.
        std::mem::forget(self.places[index as usize].replace(make()));
        index
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        self.places.push(None);
        u32::try_from(self.places.len() - 1).expect("fewer than 2^32 operations are pending")
    }

    #[inline(always)]
    pub fn remove(&mut self, index: u32) -> T {
        self.vacant.push(index);
        self.places[index as usize].take().expect("the place is in use")
    }

    /// Drops the value where it lies, which is cheaper than moving a large one out.
    #[inline(always)]
    pub fn discard(&mut self, index: u32) {
        self.places[index as usize] = None;
        self.vacant.push(index);
    }

    #[inline]
    pub fn get(&self, index: u32) -> Option<&T> {
        self.places.get(index as usize)?.as_ref()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.places.len() - self.vacant.len()
    }

    pub fn capacity(&self) -> usize {
        self.places.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        (0..).zip(&self.places).filter_map(|(index, place)| Some((index, place.as_ref()?)))
    }
}

impl<T> Index<u32> for Slab<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: u32) -> &T {
        self.get(index).expect("the place is in use")
    }
}

impl<T> IndexMut<u32> for Slab<T> {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut T {
        self.places[index as usize].as_mut().expect("the place is in use")
    }
}
