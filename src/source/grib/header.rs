//! The sections that say what a field is, and when: section 1 of GRIB 1, and sections 1, 2 and 4 of GRIB 2.

use zarr_convert_kernels::error::{Error, Result};

use super::octets::Octets;
use super::tables::{self, Keys, MISSING};
use crate::time::calendar::{Calendar, Date};

const ECMWF: i64 = 98;
const DAY: i64 = 86_400;
const CALENDAR: Calendar = Calendar::ProlepticGregorian;
/// GRIB 1's types of level that have an octet for each side of a layer.
const LAYERS: [i64; 12] = [101, 104, 106, 108, 110, 112, 114, 116, 120, 121, 128, 141];
/// Parts of the names of keys that change from field to field. None says what a field is.
#[rustfmt::skip]
const PER_FIELD: [&str; 8] = [
    "orecastTime", "EndOfOverall", "DataCutoff", "numberOfMissing", "perturbationNumber", "numberOfForecastsInEnsemble",
    "aveDirection", "aveFrequenc",
];

/// A field's place along the dimensions, but for its level.
#[derive(Clone, Copy, Default)]
pub(super) struct Labels {
    /// The reference time, in seconds since 1970.
    pub time: i64,
    /// The start and the end of the field's period, in seconds after `time`.
    pub period: [i64; 2],
    pub member: Option<i32>,
    /// The direction's and the frequency's number in a wave spectrum.
    pub wave: Option<[i32; 2]>,
    /// True if the time at which the field is valid stands for both `time` and the step.
    pub is_by_valid_time: bool,
}

pub(super) struct Header {
    pub keys: Keys,
    pub labels: Labels,
    /// Why the field cannot be read.
    pub refusal: Option<String>,
}

fn reference_time([year, month, day, hour, minute, second]: [i64; 6]) -> Result<i64> {
    let is_valid = (1..=12).contains(&month) && hour <= 24 && minute < 60 && second <= 60;
    let day_number = is_valid.then(|| CALENDAR.day_number(Date { year, month, day })).flatten();
    let why = || Error::data(format!("its time {year}-{month:02}-{day:02} {hour:02}:{minute:02} does not exist"));
    Ok(day_number.ok_or_else(why)? * DAY + hour * 3600 + minute * 60 + second)
}

/// The time that is `count` units after `time`. A day past the end of a shorter month becomes its last.
fn later(edition: u8, time: i64, count: i64, unit: i64) -> Result<i64> {
    let (seconds, months) = match (unit, edition) {
        _ if count == 0 => return Ok(time),
        (0, _) => (60, 0),
        (1, _) => (3600, 0),
        (2, _) => (DAY, 0),
        (3..=7, _) => (0, [1, 12, 120, 360, 1200][unit as usize - 3]),
        (10..=12, _) => (3600 * [3, 6, 12][unit as usize - 10], 0),
        (13, 2) | (254, 1) => (1, 0),
        (13, 1) | (14, 2) => (900, 0),
        (14, 1) | (15, 2) => (1800, 0),
        _ => return Err(Error::data(format!("its unit of time, {unit}, is not known"))),
    };
    let date = CALENDAR.date(time.div_euclid(DAY));
    let month = 12 * date.year + date.month - 1 + count * months;
    let is_near = (count * months).abs() < 1 << 20;
    let Some([Some(first), Some(next)]) = is_near.then(|| [month, month + 1].map(|own| CALENDAR.start_of_month(own)))
    else {
        return Err(Error::data("its forecast time is out of range"));
    };
    Ok((first + date.day - 1).min(next - 1) * DAY + time.rem_euclid(DAY) + count * seconds)
}

