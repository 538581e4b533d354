//! The rules of docs/design.md that a search of the source can check.

use std::fs;
use std::path::Path;

/// Each line of product code outside the folders that `is_exempt` accepts, after its file's path.
fn lines(is_exempt: impl Fn(&str) -> bool) -> Vec<String> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut pending, mut lines) = (vec![source.clone()], Vec::new());
    while let Some(path) = pending.pop() {
        let name = path.strip_prefix(&source).unwrap().to_str().unwrap().to_owned();
        if is_exempt(&name) || name.contains("tests") {
        } else if path.is_dir() {
            pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else {
            lines.extend(fs::read_to_string(path).unwrap().lines().map(|line| format!("{name}: {line}")));
        }
    }
    assert!(lines.len() > 10_000, "the search has lost the source");
    lines
}

#[track_caller]
fn assert_none_has(mut lines: Vec<String>, words: &[&str]) {
    lines.retain(|line| words.iter().any(|word| line.contains(word)));
    assert!(lines.is_empty(), "{}", lines.join("\n"));
}

#[test]
fn only_conventions_and_readers_name_the_attributes_behind_the_types() {
    let keys = ["\"GeoTransform\"", "\"crs_wkt\"", "\"grid_mapping\"", "\"valid_range\"", "\"calendar\""];
    assert_none_has(lines(|path| matches!(path, "conventions" | "source")), &keys);
}

#[test]
fn only_the_modules_for_pyramids_know_of_levels() {
    let is_exempt = |path: &str| matches!(path, "conventions" | "source") || path.contains("pyramid");
    let insides = ["level_zero", "LevelZero", "lower_level", "old_levels", "LevelStep", "ImageLevel::", "ImageLevel {"];
    assert_none_has(lines(is_exempt), &insides);
}
