//! The plan of each typical command, and the metadata that it leads to. `cargo insta review` shows a change.

use std::fmt::Write;

use crate::{Desk, support};

const COMMANDS: [(&str, &str); 34] = [
    ("copy_array", "FIXTURES/plain.zarr out"),
    ("cast", "FIXTURES/plain.zarr out --dtype f32"),
    ("clamp", "FIXTURES/plain.zarr out --dtype u8 --out-of-range clamp"),
    ("recompress", "FIXTURES/plain.zarr out --codec gzip:1 --zarr-format 2"),
    ("print_array", "FIXTURES/plain.zarr - --select 0,::-1"),
    ("print_mean", "FIXTURES/cube.zarr - --expr nanmean(sst)"),
    ("copy_group", "FIXTURES/scene.zarr out"),
    ("group_to_v2", "FIXTURES/scene.zarr out --zarr-format 2"),
    ("group_to_v3", "FIXTURES/cube.zarr out --zarr-format 3"),
    ("cast_group", "FIXTURES/scene.zarr out --dtype i32"),
    ("unpack", "FIXTURES/cube.zarr out --unpack --dtype f32 --var sst"),
    ("pack_auto", "FIXTURES/cube.zarr out --dtype i16 --pack auto"),
    ("keepbits", "FIXTURES/cube.zarr out --keepbits 7 --var rain"),
    ("new_nodata", "FIXTURES/scene.zarr out --nodata 65535 --var red"),
    ("rechunk", "FIXTURES/cube.zarr out --chunks time=-1,lat=6"),
    ("shard", "FIXTURES/scene.zarr out --chunks 32,32 --shards 96,96"),
    ("select_map", "FIXTURES/scene.zarr out --select y=10:100:2,x=::-1"),
    ("select_time", "FIXTURES/cube.zarr out --select time=3"),
    ("select_member", "FIXTURES/cube.zarr/sst out --select lat=2:9"),
    ("select_image", "FIXTURES/image.ome.zarr out --select c=GFP,y=32:64"),
    ("image_to_v3", "FIXTURES/image.ome.zarr out --zarr-format 3"),
    ("rescale_image", "FIXTURES/image.ome.zarr out --dtype u8 --rescale auto"),
    ("ndvi", "FIXTURES/scene.zarr out --expr ndvi=(nir-red)/(nir+red) --dtype f32"),
    ("ndvi_packed", "FIXTURES/scene.zarr out --expr ndvi=(nir-red)/(nir+red) --dtype i16 --pack scale=1e-3"),
    ("ndvi_of_arrays", "FIXTURES/scene.zarr/nir FIXTURES/scene.zarr/red out --expr (a-b)/(a+b)"),
    ("ndvi_of_region", "FIXTURES/scene.zarr out --expr ndvi=(nir-red)/(nir+red) --select x=100:"),
    ("two_results", "FIXTURES/scene.zarr out --expr total=nir+red --expr bright=nan_to_num(total>0.5)"),
    ("subscript", "FIXTURES/scene.zarr out --expr corner=nir[:40,::4]"),
    ("named_input", "-i first=FIXTURES/cube.zarr/rain[time=0] out --expr first*2"),
    ("channels", "FIXTURES/image.ome.zarr out --expr ratio=GFP/(DAPI+1)"),
    ("time_mean", "FIXTURES/cube.zarr out --expr mean=nanmean(sst,axis=time)"),
    ("anomaly", "FIXTURES/cube.zarr out --expr anomaly=rain-mean(rain,axis=time)"),
    ("resample", "FIXTURES/image.ome.zarr/0 FIXTURES/image.ome.zarr/1 out --expr a-b --resample nearest"),
    ("spill", "rows out --chunks 40,500 --codec none --max-memory 13700KiB"),
];

