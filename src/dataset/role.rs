//! What a variable is for in its dataset.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Measured or computed values.
    Data,
    /// The area or volume of each cell.
    CellMeasure,
    /// A term of the formula that gives a vertical coordinate.
    FormulaTerm,
    /// Codes that stand for classes: flags and label images.
    Classes,
    /// Codes that say where another variable is missing.
    Mask,
    Coordinate,
    /// The edges of a coordinate's cells.
    Bounds,
    /// The holder of a CRS.
    GridMapping,
    /// A part of a geometry, a mesh or a ragged array.
    Structure,
    /// Text, scalars, times and tables.
    Other,
}

impl Role {
    /// Whether the flags that change values, such as `--dtype` and `--each`, apply to the variable.
    pub fn is_data(self) -> bool {
        matches!(self, Self::Data | Self::CellMeasure | Self::FormulaTerm)
    }
}
