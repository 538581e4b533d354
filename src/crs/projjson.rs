//! PROJJSON as WKT 2, which has the same parts.

use serde_json::Value;

use super::wkt::quoted;

/// The members that any object may have. Only the name and the code are kept.
#[rustfmt::skip]
const DESCRIPTIVE: &[&str] = &[
    "$schema", "type", "name", "id", "ids", "scope", "area", "bbox", "usages", "remarks", "vertical_extent",
    "temporal_extent",
];
const GEODETIC: &[&str] = &["datum", "datum_ensemble", "coordinate_system"];

/// `None` unless each member is understood.
pub(crate) fn wkt_of_projjson(crs: &Value) -> Option<String> {
    let (keyword, members, parts): (_, &[&str], _) = match crs["type"].as_str()? {
        "GeographicCRS" => ("GEOGCRS", GEODETIC, vec![datum(crs)?, axes(crs)?]),
        "ProjectedCRS" => ("PROJCRS", &["base_crs", "conversion", "coordinate_system"], derived(crs, "CONVERSION")?),
        "DerivedGeographicCRS" => {
            ("GEOGCRS", &["base_crs", "conversion", "coordinate_system"], derived(crs, "DERIVINGCONVERSION")?)
        }
        "VerticalCRS" => {
            ("VERTCRS", &["datum", "coordinate_system"], vec![node("VDATUM", &crs["datum"], &[], vec![])?, axes(crs)?])
        }
        "CompoundCRS" => ("COMPOUNDCRS", &["components"], each(&crs["components"], wkt_of_projjson)?),
        "BoundCRS" => return bound(crs),
        _ => return None,
    };
    node(keyword, crs, members, parts)
}

fn has_only(object: &Value, members: &[&str]) -> Option<()> {
    let mut keys = object.as_object()?.keys().map(String::as_str);
    keys.all(|key| members.contains(&key) || DESCRIPTIVE.contains(&key)).then_some(())
}

fn each(list: &Value, convert: impl Fn(&Value) -> Option<String>) -> Option<Vec<String>> {
    list.as_array()?.iter().map(convert).collect()
}

/// `KEYWORD["name",parts,ID]`, where `parts` were made from `members`.
fn node(keyword: &str, object: &Value, members: &[&str], mut parts: Vec<String>) -> Option<String> {
    has_only(object, members)?;
    parts.insert(0, quoted(object["name"].as_str()?));
    for id in object.get("id").into_iter().chain(object["ids"].as_array().into_iter().flatten()) {
        let code = id["code"].as_u64().map(|code| code.to_string()).or(id["code"].as_str().map(quoted))?;
        parts.push(format!("ID[{},{code}]", quoted(id["authority"].as_str()?)));
    }
    Some(format!("{keyword}[{}]", parts.join(",")))
}

/// A unit's keyword, name and size.
fn unit(unit: &Value) -> Option<(&str, &str, f64)> {
    let keyword = match unit.as_str().or(unit["type"].as_str())? {
        "metre" => return Some(("LENGTHUNIT", "metre", 1.0)),
        "degree" => return Some(("ANGLEUNIT", "degree", 0.0174532925199433)),
        "unity" => return Some(("SCALEUNIT", "unity", 1.0)),
        "LinearUnit" => "LENGTHUNIT",
        "AngularUnit" => "ANGLEUNIT",
        "ScaleUnit" => "SCALEUNIT",
        _ => return None,
    };
    Some((keyword, unit["name"].as_str()?, unit["conversion_factor"].as_f64()?))
}

fn unit_node(value: &Value) -> Option<String> {
    unit(value).map(|(keyword, name, size)| format!("{keyword}[{},{size}]", quoted(name)))
}

/// The number and the unit of a value, which is in `usual` if it is a bare number.
fn measure(value: &Value, usual: &str) -> Option<(f64, Value)> {
    match value.as_f64() {
        Some(number) => Some((number, usual.into())),
        None => Some((value["value"].as_f64()?, value["unit"].clone())),
    }
}

fn ellipsoid(shape: &Value) -> Option<String> {
    let (major, length) = measure(shape.get("radius").or(shape.get("semi_major_axis"))?, "metre")?;
    let inverse_flattening = match shape.get("semi_minor_axis") {
        _ if shape.get("radius").is_some() => 0.0,
        Some(minor) => {
            let (minor, _) = measure(minor, "metre").filter(|(_, own)| *own == length)?;
            if minor == major { 0.0 } else { major / (major - minor) }
        }
        None => shape["inverse_flattening"].as_f64()?,
    };
    let members = ["radius", "semi_major_axis", "semi_minor_axis", "inverse_flattening"];
    node("ELLIPSOID", shape, &members, vec![format!("{major},{inverse_flattening}"), unit_node(&length)?])
}