/// Commands that select by label, aggregate, join, append or make pyramids.
const PIPELINES: [(&str, &str); 20] = [
    ("sel_dates", "FIXTURES/files/daily.nc out --sel time=2020-02..2020-03,lat=0..90"),
    ("sel_seam", "FIXTURES/files/daily.nc out --sel time=2020-01-05,lon=-100..100"),
    ("sel_map", "FIXTURES/scene.zarr out --sel x=500100..500200,y=4649000..4649500"),
    ("each_month", "FIXTURES/files/daily.nc out --each \"mean(a, axis='time', every='month')\""),
    ("each_plate", "FIXTURES/plate.ome.zarr out --each \"max(a, axis='z')\""),
    ("climatology", "FIXTURES/files/daily.nc out --expr \"normal=mean(tas, by='month')\""),
    ("zones", "FIXTURES/files/daily.nc out --expr zonal=mean(tas,by=land)"),
    ("moving_mean", "FIXTURES/files/daily.nc out --expr smooth=mean(tas,axis=time,window=7)"),
    ("median", "FIXTURES/files/season.nc out --expr composite=median(nir,axis=time)"),
    ("unnamed_on_image", "FIXTURES/image.ome.zarr out --expr a*2"),
    ("unnamed_off_image", "FIXTURES/image.ome.zarr out --expr max(a,axis=y)"),
    ("percentiles", "FIXTURES/plate.ome.zarr out --dtype u8 --rescale p1:p99"),
    ("map_pyramid", "FIXTURES/scene.zarr out --pyramid 3"),
    ("image_pyramid", "FIXTURES/files/cells.ome.tif out --pyramid 2"),
    ("new_image", "FIXTURES/plain.zarr out --pixel-size y=2um,x=2um --pyramid 2"),
    ("concat", "FIXTURES/many/months/*.nc out --concat time"),
    ("concat_fields", "FIXTURES/many/scenes/S2_{time:%Y%m%d}_{var}.tif out"),
    ("first_append", "FIXTURES/many/days/2021-01-01.nc out --append time"),
    ("declared_crs", "FIXTURES/cube.zarr out --crs EPSG:4326 --rename lat=y --transpose lon,..."),
    ("labels_of_extremes", "FIXTURES/files/daily.nc out --expr hottest=idxmax(tas,axis=time)"),
];

fn line_of(value: &serde_json::Value) -> String {
    value.to_string().replace(env!("CARGO_MANIFEST_DIR"), "")
}

#[test]
fn typical_commands_keep_their_plans_and_metadata() {
    for (name, line) in COMMANDS.into_iter().chain(PIPELINES) {
        let desk = Desk::new();
        if line.starts_with("rows") {
            support::write_u16(&desk.path("rows"), &[40, 100_000], &[1, 100_000], &[0, 1], |at| at[1] as u16);
        }
        let plan = desk.report(&format!("{line} --threads 2 --dry-run"));
        let mut text = format!("{line}\n");
        for key in ["arrays", "passes", "warnings"] {
            for item in plan[key].as_array().into_iter().flatten() {
                writeln!(text, "{key}: {}", line_of(item)).unwrap();
            }
        }
        text += &desk.ok(&format!("{line} --threads 2"));
        for (path, bytes) in support::files(&desk.path("out")) {
            if ["zarr.json", ".zarray", ".zattrs"].iter().any(|name| path.ends_with(name)) {
                let mut document: serde_json::Value = serde_json::from_slice(&bytes).unwrap();
                // It repeats the other documents.
                document.as_object_mut().unwrap().shift_remove("consolidated_metadata");
                writeln!(text, "{}: {}", path.display(), line_of(&document)).unwrap();
            }
        }
        insta::with_settings!({ omit_expression => true, prepend_module_to_snapshot => false }, {
            insta::assert_snapshot!(name, text);
        });
    }
}

#[test]
fn jobs_in_phases_keep_their_plans() {
    let mut text = String::new();
    for flags in [
        "FIXTURES/cube.zarr out --dtype i16 --pack auto",
        "FIXTURES/cube.zarr out --expr anomaly=rain-mean(rain,axis=time)",
        "FIXTURES/scene.zarr out --pyramid 3",
    ] {
        let plan = Desk::new().report(&format!("{flags} --threads 2 --part 0/2 --phase 0 --dry-run"));
        writeln!(text, "{flags}\nphases: {}", plan["phases"]).unwrap();
        plan["passes"].as_array().unwrap().iter().for_each(|pass| writeln!(text, "{}", line_of(pass)).unwrap());
    }
    insta::with_settings!({ omit_expression => true, prepend_module_to_snapshot => false }, {
        insta::assert_snapshot!("phases", text);
    });
}
