//! Every flag, declared once: its help, its syntax and its [`Effect`]s.

mod effects;
mod help;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use zarr_convert_kernels::dtype::Rounding;
use zarr_convert_kernels::kernel::Downsample;

pub(super) use self::effects::{Effect, deciding_ids, is_given};
use self::effects::{declare_flags, storing_ids};
pub(super) use self::help::short_help;
use self::help::{EXAMPLES, EXIT};
use crate::api::views::OutOfRange;
use crate::ops::concat::Duplicates;
use crate::output::format_names;
use crate::regrid::Method;
use crate::source::regridded::Merge;

declare_flags! {
    #[derive(Parser)]
    #[command(name = "zarr-convert", version, about = EXAMPLES, after_help = EXIT)]
    #[command(override_usage = "zarr-convert [OPTIONS] IN... OUT")]
    #[command(disable_help_flag = true, max_term_width = 110, group(clap::ArgGroup::new("computes").multiple(true)))]
    pub(super) struct Flags {
        /// Zarr stores, NetCDF, HDF5, TIFF or .npy files, STAC items, or patterns such as 'img_z{z}.tif'; then the store or file to write, such as out.zarr, out.nc or 'day_{time:%Y%m%d}.tif', or - to print the result
        #[arg(value_name = "IN... OUT", value_hint = clap::ValueHint::AnyPath)]
        pub paths: Vec<PathBuf>,

        /// Join all the inputs along a dimension, old or new, sorted by its coordinate, or along several as in member,time
        #[arg(long, value_name = "DIM", help_heading = "Many inputs")]
        #[effects(Decides(32))]
        pub concat: Option<String>,
        /// Add the result to the end of OUT along a dimension, or make OUT if there is none
        #[arg(
            long,
            value_name = "DIM",
            conflicts_with_all = ["overwrite", "part", "finalize", "info", "preview"],
            help_heading = "Many inputs"
        )]
        #[effects(Decides(35), Stores(12), NeedsOutput, ReadsCoordinates)]
        pub append: Option<String>,
        /// Like --append, but replace the values at the labels that OUT has already
        #[arg(
            long,
            value_name = "DIM",
            conflicts_with_all = ["append", "overwrite", "part", "finalize", "info", "preview"],
            help_heading = "Many inputs"
        )]
        #[effects(Decides(50), Stores(24), NeedsOutput, ReadsCoordinates)]
        pub update: Option<String>,
        /// Rename a variable or dimension in each input that has it, before anything else; may repeat
        #[arg(long, value_name = "OLD=NEW", help_heading = "Many inputs")]
        #[effects(Decides(51), ReadsCoordinates)]
        pub in_rename: Vec<String>,
        /// Set an attribute in each input, or with no value remove it, before it is read; may repeat
        #[arg(long, value_name = "[VAR@]KEY=VALUE", help_heading = "Many inputs")]
        #[effects(Decides(52), ReadsCoordinates)]
        pub in_attr: Vec<String>,
        /// Read inputs from a file, one a line; - is stdin
        #[arg(long, value_name = "FILE", help_heading = "Many inputs")]
        pub inputs_from: Vec<PathBuf>,
        /// Fill with missing values where an input lacks a variable, a pattern a file, or a space axis a tile or plane
        #[arg(long, help_heading = "Many inputs")]
        #[effects(Decides(33))]
        pub allow_gaps: bool,
        /// Which input to keep where two have the same label [default: it is an error]
        #[arg(long, value_name = "WHICH", ignore_case = true, help_heading = "Many inputs")]
        #[effects(Decides(34))]
        pub duplicates: Option<Duplicates>,
        /// Let STAC, kerchunk, Icechunk or HDF5 lead to files under this folder or URL, outside their own folder; may repeat
        #[arg(long, value_name = "PREFIX", help_heading = "Many inputs")]
        pub follow: Vec<String>,

        /// Put the inputs on the grid of this store or file
        #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::AnyPath, help_heading = "Grids")]
        #[effects(Decides(43), ReadsCoordinates)]
        pub like: Option<PathBuf>,
        /// Reproject to this CRS: EPSG:N, WKT, a file of WKT, or a PROJ string
        #[arg(long, value_name = "CRS", allow_hyphen_values = true, help_heading = "Grids")]
        #[effects(Decides(44), ReadsCoordinates)]
        pub to_crs: Option<String>,
        /// The size of the new pixels, in the CRS's unit [default: the finest input's]
        #[arg(long, value_name = "R|RX,RY", allow_hyphen_values = true, help_heading = "Grids")]
        #[effects(Decides(45), ReadsCoordinates)]
        pub resolution: Option<String>,
        /// The edges of the new grid, in the CRS's unit [default: round all the inputs]
        #[arg(long, value_name = "W,S,E,N", allow_hyphen_values = true, help_heading = "Grids")]
        #[effects(Decides(46), ReadsCoordinates)]
        pub bounds: Option<String>,
        /// How values get to the new grid, which alone is the finest input's [default: nearest for what may be classes, else bilinear, or mean to coarser pixels]
        #[arg(long, value_name = "METHOD", ignore_case = true, help_heading = "Grids")]
        #[effects(Decides(7), ReadsCoordinates)]
        pub resample: Option<Method>,
        /// Join the inputs in space, and take this value where they overlap
        #[arg(long, value_name = "WHICH", ignore_case = true, help_heading = "Grids")]
        #[effects(Decides(47), ReadsCoordinates)]
        pub mosaic: Option<Merge>,

        /// Cut to the box of these polygons, and make the pixels outside them missing: GeoJSON, Shapefile or GeoPackage
        #[arg(long, value_name = "SHAPES", value_hint = clap::ValueHint::FilePath, help_heading = "Shapes")]
        #[effects(Decides(48), ReadsCoordinates)]
        pub clip: Option<PathBuf>,
        /// Take the values at these points: a CSV file with lon and lat or x and y, or a file of shapes
        #[arg(long, value_name = "TABLE", value_hint = clap::ValueHint::FilePath, help_heading = "Shapes")]
        #[effects(Decides(49), ReadsCoordinates)]
        pub points: Option<PathBuf>,

        /// The output's type, such as u8, i16, f32, bf16, complex64, int4 or float8_e4m3fn
        #[arg(long, value_name = "TYPE", help_heading = "Types")]
        #[effects(Decides(0), Stores(0))]
        pub dtype: Option<String>,
        /// How inexact values are rounded [default: nearest-even]
        #[arg(long, value_name = "MODE", ignore_case = true, help_heading = "Types")]
        #[effects(Decides(1))]
        pub rounding: Option<Rounding>,
        /// What becomes of a value that the type cannot hold [default: error]
        #[arg(long, value_name = "RULE", ignore_case = true, help_heading = "Types")]
        #[effects(Decides(2))]
        pub out_of_range: Option<OutOfRange>,
        /// Make any change of value an error, rounding included
        #[arg(long, conflicts_with = "numpy", help_heading = "Types")]
        #[effects(Decides(3))]
        pub exact: bool,
        /// Do what NumPy 2 does: truncate, wrap, and overflow to infinity
        #[arg(long, conflicts_with_all = ["rounding", "out_of_range", "pack", "rescale"], help_heading = "Types")]
        #[effects(Decides(4))]
        pub numpy: bool,

        /// Compute "[NAME=]EXPR" in Python's syntax; named ones may repeat, and write a group
        #[arg(long, allow_hyphen_values = true, group = "computes", help_heading = "Expressions")]
        #[effects(Decides(5), ReadsCoordinates, MakesDimensions)]
        pub expr: Vec<String>,
        /// Apply EXPR to every data variable, which it calls a, and keep the names
        #[arg(long, value_name = "EXPR", allow_hyphen_values = true, group = "computes", help_heading = "Expressions")]
        #[effects(Decides(36), ReadsCoordinates)]
        pub each: Option<String>,
        /// Name a value for later expressions, and do not store it; may repeat
        #[arg(long = "let", value_name = "NAME=EXPR", requires = "computes", help_heading = "Expressions")]
        #[id = "let"]
        #[effects(Decides(37))]
        pub lets: Vec<String>,
        /// Name an input for --expr or --each, as NAME=PATH or NAME=PATH[SUBSCRIPT]
        #[arg(short, long, value_name = "NAME=PATH", requires = "computes", help_heading = "Expressions")]
        #[effects(Decides(6))]
        pub input: Vec<String>,
        /// Work on stored values, with no unpacking and no masking
        #[arg(long, conflicts_with_all = ["unpack", "in_nodata"], help_heading = "Expressions")]
        #[effects(Decides(8))]
        pub raw: bool,

        /// The output's marker for missing values
        #[arg(long, value_name = "V", allow_hyphen_values = true, help_heading = "Missing values and packing")]
        #[effects(Decides(9), Stores(1))]
        pub nodata: Option<String>,
        /// Take V as missing in the inputs; may repeat
        #[arg(long, value_name = "V", allow_hyphen_values = true, help_heading = "Missing values and packing")]
        #[effects(Decides(10))]
        pub in_nodata: Vec<String>,
        /// The output's fill value, which changes what is stored and not what is read
        #[arg(long, value_name = "V", allow_hyphen_values = true, help_heading = "Missing values and packing")]
        #[effects(Decides(11), Stores(2), NeedsOutput)]
        pub fill_value: Option<String>,
        /// Store physical values in place of packed ones
        #[arg(long, conflicts_with = "pack", help_heading = "Missing values and packing")]
        #[effects(Decides(12), Stores(3))]
        pub unpack: bool,
        /// Pack into an integer --dtype: auto, symmetric, scale=S[,offset=O] or scale=S,zero-point=Z
        #[arg(long, value_name = "HOW", requires = "dtype", help_heading = "Missing values and packing")]
        #[effects(Decides(13), Stores(4))]
        pub pack: Option<String>,
        /// Map LO:HI, auto or percentiles such as p0.1:p99.8 onto the integer type's range, or onto 0 to 1 for a float
        #[arg(
            long,
            value_name = "RANGE",
            allow_hyphen_values = true,
            conflicts_with = "pack",
            help_heading = "Missing values and packing"
        )]
        #[effects(Decides(14), Stores(5), ReadsGroup)]
        pub rescale: Option<String>,
        /// Round floats to N mantissa bits
        #[arg(long, value_name = "N", conflicts_with = "pack", help_heading = "Missing values and packing")]
        #[effects(Decides(15), Stores(6))]
        pub keepbits: Option<u32>,

        /// What to write [default: by the ending of OUT: .nc, .tif, .ome.tif, .npy, .csv or .icechunk, and else Zarr]
        #[arg(long, value_parser = format_names(), ignore_case = true, conflicts_with = "info", help_heading = "Layout")]
        #[effects(Decides(42), Stores(23))]
        pub format: Option<String>,
        /// The output's chunks or tiles: 512,512 or time=-1,lat=32 or 8MiB; -1 is the whole axis
        #[arg(long, value_name = "SHAPE", allow_hyphen_values = true, help_heading = "Layout")]
        #[effects(Decides(16), Stores(7), NeedsOutput)]
        pub chunks: Option<String>,
        /// The output's shards, in the same forms, or none
        #[arg(long, value_name = "SHAPE", allow_hyphen_values = true, help_heading = "Layout")]
        #[effects(Decides(17), Stores(8), NeedsOutput)]
        pub shards: Option<String>,
        /// none, zstd[:LEVEL], gzip[:LEVEL], blosc[:CNAME[:LEVEL[:SHUFFLE]]], a JSON list, or keep for a file's own. NetCDF takes the first three, and TIFF lzw too
        #[arg(long, help_heading = "Layout")]
        #[effects(Decides(18), Stores(9), NeedsOutput)]
        pub codec: Option<String>,
        /// The output's Zarr format
        #[arg(long, value_name = "2|3", value_parser = clap::value_parser!(u8).range(2..=3), help_heading = "Layout")]
        #[effects(Decides(19), Stores(10), NeedsOutput)]
        pub zarr_format: Option<u8>,

        /// Write N levels, the full one included, or auto: down to 256 pixels. A map becomes GeoZarr, and the rest OME-Zarr
        #[arg(long, value_name = "N|auto", help_heading = "Images and pyramids")]
        #[effects(Decides(38), Stores(21), NeedsOutput, ReadsCoordinates)]
        pub pyramid: Option<String>,
        /// How each level is made from the one before; labels and flags take mode or nearest [default: mean]
        #[arg(long, value_name = "METHOD", ignore_case = true, help_heading = "Images and pyramids")]
        #[effects(Decides(39), Stores(22), NeedsOutput)]
        pub downsample: Option<DownsampleMethod>,
        /// The size of the input's pixels, as in z=2um,y=0.5um,x=0.5um; the result is an OME image
        #[arg(long, value_name = "SIZES", help_heading = "Images and pyramids")]
        #[effects(Decides(40), ReadsCoordinates)]
        pub pixel_size: Option<String>,
        /// The names of the input's channels, as in DAPI,GFP; the result is an OME image
        #[arg(long, value_name = "NAMES", help_heading = "Images and pyramids")]
        #[effects(Decides(41), ReadsCoordinates)]
        pub channels: Option<String>,
        /// Keep each image, and store the result of --each as its label image NAME; --dtype is for that
        #[arg(long, value_name = "NAME", requires = "each", conflicts_with_all = ["expr", "pack", "rescale"], help_heading = "Images and pyramids")]
        #[effects(Decides(53), Stores(25), NeedsOutput)]
        pub as_label: Option<String>,

        /// Take by coordinate: time=2021-06, lat=30..60, level=[500,850], time.season=JJA or z=5um..20um; may repeat
        #[arg(long, value_name = "DIM=LABELS", help_heading = "Selection")]
        #[effects(Decides(25), ReadsCoordinates)]
        pub sel: Vec<String>,
        /// Let --sel take the nearest value where a label is not there
        #[arg(long, requires = "sel", help_heading = "Selection")]
        #[effects(Decides(26))]
        pub nearest: bool,
        /// Take by position: time=0:365,lat=100:200 or 0:10,:,5; may repeat
        #[arg(
            long,
            visible_alias = "isel",
            value_name = "REGION",
            allow_hyphen_values = true,
            help_heading = "Selection"
        )]
        #[effects(Decides(20), ReadsCoordinates)]
        pub select: Vec<String>,
        /// Keep the variables that match this glob and what they depend on, alone or beside the results of --expr; may repeat
        #[arg(long, value_name = "NAME", help_heading = "Selection")]
        #[effects(Decides(21))]
        pub var: Vec<String>,
        /// Leave out the arrays that match this glob; may repeat
        #[arg(long, value_name = "GLOB", help_heading = "Selection")]
        #[effects(Decides(24))]
        pub drop: Vec<String>,

        /// Name the dimensions of inputs that have no names, as in z,y,x
        #[arg(long, value_name = "NAMES", help_heading = "Metadata")]
        #[effects(Decides(27))]
        pub dims: Option<String>,
        /// Reorder the result's dimensions, as in time,lat,lon; ... stands for the rest
        #[arg(long, value_name = "NAMES", help_heading = "Metadata")]
        #[effects(Decides(28), ReadsCoordinates)]
        pub transpose: Option<String>,
        /// Rename a variable or dimension of the result, and all that refers to it; may repeat
        #[arg(long, value_name = "OLD=NEW", help_heading = "Metadata")]
        #[effects(Decides(29), ReadsCoordinates, MakesDimensions)]
        pub rename: Vec<String>,
        /// Set an attribute to JSON or text, or with no value remove it; may repeat
        #[arg(long, value_name = "[VAR@]KEY=VALUE", help_heading = "Metadata")]
        #[effects(Decides(30))]
        pub attr: Vec<String>,
        /// Add the time and this command, less secrets, to the attribute `history`
        #[arg(long, help_heading = "Metadata")]
        #[effects(Decides(31), Stores(11))]
        pub history: bool,
        /// Declare the inputs' CRS, as for --to-crs, or none; nothing is reprojected
        #[arg(long, help_heading = "Metadata")]
        #[effects(Decides(23))]
        pub crs: Option<String>,

        /// Replace OUT if it has the output's format or is empty; OUT may be the input
        #[arg(long, help_heading = "Safety")]
        #[effects(Stores(13))]
        pub overwrite: bool,
        /// Keep what a stopped run of the same command finished
        #[arg(long, help_heading = "Safety")]
        #[effects(Stores(14), NeedsOutput)]
        pub resume: bool,
        /// Make the result durable before it appears
        #[arg(long, help_heading = "Safety")]
        #[effects(Stores(15), NeedsOutput)]
        pub fsync: bool,
        /// Read the result back and compare it before it appears
        #[arg(long, help_heading = "Safety")]
        #[effects(Stores(16), NeedsOutput)]
        pub verify: bool,

        /// Threads that compute [default: the cores that are allowed]
        #[arg(
            long,
            value_name = "N",
            value_parser = clap::value_parser!(u16).range(1..=4096),
            help_heading = "Resources"
        )]
        pub threads: Option<u16>,
        /// A bound on resident memory, such as 512MiB or 2GB [default: half of what is free]
        #[arg(long, value_name = "SIZE", help_heading = "Resources")]
        pub max_memory: Option<String>,
        /// Where data that does not fit in memory is spilled [default: beside OUT]
        #[arg(long, value_name = "DIR", help_heading = "Resources")]
        pub temp_dir: Option<PathBuf>,
        /// Where casts and expressions run [default: cpu]
        #[arg(long, ignore_case = true, help_heading = "Resources")]
        #[effects(Decides(22))]
        pub device: Option<Device>,

        /// Write only share I of N, counting from 0
        #[arg(long, value_name = "I/N", help_heading = "Clusters and buckets")]
        #[effects(Stores(17), NeedsOutput)]
        pub part: Option<String>,
        /// Do only that share of phase K, counting from 0; --dry-run says how many phases there are
        #[arg(long, value_name = "K", requires = "part", help_heading = "Clusters and buckets")]
        pub phase: Option<usize>,
        /// Check that every part is there, and write the metadata
        #[arg(long, conflicts_with = "part", help_heading = "Clusters and buckets")]
        #[effects(Stores(18), NeedsOutput)]
        pub finalize: bool,
        /// Sign no request
        #[arg(long, help_heading = "Clusters and buckets")]
        pub anonymous: bool,
        /// Allow the machine's own role to be used
        #[arg(long, conflicts_with = "anonymous", help_heading = "Clusters and buckets")]
        pub instance_credentials: bool,
        /// For the inputs' buckets: endpoint=URL, region=NAME, profile=NAME, credentials=env or anonymous=true; may repeat
        #[arg(long, value_name = "KEY=VALUE", help_heading = "Clusters and buckets")]
        pub in_option: Vec<String>,
        /// The same for the output's bucket
        #[arg(long, value_name = "KEY=VALUE", help_heading = "Clusters and buckets")]
        pub out_option: Vec<String>,

        /// Describe IN: its arrays, coordinates, CRS and attributes
        #[arg(
            long,
            conflicts_with_all = ["computes", "dtype", "chunks", "shards", "codec", "dry_run"],
            help_heading = "Reports"
        )]
        #[effects(ReadsCoordinates, CommandOnly)]
        pub info: bool,
        /// Give the count, missing, min, max, mean and std of each variable of IN, or of each --expr
        #[arg(long, conflicts_with_all = storing_ids(), conflicts_with = "info", help_heading = "Reports")]
        #[effects(ReadsCoordinates, CommandOnly)]
        pub stats: bool,
        /// Compare two inputs' values, masks, coordinates and attributes; exit 1 if they differ
        #[arg(
            long,
            conflicts_with_all = storing_ids(),
            conflicts_with_all = ["info", "stats", "computes", "raw"],
            help_heading = "Reports"
        )]
        #[effects(ReadsCoordinates, CommandOnly)]
        pub compare: bool,
        /// The greatest distance at which --compare calls two values of a data variable the same [default: 0]
        #[arg(long, value_name = "X", requires = "compare", allow_hyphen_values = true, help_heading = "Reports")]
        pub tolerance: Option<String>,
        /// Print the plan, and write nothing
        #[arg(long, help_heading = "Reports")]
        #[effects(Stores(19), CommandOnly)]
        pub dry_run: bool,
        /// With --dry-run and --device cuda, write the kernels to FILE
        #[arg(long, value_name = "FILE", requires_all = ["dry_run", "device"], help_heading = "Reports")]
        pub emit_ptx: Option<PathBuf>,
        /// Print the report to stdout as JSON
        #[arg(long, help_heading = "Reports")]
        pub json: bool,
        /// Draw the result's last two dimensions, with a colour bar
        #[arg(long, value_name = "FILE.png", conflicts_with = "info", help_heading = "Reports")]
        #[effects(Stores(20), ReadsCoordinates, CommandOnly)]
        pub preview: Option<PathBuf>,
        /// Print only errors and warnings
        #[arg(short, long, help_heading = "Reports")]
        pub quiet: bool,
        /// Print a completion script
        #[arg(long, value_name = "SHELL", exclusive = true, help_heading = "Reports")]
        #[effects(CommandOnly)]
        pub completions: Option<clap_complete::Shell>,
        /// Print the manual page
        #[arg(long, exclusive = true, help_heading = "Reports")]
        #[effects(CommandOnly)]
        pub man: bool,
        /// Print examples and the usual flags
        #[arg(short = 'h', help_heading = "Reports")]
        #[effects(CommandOnly)]
        pub short_help: bool,
        /// Print this
        #[arg(long, action = clap::ArgAction::HelpShort, help_heading = "Reports")]
        pub help: Option<bool>,
    }
}

