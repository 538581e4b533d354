use std::fs;
use std::os::unix::fs::symlink;

use crate::{Desk, support};

#[test]
fn overwrite_replaces_only_zarr_and_empty_folders() {
    let desk = Desk::new();
    desk.row("in", &[1, 2, 3]);
    desk.row("old", &[9, 9, 9, 9, 9]);
    desk.refused("in old", 2, "--overwrite");
    desk.ok("in old --overwrite");
    assert_eq!(support::files(&desk.path("old/c")), support::files(&desk.path("in/c")));
    fs::create_dir(desk.path("empty")).unwrap();
    desk.ok("in empty --overwrite");
    fs::create_dir(desk.path("thesis")).unwrap();
    fs::write(desk.path("thesis/draft.tex"), "mine").unwrap();
    desk.refused("in thesis --overwrite", 2, "not Zarr");
    desk.refused("in thesis/draft.tex --overwrite", 2, "not Zarr");
    assert_eq!(fs::read(desk.path("thesis/draft.tex")).unwrap(), b"mine");
}

#[test]
fn an_output_cannot_swallow_an_input_or_lie_in_one() {
    let desk = Desk::new();
    support::write_group(&desk.path("group"));
    desk.row("group/in", &[1, 2, 3]);
    symlink(desk.path("group"), desk.path("alias")).unwrap();
    symlink(desk.path("group/in"), desk.path("shortcut")).unwrap();
    support::write_group(&desk.path("linked"));
    symlink(desk.path("group/in"), desk.path("linked/in")).unwrap();
    let before = support::files(&desk.path("group"));
    for line in ["group/in group", "group/in alias", "shortcut group", "linked group", "group group --expr x=in+1"] {
        desk.refused(&format!("{line} --overwrite"), 2, "swallow");
    }
    for line in ["group/in group/in/out", "group/in shortcut/c", "group alias/in/c/deep/er"] {
        desk.refused(&format!("{line} --overwrite"), 2, "inside the array");
    }
    assert_eq!(support::files(&desk.path("group")), before);
}

#[test]
fn an_array_converts_in_place_or_stays_as_it_was() {
    let desk = Desk::new();
    desk.row("in", &[1, 2, 300]);
    desk.refused("in in --overwrite --dtype u8", 1, "300");
    desk.ok("in in --overwrite --expr a*2");
    assert_eq!(desk.values("in"), [2.0, 4.0, 600.0]);
    assert_eq!(fs::read_dir(desk.path("")).unwrap().count(), 1);
}

#[test]
fn only_a_missing_file_is_an_absent_chunk() {
    type Damage = fn(&std::path::Path);
    let damages: [(Damage, &str); 4] = [
        (|chunk| fs::write(chunk, [1]).unwrap(), "c/1"),
        (|chunk| symlink("nowhere", chunk).unwrap(), "c/1: a dangling link"),
        (|chunk| fs::create_dir(chunk).unwrap(), "c/1 is a folder"),
        (|chunk| fs::write(chunk.parent().unwrap().with_file_name("c.1"), [1; 4]).unwrap(), "cannot be reached"),
    ];
    for (damage, saying) in damages {
        let desk = Desk::new();
        desk.row("in", &[1, 2, 0, 0]);
        damage(&desk.path("in/c/1"));
        desk.refused("in out", 1, saying);
        desk.refused("in out --dtype f32", 1, saying);
    }
}

#[test]
fn a_second_run_on_one_output_is_refused() {
    let desk = Desk::new();
    desk.row("in", &[1, 2, 3]);
    fs::create_dir(desk.path(".out.zarr-convert")).unwrap();
    let lock = fs::File::create(desk.path(".out.zarr-convert/lock")).unwrap();
    lock.lock().unwrap();
    desk.refused("in out", 1, "another run");
    lock.unlock().unwrap();
    desk.ok("in out");
}

#[test]
fn names_from_a_store_reach_the_terminal_escaped() {
    let desk = Desk::new();
    support::write_group(&desk.path("group"));
    desk.row("group/red\u{1b}[2J", &[1, 300]);
    for line in ["--info group", "group copy", "group out --dtype u8", "group out --expr x"] {
        let outcome = desk.run(line);
        let text = outcome.stdout + &outcome.stderr;
        assert!(text.contains("red\\u{1b}[2J") && !text.contains('\u{1b}'), "{line}: {text:?}");
    }
    desk.refused("group out --expr `../x`=a", 2, "cannot be the name");
}

#[cfg(feature = "cloud")]
#[test]
fn the_environments_credentials_go_to_neither_of_two_endpoints() {
    let servers = [(); 2].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let [one, other] = servers.each_ref().map(|server| server.local_addr().unwrap());
    let sides = format!("--in-option endpoint=http://{one} --out-option endpoint=http://{other}");
    Desk::new().refused(&format!("s3://bucket/in s3://bucket/out {sides}"), 2, "credentials=env");
}

#[test]
fn a_link_in_place_of_the_work_folder_is_refused_and_what_it_leads_to_stays() {
    let desk = Desk::with_cube();
    fs::create_dir(desk.path("scratch")).unwrap();
    fs::write(desk.path("scratch/notes"), "mine").unwrap();
    for out in ["out", "out.nc", "out.zip"] {
        symlink("scratch", desk.path(&format!(".{out}.zarr-convert"))).unwrap();
        desk.refused(&format!("in {out}"), 2, "symbolic link");
    }
    assert_eq!(fs::read_dir(desk.path("scratch")).unwrap().count(), 1);
}
