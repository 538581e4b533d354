//! Passes over the values that an operation needs before it can describe its result.

pub(super) mod labels;
