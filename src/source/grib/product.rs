//! What a field is of: its parameter, level and statistic, under the names that ecCodes and cfgrib give them.

use super::octets::descaled;
use super::tables::{self, Concepts, Keys, MISSING};

pub(super) const UNKNOWN: &str = "unknown";
/// The last version of the WMO's tables for which ECMWF has its older names.
const OLDER_TABLES: i64 = 33;

/// Parts of the names of keys that are read as the parameter, the level or the period.
#[rustfmt::skip]
const INTERPRETED: [&str; 23] = [
    "discipline", "parameterCategory", "parameterNumber", "table2Version", "indicatorOfParameter", "FixedSurface",
    "Level", "level", "TimeRange", "timeRange", "TimeIncrement", "timeIncrement", "typeOfStatisticalProcessing", "is_",
    "pressureUnits", "stepType", "NV", "genVert", "ablesVersion", "true", "ridDefinition", "GridInReference", "marsType",
];
/// Parts of the names of keys that say where a field came from, and may change along one variable.
#[rustfmt::skip]
const PROVENANCE: [&str; 21] = [
    "entre", "Process", "productionStatus", "mars", "experiment", "typeOfEnsembleForecast", "ModelVersion", "wallClock",
    "StartOf", "sampleSize", "UsedInLocalTime", "RadarSites", "TheCluster", "ensembleForecastNumbers", "local", "uuid",
    "FromEnsembleMean", "OfStandardDeviation", "generation", "forecastProbabilityNumber", "OfForecastProbabilities",
];
/// Keys that hold a part of `PROVENANCE`, but change what the values mean.
const MEANINGFUL: [&str; 4] =
    ["sourceSinkChemicalPhysicalProcess", "statisticalProcess", "spatialProcessing", "spatialVicinityProcessing"];

#[rustfmt::skip]
const STATISTICS: [(i64, &str); 16] = [
    (0, "avg"), (1, "accum"), (2, "max"), (3, "min"), (4, "diff"), (5, "rms"), (6, "sd"), (7, "cov"), (8, "sdiff"),
    (9, "ratio"), (10, "stdanom"), (11, "sum"), (100, "severity"), (101, "mode"), (102, "index"), (255, "instant"),
];

/// The units of levels, by their type in GRIB 1 and in GRIB 2. Those of GRIB 1's layers are coarse.
#[rustfmt::skip]
const LEVEL_UNITS: [&[(&[i64], &str)]; 2] = [
    &[
        (&[100, 115, 116], "hPa"), (&[101], "kPa"), (&[210], "Pa"), (&[103, 105, 160], "m"), (&[104, 106], "100 m"),
        (&[111, 112, 125], "cm"), (&[107, 119], "0.0001"), (&[108, 120], "0.01"), (&[113], "K"), (&[20], "0.01 K"),
        (&[117], "1e-9 K m2 kg-1 s-1"),
    ],
    &[(&[100], "hPa"), (&[108], "Pa"), (&[102, 103, 106, 117, 160, 161], "m"), (&[20, 107], "K"), (&[109], "1e-9 K m2 kg-1 s-1")],
];

/// A level, and for a layer its other side.
type Level = (f64, Option<f64>);

/// Keys and their values, as they go into attributes and names.
pub(super) type Details = Vec<(&'static str, String)>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct LevelType {
    pub name: &'static str,
    pub units: &'static str,
    /// The type's code, if it has no name.
    pub code: Option<[i64; 2]>,
}

/// What all the fields of one variable share.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Quantity {
    pub name: String,
    pub level_type: Option<LevelType>,
    pub statistic: &'static str,
    /// The parameter's id, short name, units and name, with tabs between them.
    pub parameter: Option<&'static str>,
    pub standard_name: Option<&'static str>,
    /// The other keys that change what the values mean, such as a percentile or a chemical.
    pub details: Details,
    /// True if the values are the probability of an event, and `parameter` is what the event is about.
    pub is_probability: bool,
}

pub(super) struct Product {
    pub quantity: Quantity,
    pub level: Option<Level>,
    pub provenance: Details,
    pub centre: i64,
    /// The parameter's numbers, joined by dots.
    pub numbers: String,
}

