use crate::{Desk, support};

#[test]
fn unsigned_bands_give_a_signed_index() {
    let desk = Desk::new();
    desk.row("nir", &[1100, 45000]);
    desk.row("red", &[1400, 40000]);
    let report = desk.report("nir red ndvi --expr (a-b)/(a+b) --dtype f32");
    assert_eq!(report["arrays"][0]["intermediate"], "float32");
    let want = [-300.0f32 / 2500.0, 5000.0 / 85000.0].map(f32::to_le_bytes).concat();
    assert_eq!(std::fs::read(desk.path("ndvi/c/0")).unwrap(), want);
}

#[test]
fn a_scene_is_unpacked_and_masked_before_the_expression() {
    let desk = Desk::new();
    desk.ok("FIXTURES/scene.zarr out --expr ndvi=(nir-red)/(nir+red)");
    let got = desk.values("out/ndvi --select 0,0:4");
    let close = |got: f64, want: f64| (got - want).abs() < 1e-12;
    assert!(
        close(got[0], 0.35 / 0.45) && close(got[1], -0.6) && got[2].is_nan() && close(got[3], 0.5 / 8.3),
        "{got:?}"
    );
}

#[test]
fn a_value_out_of_range_is_named_or_dealt_with_as_asked() {
    let desk = Desk::new();
    desk.row("in", &[7, 8, 1500]);
    desk.refused("in out --dtype u8", 1, "element [2]: 1500 is out of range for uint8");
    assert_eq!(support::files(&desk.path("")).len(), 3, "a failed run leaves nothing");
    for (rule, value, count) in [("clamp", 255.0, "clamped"), ("wrap", 220.0, "wrapped")] {
        let report = desk.report(&format!("in {rule} --dtype u8 --out-of-range {rule}"));
        assert_eq!(report["arrays"][0][count], 1, "padding does not count");
        assert_eq!(desk.values(rule), [7.0, 8.0, value]);
    }
}

#[test]
fn absent_chunks_stay_absent_under_a_new_fill() {
    let desk = Desk::new();
    desk.row("in", &[0, 0, 5, 6, 0, 0]);
    let array = &desk.report("in out --expr a+1")["arrays"][0];
    assert_eq!([&array["chunks_read"], &array["chunks_written"], &array["chunks_skipped"]], [1, 1, 2]);
    assert_eq!(support::metadata(&desk.path("out"))["fill_value"], 1);
    assert_eq!(desk.values("out"), [1.0, 1.0, 6.0, 7.0, 1.0, 1.0]);
}

#[test]
fn reductions_print_and_nest() {
    let desk = Desk::new();
    desk.row("in", &[1, 2, 3, 4, 65535]);
    assert_eq!(desk.ok("in - --expr sum(a)"), "65545\n");
    assert_eq!(desk.ok("in - --expr '(a - mean(a[:4]))[::-2]'"), "[65532.5, 0.5, -1.5]\n");
}

#[test]
fn a_dry_run_has_the_reports_keys_and_writes_nothing() {
    let desk = Desk::new();
    desk.row("in", &[1, 2, 3]);
    let plan = desk.report("in new/out --dtype f32 --dry-run");
    assert!(!desk.path("new").exists());
    let report = desk.report("in new/out --dtype f32");
    for key in
        ["path", "shape", "input_dtypes", "intermediate", "dtype", "chunks_read", "chunks_written", "chunks_skipped"]
    {
        assert!(!plan["arrays"][0][key].is_null() && plan["arrays"][0][key] == report["arrays"][0][key], "{key}");
    }
    assert!(plan["seconds"].is_null() && report["seconds"]["wall"].is_f64());
    assert_eq!([&report["bytes"]["read"], &report["bytes"]["written"]], [8, 16]);
}

#[test]
fn a_node_may_be_named_by_its_metadata_or_with_a_slash() {
    let desk = Desk::new();
    desk.row("in", &[1, 2, 3]);
    for form in ["in/", "in/zarr.json", "./x/../in"] {
        assert_eq!(desk.values(form), [1.0, 2.0, 3.0]);
    }
}

#[test]
fn mistakes_in_the_command_exit_with_two() {
    let desk = Desk::new();
    desk.row("in", &[1, 2, 3]);
    for (flags, saying) in [
        ("--dtype f4", "float32"),
        ("--dtype float33", "unknown type"),
        ("--expr a^2", "bitwise_xor"),
        ("--expr sqr(a)", "did you mean sqrt"),
        ("--expr a+b", "unknown name \"b\""),
        ("--expr 1+2", "no array"),
        ("--chunks 0", "not an extent"),
        ("--chunks 2,2", "2 extents for 1 dimensions"),
        ("--max-memory 1MiB", "the least that would do"),
        ("--dtype u8 --nodata -1", "not a value of uint8"),
        ("--frobnicate", "unexpected argument"),
    ] {
        desk.refused(&format!("in out {flags}"), 2, saying);
    }
    desk.refused("nowhere out", 1, "not found");
}

#[test]
fn expressions_are_refused_just_past_their_limits() {
    let desk = Desk::new();
    desk.row("in", &[3]);
    let nested = |levels: usize| format!("in - --expr {}a{}", "abs(".repeat(levels), ")".repeat(levels));
    assert_eq!(desk.ok(&nested(256)), "[3]\n");
    desk.refused(&nested(257), 2, "256 levels");
    let sum = |terms: usize| format!("in - --expr a{}", "+a".repeat(terms - 1));
    assert_eq!(desk.ok(&sum(32768)), "[98304]\n");
    desk.refused(&sum(32769), 2, "64 KiB");
}
