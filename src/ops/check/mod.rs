//! The checks that an output must pass before anything is written.

pub(super) mod parent_groups;
