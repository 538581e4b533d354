//! From flags to the operations on the dataset, in the order in which they apply.

use std::path::Path;
use std::sync::Arc;

use clap::ArgMatches;
use zarr_convert_kernels::dtype::{DType, Kind};
use zarr_convert_kernels::error::{Error, Result};
use zarr_convert_kernels::kernel::CastRule;

use super::flags::Flags;
use super::forms;
use super::resolve::parsed;
use super::shapes::Shapes;
use crate::api::views::{Options, OutOfRange};
use crate::expr::{Expression, Selection};
use crate::job::FileOutput;
use crate::ops::append::{CheckPacking, Fit, Grow, Orient};
use crate::ops::shapes::{SamplePoints, ShapeOperands};
use crate::ops::{
    ApplyLostMasks, AsLabel, BeforeRegridding, ByLabel, Choose, CommandLine, Compute, CorrectTransforms, DeclareCrs,
    DescribeImage, DropLevels, Each, Encode, History, ImageOrArrays, InNodata, LeaveOut, MissingAsBackground,
    NameDimensions, Operation, Pack, PrintVariables, Pyramid, Rename, Rescale, SetAttribute, Transpose,
};
use crate::regrid::Method;
use crate::source::grib::Wanted;
use crate::store::is_array_name;

type Operations = Vec<Box<dyn Operation>>;

/// How inputs on different grids meet.
#[derive(Clone, Copy)]
pub(super) struct Gridding {
    /// True if expressions stretch their operands by whole numbers.
    pub stretches: bool,
    /// True if the inputs are moved to one grid as they are opened.
    pub moves: bool,
}

impl Gridding {
    /// An operation that describes the inputs as they are stored.
    fn on_inputs(self, operation: impl Operation + 'static) -> Box<dyn Operation> {
        if self.moves { Box::new(BeforeRegridding(Box::new(operation))) } else { Box::new(operation) }
    }
}

/// The variables that the flags name, if they use no others.
pub(super) fn wanted_variables(flags: &Flags, matches: &ArgMatches, is_stored: bool) -> Option<Wanted> {
    let [expressions, each] = expressions(flags, matches, is_stored).ok()?;
    let used = expressions.iter().flat_map(Expression::names);
    let names = match flags.var.is_empty() {
        true => Vec::from_iter(used.map(str::to_owned)),
        false => flags.var.iter().cloned().chain(used.chain(Each::other_names(&each)).map(str::to_owned)).collect(),
    };
    let is_plain = |name: &String| name.chars().all(|letter| letter.is_alphanumeric() || matches!(letter, '_' | '/'));
    let needs_all = !flags.var.is_empty() && expressions.is_empty();
    (!names.is_empty() && names.iter().all(is_plain) && flags.drop.is_empty() && flags.in_rename.is_empty())
        .then_some(Wanted { names, needs_all })
}

fn selection(flags: &Flags) -> Result<Option<Selection>> {
    let regions = (!flags.select.is_empty()).then(|| {
        Vec::from_iter(flags.select.iter().map(|text| forms::unbracketed(text).trim_end_matches(','))).join(",")
    });
    parsed("--select", regions.as_ref(), Selection::parse)
}

fn in_nodata(flags: &Flags) -> Result<InNodata> {
    let markers = flags.in_nodata.iter().map(|text| text.parse()).collect::<Result<Vec<_>>>();
    markers.map(InNodata).map_err(|error| error.at("--in-nodata"))
}

fn label_name(name: &str, is_exported: bool) -> Result<String> {
    match name {
        _ if is_exported => Err(Error::usage("--as-label needs an OUT that is Zarr")),
        _ if !is_array_name(name) || name.starts_with(['.', '_']) => {
            Err(Error::usage(format!("--as-label: {name:?} cannot be the name of a group")))
        }
        _ => Ok(name.to_owned()),
    }
}

fn prints_variables(flags: &Flags, out: Option<&Path>) -> bool {
    out.is_none() && !flags.var.is_empty() && !flags.inspects()
}

