//! A Shapefile, with the `.dbf`, `.prj` and `.cpg` beside it.

use std::io::Cursor;
use std::path::Path;

use shapefile::dbase::encoding::DynEncoding;
use shapefile::dbase::{self, FieldValue};
use shapefile::record::traits::HasXY;
use shapefile::{PolygonRing, Shape, ShapeReader};
use zarr_convert_kernels::error::{Error, Result};

use super::{Geometry, Layer, ShapeFiles, Table, space_of, text};
use crate::crs::wkt_of_text;

fn damaged(error: impl std::fmt::Display) -> Error {
    Error::data(format!("this Shapefile cannot be read: {error}"))
}

pub(super) fn read(files: &mut ShapeFiles, path: &Path) -> Result<Layer> {
    let shapes = files.required(path)?;
    let mut beside = |end: &str| match files.optional(&path.with_extension(end))? {
        None => files.optional(&path.with_extension(end.to_uppercase())),
        found => Ok(found),
    };
    let why = "it has no .prj beside it, so its CRS is not known; write one with `gdalsrsinfo -o wkt1 EPSG:N`";
    let space = space_of(wkt_of_text(text(&beside("prj")?.ok_or_else(|| Error::data(why))?)?))?;
    let (index, records, code_page) = (beside("shx")?, beside("dbf")?, beside("cpg")?);
    let reader = match &index {
        Some(index) => ShapeReader::with_shx(Cursor::new(&shapes[..]), Cursor::new(&index[..])),
        None => ShapeReader::new(Cursor::new(&shapes[..])),
    };
    let geometries =
        reader.map_err(damaged)?.iter_shapes().map(|shape| shape.map(geometry)).collect::<Result<Vec<_>, _>>();
    let geometries = geometries.map_err(damaged)?;
    let encoding = code_page.and_then(|name| DynEncoding::from_name(text(&name).ok()?.trim()));
    // GDAL writes Latin-1 by default, and says so only by the mark for Windows' own code page in the header.
    let encoding = encoding
        .or_else(|| DynEncoding::from_name("1252").filter(|_| records.iter().any(|own| own.get(29) == Some(&0x57))));
    let table = records.map(|records| table(&records, encoding, geometries.len())).transpose()?;
    Ok(Layer { space, geometries, table: table.unwrap_or_default() })
}

fn geometry(shape: Shape) -> Geometry {
    fn rings<P: HasXY>(rings: &[PolygonRing<P>]) -> Geometry {
        // A Shapefile's rings turn the other way than GeoJSON's.
        let corners = |ring: &PolygonRing<P>| ring.points().iter().rev().map(|own| [own.x(), own.y()]).collect();
        Geometry::Rings(rings.iter().map(|ring| (corners(ring), matches!(ring, PolygonRing::Inner(_)))).collect())
    }
    match shape {
        Shape::NullShape => Geometry::Empty,
        Shape::Point(own) => Geometry::Point([own.x, own.y]),
        Shape::PointM(own) => Geometry::Point([own.x, own.y]),
        Shape::PointZ(own) => Geometry::Point([own.x, own.y]),
        Shape::Multipoint(own) => Geometry::of_parts(own.points().iter().map(|own| Geometry::Point([own.x, own.y]))),
        Shape::Polygon(own) => rings(own.rings()),
        Shape::PolygonM(own) => rings(own.rings()),
        Shape::PolygonZ(own) => rings(own.rings()),
        other => Geometry::Other(other.shapetype().to_string()),
    }
}

/// The table with its fields of long integers declared as text, and their places. They would be read as floats.
fn with_long_integers_as_text(bytes: &[u8]) -> (Vec<u8>, Vec<usize>) {
    let (mut bytes, mut places) = (bytes.to_vec(), Vec::new());
    // Each field has 32 bytes, with its type at 11, its width at 16 and its decimals at 17.
    for (place, field) in
        bytes.as_chunks_mut::<32>().0.iter_mut().skip(1).take_while(|field| field[0] != b'\r').enumerate()
    {
        if field[11] == b'N' && field[16] > 15 && field[17] == 0 {
            field[11] = b'C';
            places.push(place);
        }
    }
    (bytes, places)
}

fn table(bytes: &[u8], encoding: Option<DynEncoding>, count: usize) -> Result<Table> {
    let builder = encoding.into_iter().fold(dbase::ReaderBuilder::new(), dbase::ReaderBuilder::with_encoding);
    let (bytes, long_integers) = with_long_integers_as_text(bytes);
    let mut reader = builder.build(Cursor::new(bytes)).map_err(damaged)?;
    let names = Vec::from_iter(reader.fields().iter().map(|field| field.name().to_owned()));
    let (mut table, mut rows) = (Table::default(), 0);
    for record in reader.iter_records() {
        let record = record.map_err(damaged)?;
        for (place, name) in names.iter().enumerate() {
            let (cell, is_text) = match record.get(name) {
                Some(FieldValue::Character(Some(text))) if long_integers.contains(&place) => {
                    (text.trim_matches([' ', '*']).to_owned(), false)
                }
                Some(FieldValue::Character(Some(text)) | FieldValue::Memo(text)) => (text.clone(), true),
                Some(FieldValue::Numeric(Some(number)) | FieldValue::Currency(number) | FieldValue::Double(number)) => {
                    (number.to_string(), false)
                }
                Some(FieldValue::Float(Some(number))) => (number.to_string(), false),
                Some(FieldValue::Integer(number)) => (number.to_string(), false),
                Some(FieldValue::Logical(Some(flag))) => (flag.to_string(), true),
                Some(FieldValue::Date(Some(date))) => {
                    (format!("{:04}-{:02}-{:02}", date.year(), date.month(), date.day()), true)
                }
                _ => (String::new(), false),
            };
            if cell.contains(char::REPLACEMENT_CHARACTER) {
                return Err(Error::data(format!(
                    "the text of {name:?} is in an unknown encoding; name that in a .cpg file, as in 1252"
                )));
            }
            table.set(name, &cell, is_text);
        }
        table.end_row();
        rows += 1;
    }
    let why = || damaged(format!("it has {count} shapes and {rows} records; `ogr2ogr` writes it without deleted ones"));
    if rows == count { Ok(table) } else { Err(why()) }
}
