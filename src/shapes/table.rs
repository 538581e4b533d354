//! The properties of features, or the columns of a table of stations.

use indexmap::IndexMap;

/// One property of every row, as text. An empty cell has no value.
#[derive(Default)]
pub(crate) struct Column {
    text: String,
    ends: Vec<usize>,
    /// True if the file says that a cell is text, even if that reads as a number.
    is_text: bool,
}

pub(crate) enum Values {
    Integers(Vec<i64>),
    /// Numbers, with NaN for the empty cells.
    Floats(Vec<f64>),
    Text,
}

impl Column {
    pub fn cells(&self) -> impl Iterator<Item = &str> + Clone {
        std::iter::once(&0).chain(&self.ends).zip(&self.ends).map(|(&start, &end)| &self.text[start..end])
    }

    pub(super) fn push(&mut self, cell: &str, is_text: bool) {
        self.text.push_str(cell);
        self.ends.push(self.text.len());
        self.is_text |= is_text && !cell.is_empty();
    }

    /// The column as numbers, unless one would lose something: a leading zero, or the last digits of a long code.
    pub fn values(&self) -> Values {
        let is_code = |cell: &str| matches!(cell.as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..]);
        if self.is_text || self.cells().any(is_code) {
            return Values::Text;
        }
        let float = |cell: &str| match cell {
            "" => Some(f64::NAN),
            _ if cell.len() > 15 && cell.bytes().all(|byte| byte.is_ascii_digit()) => None,
            _ => cell.parse().ok().filter(|number: &f64| number.is_finite()),
        };
        let integers = self.cells().map(|cell| cell.parse().ok()).collect::<Option<_>>().map(Values::Integers);
        integers.or_else(|| self.cells().map(float).collect::<Option<_>>().map(Values::Floats)).unwrap_or(Values::Text)
    }

    pub fn memory(&self) -> u64 {
        (self.text.len() + size_of_val(&self.ends[..])) as u64
    }
}

#[derive(Default)]
pub(super) struct Table {
    pub columns: IndexMap<String, Column>,
    rows: usize,
}

impl Table {
    /// Sets a cell of the current row.
    pub fn set(&mut self, name: &str, cell: &str, is_text: bool) {
        let new = || Column { ends: vec![0; self.rows], ..Column::default() };
        let place =
            self.columns.get_index_of(name).unwrap_or_else(|| self.columns.insert_full(name.to_owned(), new()).0);
        if self.columns[place].ends.len() == self.rows {
            self.columns[place].push(cell, is_text);
        }
    }

    pub fn end_row(&mut self) {
        self.rows += 1;
        self.columns.values_mut().for_each(|column| column.ends.resize(self.rows, column.text.len()));
    }
}