/// The operations that choose variables and regions, and compute on them.
fn choosing_and_computing(
    flags: &Flags,
    [expressions, each]: [Arc<[Expression]>; 2],
    (out, is_exported): (Option<&Path>, bool),
    gridding: Gridding,
    typed: &CommandLine,
) -> Result<Operations> {
    let mut selection = selection(flags)?;
    let mut by_label =
        (!flags.sel.is_empty()).then(|| ByLabel::parse(&flags.sel, flags.nearest, typed.clone())).transpose()?;
    // Operands on several grids are selected once they have met on the finest.
    let later = Choose {
        selection: selection.take_if(|_| gridding.stretches),
        by_label: by_label.take_if(|_| gridding.stretches),
        ..Choose::default()
    };
    let is_selected_later = later.selection.is_some() || later.by_label.is_some();
    let mut operations = Operations::new();
    if (expressions.is_empty() || !flags.var.is_empty())
        && (flags.pyramid.is_some() || flags.describes_image() || (!each.is_empty() && flags.as_label.is_none()))
    {
        operations.push(Box::new(DropLevels {
            with_labels: flags.pyramid.is_some() || flags.describes_image(),
            with_maps: flags.pyramid.is_some(),
        }));
    }
    operations.push(Box::new(Choose {
        variables: flags.var.clone(),
        operands: Each::other_names(&each).into_iter().map(str::to_owned).collect(),
        expressions: expressions.clone(),
        selection,
        by_label,
    }));
    if !flags.in_nodata.is_empty() && flags.points.is_none() {
        operations.push(gridding.on_inputs(in_nodata(flags)?));
    }
    let (rule, resample, raw) = (rule(flags), gridding.stretches, flags.raw);
    let compute = |expressions, is_printed| Compute { expressions, rule, resample, raw, is_printed, is_selected_later };
    if !expressions.is_empty() {
        operations.push(Box::new(compute(expressions, out.is_none())));
    }
    if each.is_empty() && prints_variables(flags, out) {
        operations.push(Box::new(PrintVariables { patterns: flags.var.clone(), rule, raw }));
    }
    if !each.is_empty() {
        let each = Box::new(Each {
            compute: compute(each, false),
            variables: flags.var.clone(),
            is_printed: out.is_none(),
            is_exported,
        });
        operations.push(match &flags.as_label {
            Some(name) => {
                let mut operations: Vec<Box<dyn Operation>> = vec![each];
                operations.extend(flags.nodata.is_none().then(|| Box::new(MissingAsBackground) as _));
                operations.push(Box::new(encode(flags)?));
                Box::new(AsLabel { name: label_name(name, is_exported)?, operations })
            }
            None => each,
        });
    }
    if is_selected_later {
        operations.push(Box::new(later));
    }
    Ok(operations)
}

