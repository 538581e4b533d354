//! The roles that decoding gives the arrays of a group.

use std::sync::Arc;

use serde_json::{Value, json};
use zarr_convert_kernels::dtype::DType;

use crate::conventions::{StoredArray, decode_tree};
use crate::dataset::{Dataset, Role};
use crate::store::Opener;
use crate::zarr::format::{ArrayMeta, ElementType, Format};

#[test]
fn each_array_gets_the_role_that_cf_gives_it() {
    let of_data = json!({
        "coordinates": "lat", "grid_mapping": "projection", "cell_measures": "area: cell", "ancillary_variables": "qa valid",
    });
    let members: [(&str, Value, Role); 11] = [
        ("tas", of_data, Role::Data),
        ("area", json!({}), Role::Data),
        ("cell", json!({}), Role::CellMeasure),
        ("x", json!({"bounds": "edges", "formula_terms": "a: hyam"}), Role::Coordinate),
        ("hyam", json!({}), Role::FormulaTerm),
        ("lat", json!({}), Role::Coordinate),
        ("edges", json!({"units": "days since 2000-01-01"}), Role::Bounds),
        ("projection", json!({}), Role::GridMapping),
        ("qa", json!({"flag_values": [1, 2]}), Role::Classes),
        ("valid", json!({"flag_values": [0, 255], "flag_meanings": "nodata valid"}), Role::Mask),
        ("station", json!({"cf_role": "timeseries_id"}), Role::Structure),
    ];
    let array = |(path, attributes, _): &(&str, Value, Role)| {
        let mut meta = ArrayMeta::new(vec![4], vec![4], ElementType::Number(DType::Int16)).unwrap();
        (meta.dimensions, meta.attributes) =
            (Some(vec![Some("x".to_owned())]), attributes.as_object().unwrap().clone());
        StoredArray { path: (*path).to_owned(), subject: String::new(), source: 0, meta: Arc::new(meta) }
    };
    let mut dataset = Dataset::new(Opener::default().input("in".as_ref(), None).unwrap(), Format::V3);
    decode_tree(&mut dataset, Vec::new(), &members.each_ref().map(array));
    for (path, _, role) in members {
        assert_eq!(dataset.member(path).unwrap().role, role, "{path}");
    }
    let (tas, _) = dataset.variables.first().unwrap();
    assert_eq!(dataset.mask(tas).map(|(name, _)| name), Some("valid"));
}
