//! Handles, for objects of any kind.

mod arena;
pub(crate) mod kind;

pub(crate) use arena::{ARENA, CAPACITY, Group, Handle};
pub(crate) use kind::{Kind, Locked, kind, unused};