fn datum(crs: &Value) -> Option<String> {
    if let Some(ensemble) = crs.get("datum_ensemble") {
        let mut parts =
            each(&ensemble["members"], |member| Some(format!("MEMBER[{}]", quoted(member["name"].as_str()?))))?;
        parts.push(ellipsoid(&ensemble["ellipsoid"])?);
        parts.push(format!("ENSEMBLEACCURACY[{}]", ensemble["accuracy"].as_str()?.parse::<f64>().ok()?));
        return node("ENSEMBLE", ensemble, &["members", "ellipsoid", "accuracy"], parts);
    }
    let datum = &crs["datum"];
    let members = ["ellipsoid", "prime_meridian", "anchor", "anchor_epoch", "frame_reference_epoch"];
    let mut text = node("DATUM", datum, &members, vec![ellipsoid(&datum["ellipsoid"])?])?;
    if let Some(epoch) = datum.get("frame_reference_epoch") {
        text = format!("DYNAMIC[FRAMEEPOCH[{}]],{text}", epoch.as_f64()?);
    }
    if let Some(meridian) = datum.get("prime_meridian") {
        let (longitude, angle) = measure(&meridian["longitude"], "degree")?;
        text = text + "," + &node("PRIMEM", meridian, &["longitude"], vec![longitude.to_string(), unit_node(&angle)?])?;
    }
    Some(text)
}

fn axes(crs: &Value) -> Option<String> {
    let system = &crs["coordinate_system"];
    let word = |value: &Value| {
        value.as_str().filter(|word| word.chars().all(|letter| letter.is_ascii_alphabetic())).map(str::to_owned)
    };
    let axes = each(&system["axis"], |axis| {
        let mut parts = vec![word(&axis["direction"])?];
        if let Some(meridian) = axis.get("meridian") {
            let (longitude, angle) = measure(&meridian["longitude"], "degree")?;
            parts.push(format!("MERIDIAN[{longitude},{}]", unit_node(&angle)?));
        }
        parts.push(unit_node(&axis["unit"])?);
        node("AXIS", axis, &["abbreviation", "direction", "meridian", "unit"], parts)
    })?;
    Some(format!("CS[{},{}],{}", word(&system["subtype"])?, axes.len(), axes.join(",")))
}

fn operation(keyword: &str, operation: &Value, parameter: impl Fn(&Value) -> Option<Vec<String>>) -> Option<String> {
    let mut parts = vec![node("METHOD", &operation["method"], &[], vec![])?];
    if let Some(parameters) = operation.get("parameters") {
        parts.extend(each(parameters, |one| node("PARAMETER", one, &["value", "unit"], parameter(one)?))?);
    }
    node(keyword, operation, &["method", "parameters"], parts)
}

fn derived(crs: &Value, keyword: &str) -> Option<Vec<String>> {
    let base = &crs["base_crs"];
    // A base CRS has no axes in WKT, so it cannot be geocentric or have heights.
    let system = &base["coordinate_system"];
    if !system.is_null() && (system["subtype"] != "ellipsoidal" || system["axis"].as_array()?.len() != 2) {
        return None;
    }
    let parameter = |one: &Value| Some(vec![one["value"].as_f64()?.to_string(), unit_node(&one["unit"])?]);
    let conversion = operation(keyword, &crs["conversion"], parameter)?;
    Some(vec![node("BASEGEOGCRS", base, GEODETIC, vec![datum(base)?])?, conversion, axes(crs)?])
}

fn bound(crs: &Value) -> Option<String> {
    has_only(crs, &["source_crs", "target_crs", "transformation"])?;
    // These parameters have no units in WKT: they are metres, seconds of arc, and a ratio.
    let parameter = |one: &Value| {
        let (value, (keyword, name, size)) = (one["value"].as_f64()?, unit(&one["unit"])?);
        let number = match (keyword, name) {
            ("ANGLEUNIT", "arc-second") => value,
            ("ANGLEUNIT", _) => (value * size).to_degrees() * 3600.0,
            ("SCALEUNIT", _) => 1.0 + value * size,
            _ => value * size,
        };
        Some(vec![number.to_string()])
    };
    let change = operation("ABRIDGEDTRANSFORMATION", &crs["transformation"], parameter)?;
    let (source, target) = (wkt_of_projjson(&crs["source_crs"])?, wkt_of_projjson(&crs["target_crs"])?);
    Some(format!("BOUNDCRS[SOURCECRS[{source}],TARGETCRS[{target}],{change}]"))
}
