//! A vector whose freed places are used again.

use std::ops::Index;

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
    #[inline]
    pub fn insert(&mut self, value: T) -> u32 {
        let index = self.vacant.pop().unwrap_or_else(|| self.grow());
        self.places[index as usize] = Some(value);
        index
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        self.places.push(None);
        u32::try_from(self.places.len() - 1).expect("fewer than 2^32 values are stored")
    }

    #[inline(always)]
    pub fn remove(&mut self, index: u32) -> T {
        self.vacant.push(index);
        self.places[index as usize].take().expect("the place is in use")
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
        self.places[index as usize].as_ref().expect("the place is in use")
    }
}
