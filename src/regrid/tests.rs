use super::coverage::{Rasteriser, RowProfile};
use super::sphere;
use super::warp::fill_box;

#[test]
fn a_triangle_covers_exact_shares_whichever_way_it_goes_round() {
    let mut triangle = [[-1.0, 0.0], [3.0, 0.0], [-1.0, 2.0]];
    for _ in 0..2 {
        let mut shares = Vec::new();
        Rasteriser::default().cover(
            &triangle,
            &[0..3, 0..2],
            |_| RowProfile::default(),
            |cell, share| shares.push((cell, share)),
        );
        assert_eq!(shares, [([0, 0], 1.0), ([1, 0], 0.75), ([2, 0], 0.25), ([0, 1], 0.25)]);
        triangle.reverse();
    }
}

#[test]
fn two_cells_share_the_area_of_their_overlap() {
    let octant = |west: f64| [[west, 0.0], [west + 90.0, 0.0], [0.0, 90.0], [0.0, 90.0]].map(sphere::vector);
    let shared = sphere::shared_area(&octant(0.0), &octant(60.0));
    assert!((shared - 30f64.to_radians()).abs() < 1e-12, "{shared}");
}

#[test]
fn boxes_fill_another_only_if_no_pixel_is_left() {
    let pinwheel = vec![[0..2, 0..1], [2..3, 0..2], [1..3, 2..3], [0..1, 1..3]];
    assert!(!fill_box(&[0..3, 0..3], &pinwheel));
    assert!(fill_box(&[0..3, 0..3], &[pinwheel, vec![[1..2, 1..2]]].concat()));
}
