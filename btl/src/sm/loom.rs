//! A model of the ring and its wake-up.