/// A fixed surface of GRIB 2, in the units that ecCodes gives it. `side` is `First` or `Second`.
fn surface(keys: &Keys, side: &str) -> Option<f64> {
    let key = |part: &str| keys.get(&format!("{part}Of{side}FixedSurface")).filter(|&value| value != MISSING);
    let shift = match key("type")? {
        100 => 2,
        109 => -9,
        _ => 0,
    };
    // NCEP stores negative levels with a sign bit.
    let value = key("scaledValue").map(|value| if value > MISSING { MISSING + 1 - value } else { value })?;
    Some(descaled(value, key("scaleFactor").unwrap_or(0) + shift))
}

/// The level's type codes and its values. Adds the key on which the name of a pressure level depends.
fn level(edition: u8, keys: &mut Keys) -> Option<([i64; 2], Level)> {
    if edition == 1 {
        let [value, other] = ["level", "otherLevel"].map(|key| keys.get(key).map(|value| value as f64));
        return Some(([keys.get("indicatorOfTypeOfLevel")?, 255], (value?, other)));
    }
    let types = [keys.get("typeOfFirstFixedSurface")?, keys.get("typeOfSecondFixedSurface")?];
    let [first, second] = ["First", "Second"].map(|side| surface(keys, side));
    let (first, second) = (first.unwrap_or(0.0), second.filter(|_| types[1] != 255));
    let is_in_pascals = types == [100, 255] && first < 1.0 && keys.get("scaleFactorOfFirstFixedSurface") == Some(0);
    keys.0.push((if is_in_pascals { "pressureUnits:Pa" } else { "pressureUnits:hPa" }, 1));
    keys.0.push(("genVertHeightCoords", (types[0] == 150).into()));
    let values = match (types, second) {
        _ if is_in_pascals => ((first * 100.0).round(), None),
        // Layers of snow, soil, ice and ocean are numbered by their lower side.
        ([114 | 151 | 152 | 168, other], Some(second)) if other == types[0] => (second, Some(first)),
        _ => (first, second),
    };
    Some((types, values))
}

/// The folder of the tables that count beside the WMO's, and the variant of the parameter tables.
fn local_tables(concepts: &Concepts) -> (&'static str, &'static str) {
    let keys = concepts.keys;
    let centre = keys.get("centre").and_then(|code| tables::entry("centre", code)?.split('\t').next()).unwrap_or("");
    if concepts.edition == 1 {
        return (centre, "");
    }
    let folder = concepts.find("", "dataset").filter(|name| *name != UNKNOWN).unwrap_or(centre);
    let goes_by_version = concepts.find(folder, "MTG2SwitchViaTablesVersionConcept") == Some("1");
    let variant = match concepts.find(folder, "MTG2SwitchConcept") {
        Some("0") => ".lte33",
        Some("1") => "",
        Some("2") => ".chemsplit",
        _ if !goes_by_version => "",
        _ if keys.get("tablesVersion") <= Some(OLDER_TABLES) => ".lte33",
        // The classes of the atmosphere service.
        _ if matches!(keys.get("marsClass"), Some(19 | 36 | 44)) => ".chemsplit",
        _ => "",
    };
    (folder, variant)
}

fn statistic(concepts: &Concepts, folder: &str) -> Option<&'static str> {
    let keys = concepts.keys;
    match keys.get("typeOfStatisticalProcessing") {
        _ if concepts.edition == 1 => concepts.find(folder, "stepType"),
        None => Some("instant"),
        Some(0) if keys.get("typeOfTimeIncrement") == Some(1) => Some("avgd"),
        Some(code) => STATISTICS.iter().find(|(own, _)| *own == code).map(|(_, name)| *name),
    }
}

fn details<'a>(keys: &Keys, names: impl Iterator<Item = &'a &'static str>) -> Details {
    let text = |name: &'static str| {
        let stated = keys.all(name).zip(0..).filter(|&(value, _)| value != MISSING);
        // A scaled value and its factor are one number, under the rest of their names.
        let (name, values) = match name.strip_prefix("scaledValueOf") {
            Some(rest) => {
                let factor = |place| keys.all(&format!("scaleFactorOf{rest}")).nth(place).filter(|&own| own != MISSING);
                (
                    rest,
                    Vec::from_iter(
                        stated.map(|(value, place)| descaled(value, factor(place).unwrap_or(0)).to_string()),
                    ),
                )
            }
            None => (name, Vec::from_iter(stated.map(|(value, _)| value.to_string()))),
        };
        (!values.is_empty() && !name.starts_with("scaleFactorOf")).then(|| (name, values.join(" ")))
    };
    std::collections::BTreeSet::from_iter(names.copied()).into_iter().filter_map(text).collect()
}