/// The keys that ECMWF's local sections start with.
fn mars_keys(local: Octets, first: usize, width: usize) -> Result<[(&'static str, i64); 4]> {
    Ok([
        ("marsClass", local.unsigned(first, width)?),
        ("marsType", local.unsigned(first + width, width)?),
        ("marsStream", local.unsigned(first + 2 * width, 2)?),
        (
            "experimentVersionNumber",
            str::from_utf8(local.bytes(first + 2 * width + 2, 4)?)
                .ok()
                .and_then(|text| i64::from_str_radix(text, 36).ok())
                .unwrap_or(0),
        ),
    ])
}

impl Header {
    /// The period is as stated. [`Labels::with_statistic`] corrects it.
    pub fn of_edition_1(section: Octets) -> Result<Self> {
        let octet = |place| section.unsigned(place, 1);
        let mut keys = Vec::new();
        for (name, place) in [
            ("table2Version", 4),
            ("centre", 5),
            ("generatingProcessIdentifier", 6),
            ("indicatorOfParameter", 9),
            ("indicatorOfTypeOfLevel", 10),
            ("timeRangeIndicator", 21),
            ("subCentre", 26),
        ] {
            keys.push((name, octet(place)?));
        }
        let is_layer = LAYERS.contains(&octet(10)?);
        let (top, bottom) =
            if is_layer { (octet(11)?, octet(12)?) } else { (section.unsigned(11, 2)?, section.unsigned(11, 2)?) };
        keys.extend([("level", top), ("topLevel", top), ("bottomLevel", bottom)]);
        keys.extend(is_layer.then_some(("otherLevel", bottom)));
        let year = 100 * (octet(25)? - 1) + octet(13)?;
        let time = reference_time([year, octet(14)?, octet(15)?, octet(16)?, octet(17)?, 0])?;
        let counts = match octet(21)? {
            10 => [section.unsigned(19, 2)?; 2],
            0 | 1 => [octet(19)?; 2],
            _ => [octet(19)?, octet(20)?],
        };
        let [start, end] = counts.map(|count| later(1, time, count, octet(18)?));
        let mut labels = Labels { time, period: [start? - time, end? - time], ..Labels::default() };
        if section.0.len() >= 49 && [octet(5)?, octet(26)?].contains(&ECMWF) {
            keys.extend(mars_keys(section, 42, 1)?);
            let place = tables::entry("number", octet(41)?).and_then(|entry| entry.split_once('\t'));
            let member = place.and_then(|(first, len)| section.unsigned(first.parse().ok()?, len.parse().ok()?).ok());
            labels.member = member.map(|number| number as i32);
            if octet(41)? == 13 {
                labels.wave = Some([octet(52)? as i32, octet(53)? as i32]);
            }
        } else if let Ok(start) = section.unsigned(41, 4) {
            keys.push(("localIdentification", start));
        }
        Ok(Self { keys: Keys(keys), labels, refusal: None })
    }

    pub fn of_edition_2(discipline: u8, identification: Octets, local: Octets, product: Octets) -> Result<Self> {
        let mut keys = Keys(vec![("discipline", discipline.into()), ("NV", product.unsigned(6, 2)?)]);
        for (name, place, len) in [
            ("centre", 6, 2),
            ("subCentre", 8, 2),
            ("tablesVersion", 10, 1),
            ("localTablesVersion", 11, 1),
            ("productionStatusOfProcessedData", 20, 1),
            ("typeOfProcessedData", 21, 1),
        ] {
            keys.0.push((name, identification.unsigned(place, len)?));
        }
        if local.0.len() >= 17 && [keys.get("centre"), keys.get("subCentre")].contains(&Some(ECMWF)) {
            keys.0.extend(mars_keys(local, 8, 2)?);
        }
        let mut parts = [identification.unsigned(13, 2)?; 6];
        for (part, place) in parts[1..].iter_mut().zip(15..) {
            *part = identification.unsigned(place, 1)?;
        }
        let (time, template) = (reference_time(parts)?, product.unsigned(8, 2)?);
        let refusal = match tables::entry("template", template) {
            _ if identification.0.len() > 21 && identification.from(22).iter().any(|&byte| byte != 0) => {
                Some("a calendar of its own is not read".to_owned())
            }
            Some(layout) => read_fields(product, &mut 10, &mut layout.split(' '), &mut keys).map(|()| None)?,
            None => Some(format!("its product template 4.{template} is not read")),
        };
        if refusal.is_some() {
            keys.0.extend([
                ("parameterCategory", product.unsigned(10, 1)?),
                ("parameterNumber", product.unsigned(11, 1)?),
            ]);
        }
        let number = |key| keys.get(key).map(|number| number as i32);
        let wave = number("waveDirectionNumber").zip(number("waveFrequencyNumber")).map(<[i32; 2]>::from);
        let labels = Labels {
            time,
            period: period(&keys, time)?,
            member: number("perturbationNumber"),
            wave,
            is_by_valid_time: false,
        };
        keys.0.retain(|(name, _)| !PER_FIELD.iter().any(|part| name.contains(part)));
        add_constituent_keys(&mut keys);
        Ok(Self { keys, labels, refusal })
    }
}

impl Labels {
    /// In GRIB 1 the statistic says whether the second of the two times is the end of a period.
    pub fn with_statistic(self, statistic: &str, indicator: u8) -> Self {
        let [first, second] = self.period;
        let period = match statistic {
            "instant" | "avgfc" | "avgua" | "avgia" => [first; 2],
            _ if indicator <= 1 => [0, first],
            _ => [first, second],
        };
        Self { period, ..self }
    }
}

/// Reads the fields of a layout, up to the end of the list that it is in.
fn read_fields(
    section: Octets,
    place: &mut usize,
    layout: &mut std::str::Split<'static, char>,
    keys: &mut Keys,
) -> Result<()> {
    while let Some(word) = layout.next().filter(|word| *word != "]") {
        if let Some(counter) = word.strip_prefix('[') {
            for _ in 0..keys.get(counter).or(keys.get("NB")).unwrap_or(0) {
                read_fields(section, place, &mut layout.clone(), keys)?;
            }
            layout.find(|word| *word == "]");
        } else if let Some((name, form)) = word.split_once(':') {
            let len = form[1..].trim_end_matches('m').parse().unwrap_or(1);
            let value = match form.as_bytes() {
                [.., b'm'] if section.is_missing(*place, len)? => MISSING,
                [b's', ..] => section.signed(*place, len)?,
                _ => section.unsigned(*place, len)?,
            };
            keys.0.push((name, value));
            *place += len;
        }
    }
    Ok(())
}

/// A statistic over forecasts from successive times has no length along `step`.
fn period(keys: &Keys, time: i64) -> Result<[i64; 2]> {
    let count = keys.get("forecastTime").filter(|&count| count != -MISSING && keys.get("localTimeMethod").is_none());
    let start = later(2, time, count.unwrap_or(0), keys.get("indicatorOfUnitForForecastTime").unwrap_or(1))?;
    let lengths = keys.all("lengthOfTimeRange").zip(keys.all("indicatorOfUnitForTimeRange"));
    let end = match lengths.zip(keys.all("typeOfTimeIncrement")).find(|(_, increment)| *increment != 1) {
        Some(((count, unit), _)) => later(2, start, count, unit)?,
        None => start,
    };
    Ok([start - time, end - time])
}

/// Adds the keys by which the tables tell chemicals from aerosols.
fn add_constituent_keys(keys: &mut Keys) {
    let Some(constituent) = keys.get("constituentType") else { return };
    let has = |key| keys.get(key).is_some();
    let (is_aerosol, is_source) = (has("typeOfSizeInterval"), has("sourceSinkChemicalPhysicalProcess"));
    let flags = [
        ("is_chemical", !is_aerosol && !is_source && !has("typeOfDistributionFunction")),
        ("is_chemical_srcsink", !is_aerosol && is_source),
        ("is_aerosol", is_aerosol),
        ("is_aerosol_optical", has("typeOfWavelengthInterval")),
    ];
    keys.0.extend(flags.map(|(key, holds)| (key, i64::from(holds))));
    keys.0.extend(is_aerosol.then_some(("aerosolType", constituent)));
}
