//! EPSG's units of measure, and the units of its vertical CRSs, as of version 11 of its dataset.

/// A unit's name, and its size in metres or radians.
#[derive(Clone, Copy)]
pub(crate) struct Unit {
    pub name: &'static str,
    pub size: f64,
}

pub(crate) const METRE: Unit = Unit { name: "metre", size: 1.0 };
pub(crate) const DEGREE: Unit = Unit { name: "degree", size: 0.0174532925199433 };

#[rustfmt::skip]
const LENGTHS: &[(u32, &str, f64)] = &[
    (1025, "millimetre", 0.001), (1033, "centimetre", 0.01), (9001, "metre", 1.0), (9002, "foot", 0.3048),
    (9003, "US survey foot", 1200.0 / 3937.0), (9005, "Clarke's foot", 0.3047972654), (9014, "fathom", 1.8288),
    (9030, "nautical mile", 1852.0), (9031, "German legal metre", 1.0000135965),
    (9033, "US survey chain", 20.1168402336805), (9034, "US survey link", 0.201168402336805),
    (9035, "US survey mile", 1609.34721869444), (9036, "kilometre", 1000.0), (9037, "Clarke's yard", 0.9143917962),
    (9038, "Clarke's chain", 20.1166195164), (9039, "Clarke's link", 0.201166195164),
    (9040, "British yard (Sears 1922)", 0.914398414616029), (9041, "British foot (Sears 1922)", 0.304799471538676),
    (9042, "British chain (Sears 1922)", 20.1167651215526), (9043, "British link (Sears 1922)", 0.201167651215526),
    (9050, "British yard (Benoit 1895 A)", 0.9143992), (9051, "British foot (Benoit 1895 A)", 0.304799733333333),
    (9052, "British chain (Benoit 1895 A)", 20.1167824), (9053, "British link (Benoit 1895 A)", 0.201167824),
    (9060, "British yard (Benoit 1895 B)", 0.914399204289812),
    (9061, "British foot (Benoit 1895 B)", 0.304799734763271),
    (9062, "British chain (Benoit 1895 B)", 20.1167824943759),
    (9063, "British link (Benoit 1895 B)", 0.201167824943759), (9070, "British foot (1865)", 0.304800833333333),
    (9080, "Indian foot", 0.304799510248147), (9081, "Indian foot (1937)", 0.30479841),
    (9082, "Indian foot (1962)", 0.3047996), (9083, "Indian foot (1975)", 0.3047995),
    (9084, "Indian yard", 0.914398530744441), (9085, "Indian yard (1937)", 0.91439523),
    (9086, "Indian yard (1962)", 0.9143988), (9087, "Indian yard (1975)", 0.9143985), (9093, "Statute mile", 1609.344),
    (9094, "Gold Coast foot", 0.304799710181509), (9095, "British foot (1936)", 0.3048007491), (9096, "yard", 0.9144),
    (9097, "chain", 20.1168), (9098, "link", 0.201168), (9099, "British yard (Sears 1922 truncated)", 0.914398),
    (9300, "British foot (Sears 1922 truncated)", 0.304799333333333),
    (9301, "British chain (Sears 1922 truncated)", 20.116756),
];

/// The vertical CRSs that count downwards.
#[rustfmt::skip]
const DEPTHS: &[u32] = &[
    5336, 5612, 5614, 5706, 5715, 5734, 5739, 5789, 5831, 5861, 5862, 5863, 5864, 5865, 5866, 5867, 5873, 6357, 6358,
    6359, 7976, 8051, 8053, 8358, 8378, 8897, 9287, 9288, 9672, 10150, 10151, 10349, 10364, 10370, 10371, 10372, 10373,
    10374, 10375, 10376, 10377, 10378, 10379, 10547, 10548, 10549, 10550, 10551, 10552, 10649, 10650, 10678,
];

impl Unit {
    pub fn of_length(code: u32) -> Option<Self> {
        LENGTHS.iter().find(|(known, ..)| *known == code).map(|&(_, name, size)| Self { name, size })
    }

    pub fn lengths() -> impl Iterator<Item = Self> {
        LENGTHS.iter().map(|&(_, name, size)| Self { name, size })
    }

    /// The code of the unit of length that has this size.
    pub fn length_code(size: f64) -> Option<u32> {
        LENGTHS.iter().find(|&&(_, name, known)| Self { name, size: known }.has_size(size)).map(|(code, ..)| *code)
    }

    pub fn of_angle(code: u32) -> Option<Self> {
        let (name, size) = match code {
            9101 => ("radian", 1.0),
            // Degrees, minutes and seconds are a way of printing: keys and tags hold degrees.
            9102 | 9107 | 9108 | 9122 => return Some(DEGREE),
            9103 => ("arc-minute", DEGREE.size / 60.0),
            9104 => ("arc-second", DEGREE.size / 3600.0),
            9105 | 9106 => ("grad", 0.015707963267949),
            9109 => ("microradian", 1e-6),
            _ => return None,
        };
        Some(Self { name, size })
    }

    pub fn of_vertical_crs(code: u32) -> Self {
        let unit = match code {
            5614 | 6130..=6132 | 8050 | 8051 | 8228 | 8897 => 9002,
            5702 | 6358..=6360 | 8052 | 8053 => 9003,
            5754 => 9095,
            _ => 9001,
        };
        Self::of_length(unit).unwrap_or(METRE)
    }

    /// True if the sizes differ only by rounding. The nearest two units, both feet, differ by 3e-9 of their size.
    pub fn has_size(self, size: f64) -> bool {
        (self.size / size - 1.0).abs() < 1e-10
    }

    /// A value in this unit as one in the unit of that size.
    pub fn convert(self, value: f64, size: f64) -> f64 {
        if self.has_size(size) { value } else { value * self.size / size }
    }

    pub fn wkt(self) -> String {
        format!("UNIT[\"{}\",{}]", self.name, self.size)
    }
}

pub(crate) fn is_depth(vertical_crs: u32) -> bool {
    DEPTHS.contains(&vertical_crs)
}
