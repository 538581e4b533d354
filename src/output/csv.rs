//! CSV: a row for each element, with its labels and then the physical value of each variable.

use std::io::Write;
use std::sync::Arc;

use rayon::prelude::*;
use zarr_convert_kernels::dtype::{DType, Number, Scalar};
use zarr_convert_kernels::error::{Error, Result};

use super::file::{
    Arranged, ArrayPart, ChunkEncoding, FileContents, FileFormat, FileOptions, FileRegistration, FileWriter, Storage,
    StorageRequest, Target, slabs,
};
use crate::conventions::durations;
use crate::dataset::Dataset;
use crate::ops::export::{self, Table, TableColumn};
use crate::ops::{Context, Coordinate};
use crate::region::{self, Region};
use crate::time::dates::{self, DAY, Instant, SECOND};
use crate::time::units::{NOT_A_TIME, step_of};
use crate::zarr::format::ElementType;

const MOST_ROWS: u64 = 100_000_000;
/// The cells that one thread formats at once, and the bytes that each takes on its way.
const SLAB_CELLS: u64 = 1 << 15;
const CELL_BYTES: u64 = 80;
/// The one `float32` whose shortest digits, read as a `float64`, round to its neighbour.
const TWICE_ROUNDED: f32 = 7.038531e-26;

pub(super) const CSV: FileRegistration = FileRegistration {
    flag: "csv",
    name: "CSV",
    endings: &[".csv"],
    sidecars: &[],
    recognises: |start| !start.contains(&0),
    arrange,
};

fn arrange(context: &mut Context, dataset: Dataset, options: &FileOptions) -> Result<Arranged> {
    options.expect_flat(CSV.name)?;
    let (tables, stored) = export::tables(context, dataset)?;
    let columns = tables.first().map_or(1, |table| table.names().len().max(1)) as u64;
    let format = Csv { tables: tables.into(), columns, threads: options.threads };
    Ok(Arranged { format: Box::new(format), described: stored.clone(), stored })
}

struct Csv {
    /// The parts of the table, whose rows follow each other.
    tables: Arc<[Table]>,
    columns: u64,
    threads: usize,
}

fn slab_rows(columns: u64) -> u64 {
    (SLAB_CELLS / columns).max(256)
}

impl FileFormat for Csv {
    fn storage(&self, request: &StorageRequest) -> Result<Storage> {
        // Under `_Unsigned` the values are read in another type than the stored one.
        let element = request.variable.cf.as_ref().map_or(request.element.clone(), |cf| ElementType::Number(cf.dtype));
        if element.dtype().is_none() && element.time_unit().is_none() && !element.is_text() {
            return Err(Error::usage(format!("CSV cannot hold {}; leave it out with --drop", element.name())));
        }
        let chunks = slabs(&request.dims, slab_rows(self.columns));
        Ok(Storage { element, chunks, fill: None, encoding: ChunkEncoding::RAW })
    }

    fn writer(&self, _: &Context, dataset: &Dataset) -> Result<Box<dyn FileWriter>> {
        let shape = |table: &Table| {
            let dims =
                || table.columns.iter().filter_map(|own| dataset.variables.get(&own.path)).flat_map(|own| &own.dims);
            let len = |name: &String| dims().find(|dim| dim.name.as_ref() == Some(name)).map_or(1, |dim| dim.len);
            Vec::from_iter(table.dimensions.iter().map(len))
        };
        let shapes = Vec::from_iter(self.tables.iter().map(shape));
        let rows = shapes.iter().map(|shape| region::product(shape.iter().copied())).fold(0, u64::saturating_add);
        if rows > MOST_ROWS {
            let why = format!("the table would have {rows} rows, and the limit for CSV is 10^8");
            return Err(Error::usage(format!("{why}; take a part with --sel, reduce it with --each, or write NetCDF")));
        }
        Ok(Box::new(CsvFile {
            tables: self.tables.clone(),
            shapes,
            slab_rows: slab_rows(self.columns),
            threads: self.threads,
        }))
    }

    fn memory(&self, _chunks: u64, chunk_bytes: u64) -> u64 {
        self.threads as u64 * (slab_rows(self.columns) * self.columns * CELL_BYTES + 2 * chunk_bytes)
    }
}

struct CsvFile {
    tables: Arc<[Table]>,
    shapes: Vec<Vec<u64>>,
    slab_rows: u64,
    threads: usize,
}

/// These texts as cells, each with a comma after it.
fn leading_cells(texts: impl Iterator<Item = String>) -> Vec<u8> {
    let mut cells = Vec::new();
    for text in texts {
        push_text(&mut cells, &text);
        cells.push(b',');
    }
    cells
}

