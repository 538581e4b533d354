//! Paints a plane of numbers, with a title above and a colour bar below.

use std::io;

use font8x8::legacy::BASIC_LEGACY;

use crate::report::SampleChannel;

type Colour = [u8; 3];

/// The whole picture's greatest width and height.
const SIDE: usize = 1024;
const MARGIN: usize = 12;
/// The side of a glyph: the font's 8 pixels, doubled.
const GLYPH: usize = 16;
const LINE: usize = GLYPH + 8;
const LEAST_WIDTH: usize = 640;
pub(super) const MOST_COLUMNS: usize = SIDE - 2 * MARGIN;
pub(super) const MOST_ROWS: usize = SIDE - 2 * MARGIN - 3 * LINE;

/// The share of values at each end that the scale leaves out, so that a few outliers do not flatten the rest.
const TAIL: f64 = 0.02;
/// The share left out at each end of a channel's range. It is small, as cells often cover little of an image.
const CHANNEL_TAIL: f64 = 0.001;
const PAPER: Colour = [255, 255, 255];
const INK: Colour = [32, 32, 32];
const MISSING: Colour = [200, 200, 200];
const MISSING_LABEL: &str = "missing";
/// Viridis, at nine even steps.
#[rustfmt::skip]
const SCALE: [Colour; 9] = [
    [68, 1, 84], [71, 45, 123], [59, 82, 139], [44, 114, 142], [33, 145, 140],
    [40, 174, 128], [94, 201, 98], [173, 220, 48], [253, 231, 37],
];

pub(super) struct Picture {
    /// The values, row by row from the top. NaN is missing.
    pub values: Vec<f64>,
    pub columns: usize,
    /// The channels of an image. If there are any, `values` has a plane for each, and their colours are added.
    pub channels: Vec<SampleChannel>,
    pub title: String,
}

fn colour(share: f64) -> Colour {
    let place = share.clamp(0.0, 1.0) * (SCALE.len() - 1) as f64;
    let below = (place as usize).min(SCALE.len() - 2);
    let mix = |one: u8, other: u8| f64::from(one) + (f64::from(other) - f64::from(one)) * (place - below as f64);
    [0, 1, 2].map(|channel| mix(SCALE[below][channel], SCALE[below + 1][channel]).round() as u8)
}

/// A number with the digits that tell it from others within `span`.
fn label(value: f64, span: f64) -> String {
    let decimals = 2 - if span > 0.0 { span } else { value.abs().max(1e-3) }.log10().floor().min(400.0) as i32;
    match format!("{value:.*}", decimals.max(0) as usize) {
        plain if plain.len() <= 9 => plain,
        _ => format!("{value:.2e}"),
    }
}

struct Canvas {
    pixels: Vec<Colour>,
    width: usize,
}

impl Canvas {
    fn paint(&mut self, [left, top]: [usize; 2], [width, height]: [usize; 2], colour: impl Fn(usize, usize) -> Colour) {
        for (y, row) in self.pixels.chunks_mut(self.width).skip(top).take(height).enumerate() {
            row.iter_mut().skip(left).take(width).enumerate().for_each(|(x, pixel)| *pixel = colour(x, y));
        }
    }

    fn write(&mut self, [left, top]: [usize; 2], text: &str) {
        for (n, letter) in text.chars().enumerate() {
            let glyph = BASIC_LEGACY.get(letter as usize).unwrap_or(&BASIC_LEGACY[usize::from(b'?')]);
            let ink = |x: usize, y: usize| if glyph[y * 8 / GLYPH] >> (x * 8 / GLYPH) & 1 == 1 { INK } else { PAPER };
            self.paint([left + n * GLYPH, top], [GLYPH; 2], ink);
        }
    }
}

/// The values at the ends of the scale, if any is finite. `tail` is the share at each end that it leaves out.
fn range(values: &[f64], tail: f64) -> Option<[f64; 2]> {
    let mut finite: Vec<f64> = values.iter().copied().filter(|value| value.is_finite()).collect();
    finite.sort_unstable_by(f64::total_cmp);
    let (last, tail) = (finite.len().checked_sub(1)?, (finite.len() as f64 * tail) as usize);
    let tail = if finite[tail] < finite[last - tail] { tail } else { 0 };
    Some([finite[tail], finite[last - tail]])
}

impl Picture {
    fn range(&self) -> Option<[f64; 2]> {
        self.channels.is_empty().then(|| range(&self.values, TAIL)).flatten()
    }

