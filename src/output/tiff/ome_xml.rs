//! The OME-XML that describes the pages of an OME-TIFF, in the schema of June 2016.

use zarr_convert_kernels::dtype::DType;
use zarr_convert_kernels::error::{Error, Result};

use super::xml::escaped;
use crate::conventions::ome_units::Unit;
use crate::conventions::{mappings, ome, omero, raster};
use crate::dataset::{Dataset, Dimension, Spacing, Variable};
use crate::ops::export::{self, Image};
use crate::ops::{Context, recorded_labels};
use crate::region;
use crate::store::join;

const NAMESPACE: &str = "http://www.openmicroscopy.org/Schemas/OME/2016-06";
const CREATOR: &str = "zarr-convert";
/// The namespaces of the annotations for the input's own XML, for coordinates and for attributes.
const SOURCE: &str = "zarr-convert/source";
const COORDINATES: &str = "zarr-convert/coordinates";
const ATTRIBUTES: &str = "zarr-convert/attributes";

pub(super) fn document(context: &Context, dataset: &Dataset, images: &[Image]) -> Result<String> {
    let annotations = annotations(context, dataset)?;
    let references =
        String::from_iter((0..annotations.len()).map(|n| format!("<AnnotationRef ID=\"Annotation:{n}\"/>")));
    let mut xml = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?><OME xmlns=\"{NAMESPACE}\" \
         xmlns:xsi=\"http://www.w3.org/2001/XMLSchema-instance\" \
         xsi:schemaLocation=\"{NAMESPACE} {NAMESPACE}/ome.xsd\" Creator=\"{CREATOR}\">"
    );
    let mut first_page = 0;
    for (number, image) in images.iter().enumerate() {
        let stated = dataset.groups.get(&image.group).and_then(|group| ome::name(&group.attributes));
        // The path of a field says which well it is of.
        let name = if image.group.contains('/') { &image.group } else { stated.unwrap_or(&image.group) };
        let name = if name.is_empty() { String::new() } else { format!(" Name=\"{}\"", escaped(name)) };
        let pixels = pixels(dataset, image, number, &mut first_page)?;
        xml += &format!("<Image ID=\"Image:{number}\"{name}>{pixels}{references}</Image>");
    }
    if !annotations.is_empty() {
        let annotation = |(n, (kind, namespace, value)): (usize, &(&str, &str, String))| {
            format!("<{kind} ID=\"Annotation:{n}\" Namespace=\"{namespace}\"><Value>{value}</Value></{kind}>")
        };
        xml += &format!(
            "<StructuredAnnotations>{}</StructuredAnnotations>",
            String::from_iter(annotations.iter().enumerate().map(annotation))
        );
    }
    xml += "</OME>";
    // A TIFF's text is ASCII.
    Ok(xml
        .chars()
        .map(|letter| if letter.is_ascii() { letter.to_string() } else { format!("&#{};", letter as u32) })
        .collect())
}

/// What OME's model has no place for. Each annotation has its element's name, its namespace and its content.
fn annotations(context: &Context, dataset: &Dataset) -> Result<Vec<(&'static str, &'static str, String)>> {
    let entry = |key: &str, value: &str| format!("<M K=\"{}\">{}</M>", escaped(key), escaped(value));
    let (mut coordinates, mut attributes, mut all) = (String::new(), String::new(), Vec::new());
    for (path, variable) in
        dataset.members().filter(|(path, own)| own.image_path().is_none() && !mappings::is_mapping(dataset, path))
    {
        let Some((_, labels)) = export::listed(&context.sources, variable)? else { continue };
        let texts = serde_json::Value::from_iter((0..labels.len()).map(|i| labels.text(i)));
        coordinates += &entry(path, &texts.to_string());
        let units = variable.units.text().filter(|_| variable.time_units().is_none());
        coordinates.extend(units.map(|units| entry(&format!("{path} units"), units)));
    }
    for (image, variable) in dataset.members().filter_map(|(_, own)| Some((own.full_image_path()?, own))) {
        for (dim, labels) in variable.dims.iter().filter_map(|dim| Some((dim, recorded_labels(dim)?))) {
            let key = join(image, dim.name.as_deref().unwrap_or_default());
            coordinates += &entry(&key, &serde_json::Value::from(labels).to_string());
        }
    }
    if let (Some(root), Some(first)) = (dataset.groups.get(""), dataset.variables.values().next()) {
        attributes.extend(raster::file_items(&root.attributes, first).iter().map(|(key, value)| entry(key, value)));
        let source = root.attributes.get(ome::XML_ATTRIBUTE).map(raster::as_text).and_then(original_xml);
        all.extend(source.map(|source| ("CommentAnnotation", SOURCE, escaped(&source))));
    }
    let maps = [(COORDINATES, coordinates), (ATTRIBUTES, attributes)].into_iter().filter(|(_, own)| !own.is_empty());
    all.extend(maps.map(|(namespace, entries)| ("MapAnnotation", namespace, entries)));
    Ok(all)
}

/// The XML of the file that the images first came from, which says what the instrument did.
fn original_xml(xml: String) -> Option<String> {
    let document = roxmltree::Document::parse(xml.trim_start_matches('\u{feff}').trim()).ok()?;
    if document.root_element().attribute("Creator") != Some(CREATOR) {
        return Some(xml.clone());
    }
    let kept = document.descendants().find(|node| node.attribute("Namespace") == Some(SOURCE))?;
    kept.first_element_child()?.text().map(str::to_owned)
}

