//! GDAL's `.aux.xml`, in which it and ArcGIS keep what a TIFF's tags do not hold.

use roxmltree::{Document, Node};
use serde_json::Value;
use tiff_reader::Ifd;
use zarr_convert_kernels::dtype::Number;
use zarr_convert_kernels::error::{Error, Result};

use super::gdal::{Band, number};
use super::geotiff::ControlPoint;
use super::sidecars::CrsText;
use super::{colours, page};
use crate::dataset::Affine;
use crate::zarr::format::Attributes;

/// The items of the domain `RPC`, in the order of the TIFF tag. The first two may be absent.
#[rustfmt::skip]
const RPC_ITEMS: [&str; 16] = [
    "ERR_BIAS", "ERR_RAND", "LINE_OFF", "SAMP_OFF", "LAT_OFF", "LONG_OFF", "HEIGHT_OFF", "LINE_SCALE", "SAMP_SCALE",
    "LAT_SCALE", "LONG_SCALE", "HEIGHT_SCALE", "LINE_NUM_COEFF", "LINE_DEN_COEFF", "SAMP_NUM_COEFF", "SAMP_DEN_COEFF",
];
/// The `Usage` of an attribute table's columns of class names and of pixel values.
const NAME_USAGE: &str = "2";
const VALUE_USAGE: &str = "5";

#[derive(Default)]
pub(super) struct AuxXml {
    pub transform: Option<Affine>,
    pub crs: Option<CrsText>,
    pub control_points: Vec<ControlPoint>,
    pub control_points_crs: Option<CrsText>,
    pub rpcs: Vec<f64>,
    pub items: Attributes,
    /// The bands that are described, each with its number from 0.
    pub bands: Vec<(usize, Band)>,
}

/// GDAL reads names in any letter case.
fn children<'a, 'text>(node: Node<'a, 'text>, name: &'static str) -> impl Iterator<Item = Node<'a, 'text>> {
    node.children().filter(move |child| child.tag_name().name().eq_ignore_ascii_case(name))
}

/// The text of an attribute or a child, which GDAL does not tell apart. `None` if it is empty.
fn field<'a>(node: Node<'a, '_>, name: &'static str) -> Option<&'a str> {
    let attribute = node.attributes().find(|attribute| attribute.name().eq_ignore_ascii_case(name));
    let text = attribute.map(|attribute| attribute.value()).or_else(|| children(node, name).next()?.text())?;
    Some(text.trim()).filter(|text| !text.is_empty())
}

fn float(text: &str) -> Result<f64> {
    number(text).map(Number::to_f64)
}

fn float_field(node: Node, name: &'static str) -> Result<Option<f64>> {
    field(node, name).map(float).transpose()
}

fn domains<'a, 'text>(node: Node<'a, 'text>, domain: &'static str) -> impl Iterator<Item = Node<'a, 'text>> {
    children(node, "Metadata").filter(move |list| field(*list, "domain").unwrap_or("").eq_ignore_ascii_case(domain))
}

fn items(node: Node, domain: &'static str) -> Attributes {
    let item = |item: Node| Some((field(item, "key")?.to_owned(), item.text().unwrap_or("").into()));
    domains(node, domain).flat_map(|list| children(list, "MDI")).filter_map(item).collect()
}

/// The items of a file or a band in all domains.
fn all_items(node: Node) -> Attributes {
    let mut all = items(node, "");
    for list in children(node, "Metadata") {
        let Some(domain) = field(list, "domain") else { continue };
        for item in children(list, "MDI") {
            if let Some(name) = field(item, "key") {
                super::gdal::add_to_domain(&mut all, domain, name, item.text().unwrap_or(""));
            }
        }
    }
    all
}

fn nodata(band: Node) -> Result<Option<Number>> {
    // GDAL adds the bytes of a number that its digits do not give exactly.
    let hex = children(band, "NoDataValue").next().and_then(|node| field(node, "le_hex_equiv"));
    match hex.filter(|hex| hex.len() == 16).and_then(|hex| u64::from_str_radix(hex, 16).ok()) {
        Some(bits) => Ok(Some(Number::Float(f64::from_bits(bits.swap_bytes())))),
        None => field(band, "NoDataValue").map(number).transpose(),
    }
}