    /// Paints the channels in their colours, each over its own range, and names them below.
    fn paint_channels(&self, canvas: &mut Canvas, corner: [usize; 2], [width, height]: [usize; 2], zoom: usize) {
        let planes = Vec::from_iter(self.values.chunks(self.values.len() / self.channels.len()));
        let ranges = Vec::from_iter(
            planes
                .iter()
                .zip(&self.channels)
                .map(|(plane, own)| own.range.or_else(|| range(plane, CHANNEL_TAIL)).unwrap_or([0.0; 2])),
        );
        canvas.paint(corner, [width, height], |x, y| {
            let light = |part: usize| {
                let each = self.channels.iter().zip(&planes).zip(&ranges).map(|((channel, plane), [low, high])| {
                    let share = (plane[y / zoom * self.columns + x / zoom] - low) / (high - low);
                    if share > 0.0 { share.min(1.0) * f64::from(channel.colour[part]) } else { 0.0 }
                });
                each.sum::<f64>().round() as u8
            };
            [0, 1, 2].map(light)
        });
        let (top, room) = (corner[1] + height + 8, (canvas.width - 2 * MARGIN) / self.channels.len());
        for (place, channel) in self.channels.iter().enumerate() {
            canvas.paint([MARGIN + place * room, top], [room - GLYPH, GLYPH], |_, _| channel.colour);
            canvas.write(
                [MARGIN + place * room, top + LINE],
                &channel.label.chars().take(room / GLYPH - 1).collect::<String>(),
            );
        }
    }

    fn canvas(&self) -> Canvas {
        let (columns, rows, range) =
            (self.columns, self.values.len() / self.columns / self.channels.len().max(1), self.range());
        let zoom = (MOST_COLUMNS / columns).min(MOST_ROWS / rows.max(1)).max(1);
        let (width, height) = ((columns * zoom).max(LEAST_WIDTH), rows * zoom);
        let outer = [width + 2 * MARGIN, height + 2 * MARGIN + 3 * LINE];
        let mut canvas = Canvas { pixels: vec![PAPER; outer[0] * outer[1]], width: outer[0] };
        canvas.write([MARGIN, MARGIN], &self.title.chars().take(width / GLYPH).collect::<String>());

        if !self.channels.is_empty() {
            self.paint_channels(
                &mut canvas,
                [MARGIN + (width - columns * zoom) / 2, MARGIN + LINE],
                [columns * zoom, height],
                zoom,
            );
            return canvas;
        }
        // The ends are halved, because the difference of two floats may overflow.
        let [low, high] = range.unwrap_or([0.0; 2]).map(|end| end / 2.0);
        canvas.paint(
            [MARGIN + (width - columns * zoom) / 2, MARGIN + LINE],
            [columns * zoom, height],
            |x, y| match self.values[y / zoom * columns + x / zoom] / 2.0 {
                value if value.is_nan() => MISSING,
                value if value == low && low == high => colour(0.5),
                value => colour((value - low) / (high - low)),
            },
        );

        let (top, mut bar) = (MARGIN + LINE + height + 8, width);
        if self.values.iter().any(|value| value.is_nan()) {
            let key = MISSING_LABEL.len() * GLYPH;
            canvas.paint([MARGIN + width - key, top], [key, GLYPH], |_, _| MISSING);
            canvas.write([MARGIN + width - key, top + LINE], MISSING_LABEL);
            bar -= key + 2 * GLYPH;
        }
        if let Some([low, high]) = range {
            canvas.paint([MARGIN, top], [bar, GLYPH], |x, _| colour(x as f64 / (bar - 1) as f64));
            let marks = [
                if self.values.iter().any(|&value| value < low) { "<" } else { "" },
                "",
                if self.values.iter().any(|&value| value > high) { ">" } else { "" },
            ];
            for (half, (value, mark)) in [low, low.midpoint(high), high].into_iter().zip(marks).enumerate() {
                let text = format!("{mark}{}", label(value, high - low));
                canvas.paint([MARGIN + (bar - 2) * half / 2, top + GLYPH], [2, 5], |_, _| INK);
                canvas.write([MARGIN + (bar - text.len() * GLYPH) * half / 2, top + LINE], &text);
            }
        }
        canvas
    }

    pub fn png(&self) -> io::Result<Vec<u8>> {
        let (Canvas { pixels, width }, mut bytes) = (self.canvas(), Vec::new());
        let mut encoder = png::Encoder::new(&mut bytes, width as u32, (pixels.len() / width) as u32);
        encoder.set_color(png::ColorType::Rgb);
        if let Some([low, high]) = self.range() {
            encoder.add_text_chunk("Description".to_owned(), format!("colour bar from {low:?} to {high:?}"))?;
        }
        let mut writer = encoder.write_header()?;
        writer.write_image_data(pixels.as_flattened())?;
        writer.finish()?;
        Ok(bytes)
    }
}