fn type_name(variable: &Variable) -> Result<&'static str> {
    Ok(match variable.numeric()?.dtype {
        DType::Float32 => "float",
        DType::Float64 => "double",
        DType::Complex64 => "complex",
        DType::Complex128 => "double-complex",
        dtype @ (DType::Int64 | DType::UInt64) => {
            let why = format!("{}: an OME-TIFF cannot hold {dtype}", variable.subject);
            return Err(Error::usage(format!(
                "{why}; add --dtype i32, u32 or f64, which stop at a value that does not fit"
            )));
        }
        dtype => dtype.name(),
    })
}

/// An attribute and its unit. A length with no unit is in pixels, and a time with none is left out.
fn quantity(name: &str, value: f64, spacing: &Spacing, is_time: bool) -> Result<String> {
    let symbol = match spacing.unit.as_deref() {
        Some(unit) => Unit::parse(unit).map(Unit::symbol).ok_or_else(|| {
            Error::usage(format!("an OME-TIFF has no unit {unit:?}; give the sizes in another with --pixel-size"))
        })?,
        None if is_time => return Ok(String::new()),
        None => "pixel",
    };
    Ok(format!(" {name}=\"{value:?}\" {name}Unit=\"{symbol}\""))
}

fn pixels(dataset: &Dataset, image: &Image, number: usize, first_page: &mut u64) -> Result<String> {
    let variable = &dataset.variables[&image.path];
    let [y, x] = variable.plane().ok_or_else(|| Error::usage("a TIFF needs rows and columns"))?;
    let [t, c, z] = image.axes.map(|axis| axis.map(|axis| &variable.dims[axis]));
    let len = |dim: Option<&Dimension>| dim.map_or(1, |dim| dim.len);
    let samples = len(variable.dims.get(x + 1));
    let (counts, (y, x)) = ([len(t), len(c) / samples, len(z)], (Some(&variable.dims[y]), Some(&variable.dims[x])));
    let mut xml = format!(
        "<Pixels ID=\"Pixels:{number}\" DimensionOrder=\"XYZCT\" Type=\"{}\" SizeX=\"{}\" SizeY=\"{}\" SizeZ=\"{}\" \
         SizeC=\"{}\" SizeT=\"{}\" Interleaved=\"{}\" BigEndian=\"false\"",
        type_name(variable)?,
        len(x),
        len(y),
        len(z),
        len(c),
        len(t),
        samples > 1
    );
    // For each axis: the attributes of its step and of a plane's position, and its place among those of a plane.
    let axes = [
        (x, "PhysicalSizeX", "PositionX", None),
        (y, "PhysicalSizeY", "PositionY", None),
        (z, "PhysicalSizeZ", "PositionZ", Some(2)),
        (t, "TimeIncrement", "DeltaT", Some(0)),
    ];
    let mut placed = Vec::new();
    for (dim, size, position, place) in axes {
        let Some((dim, spacing)) = dim.and_then(|dim| Some((dim, dim.axis.spacing.clone()?))) else { continue };
        let middle = spacing.middle(dim.len);
        let (spacing, is_time) = (spacing.ascending(middle), place == Some(0));
        if spacing.unit.is_some() || spacing.step != 1.0 {
            xml += &quantity(size, spacing.step, &spacing, is_time)?;
        }
        placed.extend((dim.axis.has_position || spacing.start != 0.0).then_some((position, place, spacing)));
    }
    xml.push('>');
    let group = dataset.groups.get(&image.group).map(|group| group.attributes.clone()).unwrap_or_default();
    for channel in 0..counts[1] as usize {
        xml += &format!("<Channel ID=\"Channel:{number}:{channel}\" SamplesPerPixel=\"{samples}\"");
        if samples == 1 {
            let (label, colour) = omero::stated(&group, variable, channel, len(c) as usize);
            let label = c.and_then(|dim| dim.axis.labels.get(channel).map(String::as_str)).or(label);
            xml.extend(label.filter(|label| !label.is_empty()).map(|label| format!(" Name=\"{}\"", escaped(label))));
            xml.extend(colour.map(|rgb| format!(" Color=\"{}\"", (rgb << 8 | 0xff) as i32)));
        }
        xml.extend(omero::light(&group, channel).map(|(key, text)| format!(" {key}=\"{}\"", escaped(text))));
        xml += "/>";
    }
    let planes = region::product(counts);
    xml += &format!("<TiffData IFD=\"{first_page}\" PlaneCount=\"{planes}\"/>");
    *first_page += planes;
    for plane in region::positions(&region::whole(&counts)).filter(|_| !placed.is_empty()) {
        xml += &format!("<Plane TheT=\"{}\" TheC=\"{}\" TheZ=\"{}\"", plane[0], plane[1], plane[2]);
        for (name, place, spacing) in &placed {
            let value = spacing.start + spacing.step * place.map_or(0, |place| plane[place]) as f64;
            xml += &quantity(name, value, spacing, *place == Some(0))?;
        }
        xml += "/>";
    }
    Ok(xml + "</Pixels>")
}