/// Red, green and blue for each value, and alpha too if any colour has some.
fn colour_table(table: Node) -> Result<Value> {
    let colour = |entry: Node| {
        let part = |(name, usual)| Ok(float_field(entry, name)?.unwrap_or(usual) as u8);
        [("c1", 0.0), ("c2", 0.0), ("c3", 0.0), ("c4", 255.0)].into_iter().map(part).collect::<Result<Vec<_>>>()
    };
    let colours = children(table, "Entry").map(colour).collect::<Result<Vec<_>>>()?;
    let parts = if colours.iter().all(|colour| colour[3] == 255) { 3 } else { 4 };
    Ok(colours.iter().map(|colour| Value::from(&colour[..parts])).collect())
}

/// Each class's value and name, from the category names or else from the attribute table.
fn classes<'a>(band: Node<'a, '_>) -> Vec<(i64, &'a str)> {
    let text = |node: Node<'a, '_>| node.text().unwrap_or("").trim();
    let listed = children(band, "CategoryNames").flat_map(|names| children(names, "Category"));
    let mut classes = Vec::from_iter((0..).zip(listed.map(text)));
    let table = children(band, "GDALRasterAttributeTable").next();
    // The rows of a table with wider bins are ranges of values.
    let has_row_per_value = |table: &Node| field(*table, "BinSize").is_none_or(|size| size.parse() == Ok(1.0));
    if let (Some(table), []) = (table.filter(has_row_per_value), &classes[..]) {
        let column = |usage| children(table, "FieldDefn").position(|column| field(column, "Usage") == Some(usage));
        let (names, values) = (column(NAME_USAGE), column(VALUE_USAGE));
        let first = field(table, "Row0Min").and_then(|first| first.parse::<f64>().ok()).unwrap_or(0.0).ceil();
        let class = |(number, row): (usize, Node<'a, '_>)| {
            let cell = |column| children(row, "F").nth(column).map(text);
            let value = values.map_or(Some(first + number as f64), |column| cell(column)?.parse().ok())?;
            Some((value as i64, cell(names?)?)).filter(|_| value.fract() == 0.0)
        };
        classes.extend(children(table, "Row").enumerate().filter_map(class));
    }
    classes.retain(|(_, name)| !name.is_empty());
    classes
}

fn band(node: Node) -> Result<Band> {
    let mut band = Band {
        nodata: nodata(node)?,
        description: field(node, "Description").map(str::to_owned),
        colour: field(node, "ColorInterp").map(colours::of_name).filter(|name| name != colours::UNDEFINED),
        items: all_items(node),
        packing: match (float_field(node, "Scale")?, float_field(node, "Offset")?) {
            (None, None) => None,
            (scale, offset) => Some((scale.unwrap_or(1.0), offset.unwrap_or(0.0))),
        },
    };
    band.items.extend(field(node, "UnitType").map(|units| ("units".to_owned(), units.into())));
    if let Some(table) = children(node, "ColorTable").find(|table| children(*table, "Entry").next().is_some()) {
        band.items.insert("color_table".to_owned(), colour_table(table)?);
    }
    if let classes @ [_, ..] = &classes(node)[..] {
        let word = |(_, name): &(i64, &str)| Vec::from_iter(name.split_whitespace()).join("_");
        band.items.insert("flag_values".to_owned(), classes.iter().map(|(value, _)| *value).collect());
        band.items.insert("flag_meanings".to_owned(), Vec::from_iter(classes.iter().map(word)).join(" ").into());
    }
    Ok(band)
}

fn control_point(node: Node) -> Result<ControlPoint> {
    let term = |name| Ok::<_, Error>(float_field(node, name)?.unwrap_or(0.0));
    let [id, info] = ["Id", "Info"].map(|name| field(node, name).unwrap_or("").to_owned());
    let z = float_field(node, "Z")?.map_or_else(|| term("GCPZ"), Ok)?;
    Ok(ControlPoint { id, info, column: term("Pixel")?, row: term("Line")?, place: [term("X")?, term("Y")?, z] })
}