impl Flags {
    /// Whether a flag says that the input is an image.
    pub fn describes_image(&self) -> bool {
        self.pixel_size.is_some() || self.channels.is_some()
    }

    /// The dimension or coordinate of `--append` or `--update`.
    pub fn growth(&self) -> Option<&String> {
        self.append.as_ref().or(self.update.as_ref())
    }

    /// Whether the command has an expression.
    pub fn computes(&self) -> bool {
        !self.expr.is_empty() || self.each.is_some()
    }

    /// Whether the command only reads and reports.
    pub fn inspects(&self) -> bool {
        self.info || self.stats || self.compare
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Device {
    Cpu,
    Cuda,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum DownsampleMethod {
    Mean,
    Nearest,
    Mode,
    Min,
    Max,
}

impl From<DownsampleMethod> for Downsample {
    fn from(method: DownsampleMethod) -> Self {
        match method {
            DownsampleMethod::Mean => Self::Mean,
            DownsampleMethod::Nearest => Self::Nearest,
            DownsampleMethod::Mode => Self::Mode,
            DownsampleMethod::Min => Self::Min,
            DownsampleMethod::Max => Self::Max,
        }
    }
}

impl Flags {
    /// Whether a flag other than `--resample` asks for a new grid.
    pub fn names_grid(&self) -> bool {
        let is_amended = self.to_crs.is_some() || self.resolution.is_some() || self.bounds.is_some();
        is_amended || self.like.is_some() || self.mosaic.is_some()
    }
}