/// A short name as the name of a variable, as ecCodes makes it.
fn variable_name(short_name: &str, id: &str) -> String {
    match short_name.trim() {
        "" | "~" => format!("p{id}"),
        name if name.starts_with(|first: char| first.is_ascii_digit()) => format!("p{id}"),
        name => name.replace(['/', '\\'], "_"),
    }
}

impl Product {
    pub fn new(edition: u8, mut keys: Keys) -> Self {
        let number_keys: &[_] = match edition {
            1 => &["table2Version", "indicatorOfParameter"],
            _ => &["discipline", "parameterCategory", "parameterNumber"],
        };
        let numbers =
            Vec::from_iter(number_keys.iter().flat_map(|key| keys.get(key)).map(|own| own.to_string())).join(".");
        let level = level(edition, &mut keys);
        keys.0.push(("true", 1));
        let concepts = Concepts { edition, parameter: &numbers, keys: &keys };
        let (folder, variant) = local_tables(&concepts);
        let statistic = statistic(&concepts, folder);
        keys.0.push(("stepType:accum", (statistic == Some("accum")).into()));
        let concepts = Concepts { edition, parameter: &numbers, keys: &keys };

        let parameter = concepts.find_anywhere(folder, "paramId", variant);
        let stated = if edition == 1 {
            concepts.find_anywhere(folder, "cfVarName", "")
        } else {
            concepts.find(folder, "cfVarName")
        };
        let name = match parameter.map(|values| Vec::from_iter(values.split('\t'))).as_deref() {
            Some([id, short_name, ..]) => stated.map_or_else(|| variable_name(short_name, id), str::to_owned),
            _ => UNKNOWN.to_owned(),
        };
        let level_type = level.map(|(codes, _)| {
            let name = match edition {
                1 => concepts.find_anywhere(folder, "typeOfLevel", ""),
                _ => concepts.find(folder, "typeOfLevelConcept"),
            };
            let units = LEVEL_UNITS[usize::from(edition) - 1].iter().find(|(own, _)| own.contains(&codes[0]));
            let units = if name == Some("isobaricInPa") { "Pa" } else { units.map_or("1", |(_, units)| units) };
            LevelType { name: name.unwrap_or(UNKNOWN), units, code: name.is_none().then_some(codes) }
        });

        let has_part = |name: &str, parts: &[&str]| parts.iter().any(|part| name.contains(part));
        let (provenance, mut meaningful): (Vec<_>, Vec<_>) = (keys.0.iter().map(|(name, _)| name))
            .filter(|name| !has_part(name, &INTERPRETED))
            .partition(|name| has_part(name, &PROVENANCE) && !has_part(name, &MEANINGFUL));
        meaningful.extend(number_keys.iter().filter(|_| parameter.is_none()));
        if statistic.is_none() || keys.get("numberOfTimeRanges") > Some(1) {
            meaningful.extend(&["typeOfStatisticalProcessing", "timeRangeIndicator"]);
        }
        let (mut own, mut provenance) =
            (details(&keys, meaningful.into_iter()), details(&keys, provenance.into_iter()));
        // Analyses, forecasts and members continue each other. A mean or a spread of members is another quantity.
        if let Some(kind) = keys.get("marsType").and_then(|code| tables::entry("type", code)?.split('\t').next()) {
            let list = if ["an", "fc", "cf", "pf"].contains(&kind) { &mut provenance } else { &mut own };
            list.push(("dataType", kind.to_owned()));
        }
        let quantity = Quantity {
            name,
            level_type,
            statistic: statistic.unwrap_or(UNKNOWN),
            parameter,
            standard_name: concepts.find_anywhere(folder, "cfName", ""),
            details: own,
            is_probability: keys.get("probabilityType").is_some(),
        };
        let centre = keys.get("centre").unwrap_or(0);
        Self { quantity, level: level.map(|(_, values)| values), provenance, centre, numbers }
    }
}