fn rpcs(root: Node) -> Vec<f64> {
    let items = items(root, "RPC");
    let terms = |(place, key): (usize, &&str)| {
        let text = items.get(*key).and_then(Value::as_str).unwrap_or(if place < 2 { "-1" } else { "" });
        Vec::from_iter(text.split_whitespace().map_while(|word| word.parse::<f64>().ok()))
    };
    Some(Vec::from_iter(RPC_ITEMS.iter().enumerate().flat_map(terms))).filter(|all| all.len() == 92).unwrap_or_default()
}

impl AuxXml {
    /// Parses the file of this name, which describes `image`.
    pub fn parse(text: &str, name: &str, image: &Ifd) -> Result<Self> {
        let document = Document::parse(text).map_err(|error| Error::data(format!("it is not XML: {error}")))?;
        let (root, mut aux) = (document.root_element(), Self::default());
        let crs = |text: &str| CrsText { text: text.to_owned(), file: name.to_owned() };
        (aux.crs, aux.items, aux.rpcs) = (field(root, "SRS").map(crs), all_items(root), rpcs(root));
        if let Some(text) = field(root, "GeoTransform") {
            let terms = text.split(',').map(float).collect::<Result<Vec<_>>>()?;
            let [c, a, b, f, d, e] = terms[..] else { return Err(Error::data("its GeoTransform is not six numbers")) };
            aux.transform = Some([a, b, c, d, e, f]);
        }
        if let Some(list) = children(root, "GCPList").next() {
            aux.control_points = children(list, "GCP").map(control_point).collect::<Result<_>>()?;
            aux.control_points_crs = field(list, "Projection").map(crs);
        }
        for node in children(root, "PAMRasterBand") {
            let Some(number) = field(node, "band").and_then(|text| text.parse::<usize>().ok()?.checked_sub(1)) else {
                continue;
            };
            aux.bands.push((number, band(node)?));
        }
        // ArcGIS 9 makes this element the root.
        let nested = domains(root, "xml:ESRI").flat_map(|list| children(list, "GeodataXform"));
        if let Some(esri) = nested.chain(root.has_tag_name("GeodataXform").then_some(root)).next() {
            let wkt = children(esri, "SpatialReference").find_map(|reference| field(reference, "WKT"));
            aux.place_as_arcgis(esri, wkt.map(crs), image)?;
        }
        Ok(aux)
    }

    /// Reads ArcGIS's control points or polynomial. Its rows count upwards.
    fn place_as_arcgis(&mut self, esri: Node, crs: Option<CrsText>, image: &Ifd) -> Result<()> {
        let list = |name| {
            let terms = children(esri, name).flat_map(|list| children(list, "Double"));
            terms.map(|term| float(term.text().unwrap_or(""))).collect::<Result<Vec<_>>>()
        };
        let (sources, targets) = (list("SourceGCPs")?, list("TargetGCPs")?);
        if sources.is_empty() || self.transform.is_some() {
            self.crs = crs.or(self.crs.take());
            if let (Some("1"), &[x, a, b], &[y, d, e]) =
                (field(esri, "PolynomialOrder"), &list("CoeffX")?[..], &list("CoeffY")?[..])
            {
                self.transform.get_or_insert([a, -b, x - 0.5 * (a - b), d, -e, y - 0.5 * (d - e)]);
            }
        } else if let Some([across, down]) = page::pixels_per_inch(image).filter(|_| sources.len() == targets.len()) {
            let point = |(&[column, row], &[x, y]): (&[f64; 2], &[f64; 2])| ControlPoint {
                column: column * across,
                row: f64::from(image.height()) - row * down,
                place: [x, y, 0.0],
                ..ControlPoint::default()
            };
            self.control_points = sources.as_chunks().0.iter().zip(targets.as_chunks().0).map(point).collect();
            self.control_points_crs = crs;
        }
        Ok(())
    }
}