impl FileWriter for CsvFile {
    fn write(&self, contents: &FileContents, target: &Target) -> Result<()> {
        let mut stream = target.stream()?;
        for table in self.tables.iter().take(1) {
            let mut header = leading_cells(
                table.keys.iter().map(|(name, _)| (*name).to_owned()).chain(table.columns.iter().map(heading)),
            );
            end_row(&mut header, 0);
            stream.write(&header)?;
        }
        for (table, shape) in self.tables.iter().zip(&self.shapes) {
            let read = |column| ColumnReader::new(column, contents, &table.dimensions);
            let columns = table.columns.iter().map(read).collect::<Result<Vec<_>>>()?;
            let keys = leading_cells(table.keys.iter().map(|(_, text)| text.clone()));
            let mut slabs = region::slabs(shape, self.slab_rows).peekable();
            while slabs.peek().is_some() {
                let next = Vec::from_iter(slabs.by_ref().take(self.threads));
                for text in next.par_iter().map(|slab| rows(&keys, &columns, slab)).collect::<Vec<_>>() {
                    stream.write(&text?)?;
                }
            }
        }
        stream.finish()
    }
}

/// A column's name, with the unit of a count of time that is written neither as a date nor as a duration.
fn heading(column: &TableColumn) -> String {
    match durations::bare_unit(&column.variable) {
        Some(unit) => format!("{} ({unit})", column.name),
        None => column.name.clone(),
    }
}

/// Ends the row that began at `start`, whose last cell is followed by a comma.
fn end_row(text: &mut Vec<u8>, start: usize) {
    text.pop();
    // Readers skip an empty line.
    text.extend_from_slice(if text.len() == start { b"\"\"\n" } else { b"\n" });
}

fn rows(keys: &[u8], columns: &[ColumnReader], slab: &Region) -> Result<Vec<u8>> {
    let cells = columns.iter().map(|column| column.cells(slab)).collect::<Result<Vec<_>>>()?;
    let (inside, mut text) = (region::whole(&region::extents(slab)), Vec::new());
    let mut position = vec![0; slab.len()];
    for _ in 0..region::volume(slab) {
        let start = text.len();
        text.extend_from_slice(keys);
        for Cells { text: own, ends, strides } in &cells {
            let place: u64 = position.iter().zip(strides).map(|(at, stride)| at * stride).sum();
            text.extend_from_slice(&own[ends[place as usize]..ends[place as usize + 1]]);
            text.push(b',');
        }
        end_row(&mut text, start);
        region::step(&mut position, &inside);
    }
    Ok(text)
}

/// A column's cells in one slab. Each is formatted once, however many rows repeat it.
struct Cells {
    text: Vec<u8>,
    /// Where each cell starts, and where the last one ends.
    ends: Vec<usize>,
    /// The distance in cells along each of the table's dimensions.
    strides: Vec<u64>,
}

struct ColumnReader<'a> {
    column: &'a TableColumn,
    values: ArrayPart<'a>,
    /// Flags that are true where a mask hides a value.
    hidden: Option<ArrayPart<'a>>,
    /// The table's axis of each of the column's own.
    axes: Vec<usize>,
    /// The unit that every time of the column is written to. pandas takes the format of all from the first.
    time_unit: i128,
    /// The nanoseconds that the numbers count, if they stand for durations.
    duration_step: Option<i128>,
}

impl<'a> ColumnReader<'a> {
    fn new(column: &'a TableColumn, contents: &'a FileContents, dimensions: &[String]) -> Result<Self> {
        let (variable, values) = (&column.variable, contents.array(&column.path)?);
        let axes =
            variable.dimension_names().filter_map(|name| dimensions.iter().position(|own| own == name)).collect();
        let hidden = column.hidden.as_ref().map(|path| contents.array(path)).transpose()?;
        let mut time_unit = DAY;
        if variable.time_units().is_some() {
            for slab in values.slabs(SLAB_CELLS) {
                let times = Coordinate::of_column(variable, values.read(&slab)?);
                for time in (0..times.column.len()).filter_map(|i| times.time_at(i)) {
                    let mut units = [DAY, SECOND, 1_000_000, 1000].into_iter();
                    time_unit = units.find(|unit| *unit <= time_unit && time % unit == 0).unwrap_or(1);
                }
            }
        }
        Ok(Self { column, values, hidden, axes, time_unit, duration_step: durations::step(variable) })
    }

    fn cells(&self, slab: &Region) -> Result<Cells> {
        let own = Region::from_iter(self.axes.iter().map(|&axis| slab[axis].clone()));
        let (mut strides, mut stride) = (vec![0; slab.len()], 1);
        for (&axis, extent) in self.axes.iter().zip(region::extents(&own)).rev() {
            (strides[axis], stride) = (stride, stride * extent);
        }
        let mut cells = Cells { text: Vec::new(), ends: vec![0], strides };
        let variable = &self.column.variable;
        let values = Coordinate::of_column(variable, self.values.read(&own)?);
        let hidden = self.hidden.as_ref().map(|flags| flags.read(&own)).transpose()?;
        let limits = variable.cf.as_ref().map_or([None; 2], |cf| cf.limits());
        for i in 0..values.column.len() {
            let is_hidden = hidden.as_ref().is_some_and(|flags| flags.bytes(i) != [0]);
            if !is_hidden && !values.is_missing(i) && !is_outside(values.column.number(i), limits) {
                self.push_value(&mut cells.text, &values, i).map_err(|error| error.at(&self.column.name))?;
            }
            cells.ends.push(cells.text.len());
        }
        Ok(cells)
    }