/// The operations that the flags ask for. `out` is `None` if the result is printed, and `files` is set unless it
/// is Zarr or JSON.
pub(super) fn operations(
    flags: &Flags,
    matches: &ArgMatches,
    (out, files): (Option<&Path>, Option<&FileOutput>),
    (gridding, shapes): (Gridding, Shapes),
    typed: &CommandLine,
) -> Result<Operations> {
    // A printed table has what its file would.
    let out = out.or(files.map(|_| Path::new("-")));
    let takes_raw = files.is_some_and(|files| files.format.flag == "npy");
    if flags.raw
        && !takes_raw
        && !flags.inspects()
        && !flags.computes()
        && !prints_variables(flags, out)
        && flags.rescale.is_none()
        && encode(flags)?.pack.is_none()
    {
        return Err(Error::usage("--raw is for --expr, --pack and --rescale; a cast keeps stored values anyway"));
    }
    let [expressions, each] = expressions(flags, matches, out.is_some())?.map(Arc::<[Expression]>::from);
    let (encode, mut operations) = (Encode { is_printed: out.is_none(), ..encode(flags)? }, Operations::new());
    if let Some(names) = parsed("--dims", flags.dims.as_ref(), forms::names)? {
        operations.push(Box::new(NameDimensions::new(names)));
    }
    let is_copy = flags.select.is_empty() && flags.sel.is_empty() && !flags.computes() && flags.pyramid.is_none();
    operations.push(Box::new(CorrectTransforms { is_copy }));
    if let Some(wkt) = parsed("--crs", flags.crs.as_ref(), forms::crs)? {
        operations.push(gridding.on_inputs(DeclareCrs(wkt)));
    }
    if flags.describes_image() {
        let sizes = parsed("--pixel-size", flags.pixel_size.as_ref(), forms::pixel_sizes)?.unwrap_or_default();
        let channels =
            flags.channels.iter().flat_map(|text| text.split(',')).map(|name| name.trim().to_owned()).collect();
        let is_of_plane = |(name, ..): &(String, _, _)| gridding.moves && ["y", "x"].contains(&name.as_str());
        let (of_plane, sizes): (Vec<_>, Vec<_>) = sizes.into_iter().partition(is_of_plane);
        if !of_plane.is_empty() {
            operations.push(gridding.on_inputs(DescribeImage { sizes: of_plane, channels: Vec::new() }));
        }
        operations.push(Box::new(DescribeImage { sizes, channels }));
    }
    if !flags.drop.is_empty() {
        operations.push(Box::new(LeaveOut::new(flags.drop.clone())));
    }
    if let Some(name) = flags.growth() {
        operations.push(Box::new(Orient { dimension: name.clone(), selection: selection(flags)? }));
    }
    if let Some(points) = shapes.points {
        if !flags.in_nodata.is_empty() {
            operations.push(gridding.on_inputs(in_nodata(flags)?));
        }
        let is_smooth = matches!(flags.resample, Some(Method::Bilinear | Method::Cubic));
        operations.push(Box::new(SamplePoints { points, interpolates: is_smooth }));
    }
    if !shapes.named.is_empty() {
        let names = expressions.iter().chain(&*each).flat_map(Expression::names).map(str::to_owned);
        operations.push(Box::new(ShapeOperands {
            named: shapes.named,
            used: flags.var.iter().cloned().chain(names).collect(),
        }));
    }
    let is_unnamed = expressions.last().is_some_and(|last| last.name.is_none());
    let arrays =
        choosing_and_computing(flags, [expressions.clone(), each.clone()], (out, files.is_some()), gridding, typed)?;
    if is_unnamed && each.is_empty() && out.is_some() && flags.growth().is_none() && flags.var.is_empty() {
        let image = choosing_and_computing(flags, [each, expressions.clone()], (out, false), gridding, typed)?;
        operations.push(Box::new(ImageOrArrays {
            image,
            arrays,
            expressions,
            selects: !flags.select.is_empty() || !flags.sel.is_empty(),
        }));
    } else {
        operations.extend(arrays);
    }
    if flags.as_label.is_some() {
        operations.push(Box::new(Encode { rule: encode.rule, ..Encode::default() }));
    } else if !flags.inspects() {
        let growing_pack = encode.pack.filter(|_| encode.is_growing);
        operations.push(Box::new(encode));
        if let Some(pack) = growing_pack {
            operations.push(Box::new(CheckPacking(pack)));
        }
    }
    let renames = forms::renames(&flags.rename).map_err(|error| error.at("--rename"))?;
    let order = parsed("--transpose", flags.transpose.as_ref(), forms::names)?.map(|order| {
        // A name that is no longer a dimension's stands for its new one.
        let is_gone = |name: &String| !renames.values().any(|new| new == name);
        order.into_iter().map(|name| renames.get(&name).filter(|_| is_gone(&name)).cloned().unwrap_or(name)).collect()
    });
    if !renames.is_empty() {
        operations.push(Box::new(Rename(renames)));
    }
    if let Some(order) = order {
        operations.push(Box::new(Transpose(order)));
    }
    if let Some(name) = flags.growth() {
        operations.push(Box::new(Grow { name: name.clone(), updates: flags.update.is_some() }));
    }
    for text in &flags.attr {
        operations.push(Box::new(SetAttribute::parse(text).map_err(|error| error.at("--attr"))?));
    }
    if flags.history {
        operations.push(Box::new(History::now(typed)));
    }
    // A format of one file makes the levels that it can hold, and keeps the mask of a single array.
    if out.is_some() && files.is_none() {
        operations.push(Box::new(pyramid(flags)?));
        operations.push(Box::new(ApplyLostMasks));
    }
    Ok(operations)
}

pub(super) fn pyramid(flags: &Flags) -> Result<Pyramid> {
    let levels = parsed("--pyramid", flags.pyramid.as_ref(), forms::levels)?;
    Ok(Pyramid {
        levels,
        method: flags.downsample.map(Into::into),
        is_image: flags.describes_image(),
        keeps_chunks: flags.codec.as_deref() == Some("keep"),
    })
}

/// The expressions of `--expr` and of `--each`, each with the `--let` flags that go with them, in the order typed.
fn expressions(flags: &Flags, matches: &ArgMatches, is_stored: bool) -> Result<[Vec<Expression>; 2]> {
    let mut typed = Vec::new();
    for (id, texts) in [("expr", &flags.expr), ("let", &flags.lets)] {
        for (place, text) in matches.indices_of(id).into_iter().flatten().zip(texts) {
            let mut expression = Expression::parse(text)?;
            expression.is_result = id == "expr";
            typed.push((place, expression));
        }
    }
    typed.sort_by_key(|(place, _)| *place);
    let mut all = Vec::from_iter(typed.into_iter().map(|(_, expression)| expression));
    check_names(&all, is_stored)?;
    if !flags.var.is_empty() && all.iter().any(|expression| expression.name.is_none()) {
        return Err(Error::usage("beside the variables of --var, a result needs a name, as in ndvi=(a-b)/(a+b)"));
    }
    let mut each = all.split_off(all.iter().rposition(|expression| expression.is_result).map_or(0, |last| last + 1));
    match flags.each.as_deref().map(Expression::parse).transpose()? {
        Some(Expression { name: Some(_), .. }) => {
            return Err(Error::usage("--each keeps the variables' names, so its expression takes none"));
        }
        Some(expression) => each.push(expression),
        None if !each.is_empty() => return Err(Error::usage("a --let goes before the --expr that uses it")),
        None => {}
    }
    Ok([all, each])
}

