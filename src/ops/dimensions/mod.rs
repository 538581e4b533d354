//! Operations that name, rename and reorder dimensions.

pub(super) mod name;
pub(super) mod rename;
pub(super) mod transpose;
