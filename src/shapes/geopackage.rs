//! A layer of a GeoPackage: a table of SQLite whose geometries are well-known binary.

use std::path::Path;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};
use xxhash_rust::xxh3::Xxh3;
use zarr_convert_kernels::error::{Error, Result, printable};

use super::{Geometry, Layer, Table, space_of};
use crate::crs::{Point, wkt_of_code, wkt_of_text};
use crate::store::is_url;

const LAYERS: &str = "select table_name, column_name, upper(organization), organization_coordsys_id, definition, srs_id \
    from gpkg_geometry_columns join gpkg_spatial_ref_sys using (srs_id)";
/// Collections nest no deeper than this.
const MOST_DEPTH: u32 = 8;

fn damaged(error: impl std::fmt::Display) -> Error {
    Error::data(format!("this GeoPackage cannot be read: {error}"))
}

pub(super) fn read(file: &Path, wanted: Option<&str>, digest: &mut Xxh3) -> Result<Layer> {
    if !file.is_file() {
        return Err(Error::data(if is_url(file) { "a GeoPackage is read only from a disk" } else { "not found" }));
    }
    // An absolute path cannot be taken for a URI with options.
    let database =
        Connection::open_with_flags(std::path::absolute(file)?, OpenFlags::SQLITE_OPEN_READ_ONLY).map_err(damaged)?;
    let mut layers = layers(&database).map_err(damaged)?;
    let names = printable(&Vec::from_iter(layers.iter().map(|(name, ..)| &name[..])).join(", ")).to_string();
    layers.retain(|(name, ..)| wanted.is_none_or(|wanted| wanted == name));
    let Ok([(name, column, wkt)]) = <[_; 1]>::try_from(layers) else {
        return Err(Error::usage(format!("name one of its layers, as in {}/LAYER; they are: {names}", file.display())));
    };
    digest.update(wkt.as_deref().unwrap_or_default().as_bytes());
    let mut layer = Layer { space: space_of(wkt)?, geometries: Vec::new(), table: Table::default() };
    let mut query = database.prepare(&format!("select * from \"{}\"", name.replace('"', "\"\""))).map_err(damaged)?;
    let columns = Vec::from_iter(query.column_names().map(str::to_owned));
    let mut rows = query.query([]).map_err(damaged)?;
    while let Some(row) = rows.next().map_err(damaged)? {
        let mut found = Some(Geometry::Empty);
        for (place, name) in columns.iter().enumerate() {
            let (cell, is_text) = match row.get_ref(place).map_err(damaged)? {
                ValueRef::Blob(bytes) if name.eq_ignore_ascii_case(&column) => {
                    digest.update(bytes);
                    found = geometry(bytes);
                    continue;
                }
                ValueRef::Null | ValueRef::Blob(_) => continue,
                ValueRef::Integer(number) => (number.to_string(), false),
                ValueRef::Real(number) => (format!("{number:?}"), false),
                ValueRef::Text(bytes) => (str::from_utf8(bytes).map_err(damaged)?.to_owned(), true),
            };
            digest.update(cell.as_bytes());
            layer.table.set(name, &cell, is_text);
        }
        layer
            .geometries
            .push(found.ok_or_else(|| damaged(format!("feature {} is cut short", layer.geometries.len())))?);
        layer.table.end_row();
    }
    Ok(layer)
}

/// Each layer's name, the column of its geometries, and its CRS.
fn layers(database: &Connection) -> rusqlite::Result<Vec<(String, String, Option<String>)>> {
    let layer = |row: &rusqlite::Row| {
        let code = row.get::<_, u32>(3).ok().filter(|_| row.get::<_, String>(2).is_ok_and(|own| own == "EPSG"));
        let wkt = wkt_of_text(&row.get::<_, String>(4)?).or(code.and_then(wkt_of_code));
        // The numbers 0 and -1 are those of undefined systems.
        let is_defined = row.get::<_, i64>(5)? > 0;
        Ok((row.get(0)?, row.get(1)?, wkt.filter(|_| is_defined)))
    };
    database.prepare(LAYERS)?.query_map([], layer)?.collect()
}

/// A header with flags and a box, and then the well-known binary.
fn geometry(bytes: &[u8]) -> Option<Geometry> {
    let flags = *bytes.strip_prefix(b"GP")?.get(1)?;
    let envelope = [0, 32, 48, 48, 64].get(usize::from(flags >> 1 & 7))?;
    Binary { rest: bytes.get(8 + envelope..)?, is_little: true }.geometry(0)
}

struct Binary<'a> {
    rest: &'a [u8],
    is_little: bool,
}

impl Binary<'_> {
    /// The next bytes, the lowest first.
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (&(mut bytes), rest) = self.rest.split_first_chunk::<N>()?;
        self.rest = rest;
        if !self.is_little {
            bytes.reverse();
        }
        Some(bytes)
    }

    fn count(&mut self) -> Option<u32> {
        self.take().map(u32::from_le_bytes)
    }

    /// A position, without the `extra` numbers for its height and measure.
    fn position(&mut self, extra: u32) -> Option<Point> {
        let position = [self.take()?, self.take()?].map(f64::from_le_bytes);
        (0..extra).try_for_each(|_| self.take::<8>().map(drop)).map(|()| position)
    }

    fn line(&mut self, extra: u32) -> Option<Vec<Point>> {
        (0..self.count()?).map(|_| self.position(extra)).collect()
    }

    fn geometry(&mut self, depth: u32) -> Option<Geometry> {
        self.is_little = self.take()? == [1];
        let code = self.count().filter(|_| depth < MOST_DEPTH)?;
        let extra = (code / 1000).div_ceil(2);
        Some(match code % 1000 {
            1 => Some(self.position(extra)?).filter(|own| !own[0].is_nan()).map_or(Geometry::Empty, Geometry::Point),
            2 => self.line(extra).map(|_| Geometry::Other("line".to_owned()))?,
            3 => Geometry::Rings(
                (0..self.count()?).map(|place| Some((self.line(extra)?, place > 0))).collect::<Option<_>>()?,
            ),
            4..=7 => {
                Geometry::of_parts((0..self.count()?).map(|_| self.geometry(depth + 1)).collect::<Option<Vec<_>>>()?)
            }
            _ if depth == 0 => Geometry::Other("curve".to_owned()),
            _ => return None,
        })
    }
}