fn check_names(expressions: &[Expression], is_stored: bool) -> Result<()> {
    let results = expressions.iter().filter(|expression| expression.is_result).count();
    for (n, expression) in expressions.iter().enumerate() {
        let is_printed = !is_stored && expressions[n + 1..].iter().all(|later| !later.is_result);
        let why = match expression.name.as_deref() {
            None if !expression.is_result => "--let takes a name and an expression, as in clear=(scl==4)".to_owned(),
            None if results > 1 && !is_printed => {
                "several expressions each need a name, as in ndvi=(a-b)/(a+b)".to_owned()
            }
            Some(name) if expressions[..n].iter().any(|earlier| earlier.name == expression.name) => {
                format!("two expressions are named {name:?}")
            }
            Some(name) if !is_array_name(name) || name.starts_with('.') || name.starts_with("__") => {
                format!("{name:?} cannot be the name of an array")
            }
            _ => continue,
        };
        return Err(Error::usage(why));
    }
    Ok(())
}

pub(super) fn fit(flags: &Flags) -> Result<Fit> {
    let Encode { rule, dtype, pack, unpack, nodata, .. } = encode(flags)?;
    let (has_rounding, has_fill_value) = (flags.rounding.is_some() || flags.numpy, flags.fill_value.is_some());
    Ok(Fit { rule, dtype, pack, unpack, nodata, has_rounding, has_fill_value })
}

fn rule(flags: &Flags) -> CastRule {
    let (rounding, out_of_range) = (flags.rounding.unwrap_or_default(), flags.out_of_range.unwrap_or_default());
    Options { rounding, out_of_range, exact: flags.exact, numpy: flags.numpy, nan: None }.rule()
}

fn encode(flags: &Flags) -> Result<Encode> {
    let mut pack = parsed("--pack", flags.pack.as_ref(), forms::pack)?;
    let odd_levels = [("intb1", DType::UInt1), ("intb2", DType::UInt2), ("intb4", DType::UInt4)];
    let dtype = match odd_levels
        .iter()
        .find(|(name, _)| flags.dtype.as_ref().is_some_and(|text| text.trim().eq_ignore_ascii_case(name)))
    {
        Some((name, _)) if pack.is_some() || flags.rescale.is_some() || flags.numpy || flags.unpack => {
            return Err(Error::usage(format!(
                "{name} is a packing of its own, so it takes no --pack, --unpack, --rescale or --numpy"
            )));
        }
        Some(&(_, dtype)) => {
            pack = Some(Pack::Fixed { scale: 2.0, offset: 1.0 - f64::from(1 << dtype.bits()) });
            Some(dtype)
        }
        None => parsed("--dtype", flags.dtype.as_ref(), str::parse::<DType>)?,
    };
    let not_integer = dtype.filter(|dtype| dtype.kind() != Kind::Integer);
    for (flag, is_given) in [
        ("--pack", pack.is_some()),
        ("--out-of-range wrap", flags.out_of_range == Some(OutOfRange::Wrap) && !flags.computes()),
    ] {
        if let Some(dtype) = not_integer.filter(|_| is_given) {
            return Err(Error::usage(format!("{flag} needs an integer --dtype, not {dtype}")));
        }
    }
    if flags.growth().is_some()
        && flags.rescale.as_ref().is_some_and(|text| !matches!(forms::rescale(text), Ok(Rescale::Fixed(..)) | Err(_)))
    {
        return Err(Error::usage(
            "with --append or --update each run would rescale by another range; give --rescale LO:HI",
        ));
    }
    Ok(Encode {
        dtype,
        rule: rule(flags),
        nodata: parsed("--nodata", flags.nodata.as_ref(), str::parse)?,
        unpack: flags.unpack,
        raw: flags.raw,
        pack,
        rescale: parsed("--rescale", flags.rescale.as_ref(), forms::rescale)?,
        keep_bits: flags.keepbits,
        is_printed: false,
        is_growing: flags.growth().is_some(),
    })
}
