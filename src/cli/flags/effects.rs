//! What a flag implies besides its own value, and the lists of flags that follow from that.

use clap::ArgMatches;
use clap::parser::ValueSource;

use super::Flags;

/// A consequence of giving a flag, declared in the flag's `#[effects(..)]`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::cli) enum Effect {
    /// The flag decides what is written, so it is part of `Job::command`, in order of this rank.
    /// Journals of unfinished runs hold the digest of that text: never change a rank, and give a new flag the next one.
    Decides(u8),
    /// The flag concerns what is stored, so it conflicts with `--stats` and `--compare`.
    /// The rank orders those conflicts in the zsh completions. Give a new flag the next one.
    Stores(u8),
    /// The flag is refused with an OUT of `-`.
    NeedsOutput,
    /// An input that is one array of a group is opened with its coordinates.
    ReadsCoordinates,
    /// An input that is one array of a group is opened with the group's metadata.
    ReadsGroup,
    /// The flag may make the dimension of `--append`, so the inputs are not joined along it.
    MakesDimensions,
    /// Only the command acts on the flag, so `Job::from_args` refuses it.
    CommandOnly,
}

impl Effect {
    /// Whether any flag with this effect was given.
    pub fn applies(self, matches: &ArgMatches) -> bool {
        Flags::EFFECTS.iter().any(|(id, effects)| effects.contains(&self) && is_given(matches, id))
    }

    fn deciding_rank(self) -> Option<u8> {
        if let Self::Decides(rank) = self { Some(rank) } else { None }
    }

    fn storing_rank(self) -> Option<u8> {
        if let Self::Stores(rank) = self { Some(rank) } else { None }
    }
}

/// Declares a clap struct, and collects the `#[effects(..)]` of its fields in a constant `EFFECTS`.
///
/// A field takes, in order: its help, `#[arg(..)]`, `#[id = ".."]` if its clap id is not its name, and its effects.
macro_rules! declare_flags {
    (@id $field:ident) => { stringify!($field) };
    (@id $field:ident $id:tt) => { $id };
    (
        $(#[$($attribute:tt)*])*
        $visibility:vis struct $name:ident {$(
            $(#[doc = $help:tt])+
            #[arg($($syntax:tt)*)]
            $(#[id = $id:tt])?
            $(#[effects($($effect:ident $(($rank:literal))?),+)])?
            pub $field:ident: $type:ident $(<$item:ty>)?,
        )*}
    ) => {
        $(#[$($attribute)*])*
        $visibility struct $name {$(
            $(#[doc = $help])+
            #[arg($(id = $id,)? $($syntax)*)]
            pub $field: $type $(<$item>)?,
        )*}

        impl $name {
            /// Each flag's clap id and effects.
            const EFFECTS: &[(&str, &[Effect])] =
                &[$((declare_flags!(@id $field $($id)?), &[$($(Effect::$effect $(($rank))?),+)?])),*];
        }
    };
}
pub(super) use declare_flags;

/// Whether the flag with this clap id was typed.
pub(in crate::cli) fn is_given(matches: &ArgMatches, id: &str) -> bool {
    matches.value_source(id) == Some(ValueSource::CommandLine)
}

/// The clap ids of the flags that decide what is written, in order of rank.
pub(in crate::cli) fn deciding_ids() -> impl Iterator<Item = &'static str> {
    ranked(Effect::deciding_rank).into_iter().map(|(_, id)| id)
}

/// The clap ids of the flags that concern what is stored, in order of rank.
pub(super) fn storing_ids() -> impl Iterator<Item = &'static str> {
    ranked(Effect::storing_rank).into_iter().map(|(_, id)| id)
}

/// The rank and clap id of each flag that has a rank, sorted.
fn ranked(rank: fn(Effect) -> Option<u8>) -> Vec<(u8, &'static str)> {
    let mut flags = Vec::new();
    for &(id, effects) in Flags::EFFECTS {
        flags.extend(effects.iter().filter_map(|&effect| Some((rank(effect)?, id))));
    }
    flags.sort_unstable();
    flags
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::Job;

    #[test]
    fn deciding_flags_keep_the_order_of_0_3_0() {
        #[rustfmt::skip]
        let released = [
            "dtype", "rounding", "out_of_range", "exact", "numpy", "expr", "input", "resample", "raw", "nodata",
            "in_nodata", "fill_value", "unpack", "pack", "rescale", "keepbits", "chunks", "shards", "codec",
            "zarr_format", "select", "var", "device", "crs", "drop", "sel", "nearest", "dims", "transpose", "rename",
            "attr", "history", "concat", "allow_gaps", "duplicates", "append", "each", "let", "pyramid", "downsample",
            "pixel_size", "channels",
        ];
        assert_eq!(Vec::from_iter(deciding_ids().take(released.len())), released);
    }

    #[test]
    fn the_command_keeps_the_spelling_of_0_3_0() {
        let args = "data/in.zarr out.zarr --let b=a+1 --expr b --threads 2 --exact --dtype f32";
        assert_eq!(
            Job::from_args(args.split(' ')).unwrap().command,
            r#"[[["dtype",["f32"]],["exact",["true"]],["expr",["b"]],["let",["b=a+1"]]],["in.zarr"]]"#
        );
    }

    #[test]
    fn ranks_neither_collide_nor_skip() {
        for flags in [ranked(Effect::deciding_rank), ranked(Effect::storing_rank)] {
            for (expected, (rank, id)) in (0..).zip(flags) {
                assert_eq!(rank, expected, "the rank of {id} is taken, or is not the next");
            }
        }
    }

    #[test]
    fn effects_are_listed_under_the_ids_that_clap_uses() {
        let command = Flags::command();
        assert_eq!(
            Vec::from_iter(Flags::EFFECTS.iter().map(|&(id, _)| id)),
            Vec::from_iter(command.get_arguments().map(|arg| arg.get_id().as_str()))
        );
    }
}