    fn push_value(&self, text: &mut Vec<u8>, values: &Coordinate, i: u64) -> Result<()> {
        let element = &values.column.element;
        if let Some(units) = values.time {
            let time = values.time_at(i).ok_or_else(|| Error::data("a number is too large to be a time"))?;
            let date = dates::format(time - time.rem_euclid(DAY), units.calendar);
            text.extend_from_slice(iso_time(&date, time, self.time_unit).as_bytes());
        } else if let (Some(step), Some(count)) = (self.duration_step, values.number(i)) {
            if count != NOT_A_TIME && !count.is_nan() {
                let span = count
                    .whole()
                    .map_or((count.to_f64() * step as f64).round() as i128, |own| own.saturating_mul(step));
                push_duration(text, span)?;
            }
        } else if let (Some(cf), Some(number)) = (&values.cf, values.number(i)) {
            push_number(text, if cf.is_packed() { DType::Float64 } else { cf.dtype }, number)?;
        } else if let Some((unit, scale)) = element.time_unit() {
            let count = Scalar::from_bytes(DType::Int64, values.column.bytes(i)).number();
            let step = step_of(unit).ok_or_else(|| Error::data(format!("CSV cannot hold {}", element.name())))?;
            if let Some(span) = count.whole().filter(|_| count != NOT_A_TIME).map(|count| count * step * scale as i128)
            {
                push_duration(text, span)?;
            }
        } else {
            push_text(text, &values.column.text(i).ok_or_else(|| Error::data("its text is not UTF-8"))?);
        }
        Ok(())
    }
}

fn is_outside(stored: Option<Number>, [least, greatest]: [Option<Scalar>; 2]) -> bool {
    let is_less = |one: Number, other: Number| match (one, other) {
        (Number::Int(one), Number::Int(other)) => one < other,
        _ => one.to_f64() < other.to_f64(),
    };
    stored.is_some_and(|stored| {
        least.is_some_and(|least| is_less(stored, least.number()))
            || greatest.is_some_and(|greatest| is_less(greatest.number(), stored))
    })
}

/// ISO 8601, down to `unit`.
fn iso_time(date: &str, time: Instant, unit: i128) -> String {
    let (seconds, fraction) = (time.rem_euclid(DAY) / SECOND, time.rem_euclid(SECOND));
    let clock = format!("{date}T{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    match unit {
        DAY => date.to_owned(),
        SECOND => clock,
        _ => format!("{clock}.{:01$}", fraction / unit, 9 - unit.ilog10() as usize),
    }
}

/// Writes a span of nanoseconds in ISO 8601.
fn push_duration(text: &mut Vec<u8>, span: i128) -> Result<()> {
    let (sign, span) = (if span < 0 { "-" } else { "" }, span.saturating_abs());
    let fraction = format!(".{:09}", span % SECOND);
    Ok(write!(text, "{sign}PT{}{}S", span / SECOND, fraction.trim_end_matches('0').trim_end_matches('.'))?)
}

/// Writes the fewest digits that give the value back in its type.
fn push_number(text: &mut Vec<u8>, dtype: DType, number: Number) -> Result<()> {
    let mut digits = zmij::Buffer::new();
    let written = match number {
        Number::Int(value) if dtype == DType::Bool => ["False", "True"][usize::from(value != 0)],
        Number::Int(value) => return Ok(text.write_all(itoa::Buffer::new().format(value).as_bytes())?),
        Number::Float(value) if dtype == DType::Float64 || value.abs() as f32 == TWICE_ROUNDED => digits.format(value),
        Number::Float(value) => digits.format(value as f32),
        Number::Complex(real, imaginary) => return Ok(write!(text, "({real:?}{imaginary:+?}j)")?),
    };
    Ok(text.write_all(written.as_bytes())?)
}

/// Writes a cell of text. An apostrophe keeps a spreadsheet from running what starts like a formula.
fn push_text(text: &mut Vec<u8>, cell: &str) {
    let is_number = cell.parse::<f64>().is_ok_and(f64::is_finite);
    let is_formula = cell.trim_start_matches([' ', '\n']).starts_with(['=', '+', '-', '@', '\t', '\r']) && !is_number;
    let mark = if is_formula { "'" } else { "" };
    // Some spreadsheets split at semicolons and tabs.
    let cell = match cell.contains([',', '"', '\n', '\r', ';', '\t']) {
        true => format!("\"{mark}{}\"", cell.replace('"', "\"\"")),
        false => format!("{mark}{cell}"),
    };
    text.extend_from_slice(cell.as_bytes());
}
