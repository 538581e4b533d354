use ndarray::{Array, Array1, Array2, Array3, ArrayView3, Axis, arr0, array, s};
use zarr_convert::{ErrorKind, Options, cast, evaluate};

#[test]
fn a_cast_takes_any_strides_on_either_side() {
    let all = Array::from_shape_fn((9, 70, 130), |(z, y, x)| (z * 9000 + y * 130 + x) as i32);
    let row = all.slice(s![0..1, 0..1, ..]);
    let views: [ArrayView3<i32>; 6] = [
        all.view(),
        all.t(),
        all.slice(s![..;-1, .., ..;-1]),
        all.slice(s![..;2, 3..;-3, ..;7]),
        row.broadcast((4, 5, 130)).unwrap(),
        all.slice(s![..0, .., ..]),
    ];
    for from in views {
        let (z, y, x) = from.dim();
        let (mut plain, mut turned, mut wide) =
            (Array3::<f64>::zeros((z, y, x)), Array3::zeros((x, y, z)), Array3::zeros((z, y, 2 * x)));
        for mut to in
            [plain.slice_mut(s![.., ..;-1, ..]), turned.view_mut().reversed_axes(), wide.slice_mut(s![.., .., ..;2])]
        {
            cast(from, to.view_mut(), &Options::default()).unwrap();
            assert_eq!(to, from.mapv(f64::from));
        }
    }
}

#[test]
fn a_fault_names_the_element_in_the_callers_order() {
    let mut from = Array2::<i16>::zeros((300, 200));
    from[[250, 7]] = -1;
    let error =
        cast(from.view(), Array2::<u8>::zeros((200, 300)).view_mut().reversed_axes(), &Options::default()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Data);
    assert!(error.to_string().starts_with("element [250, 7]: -1 "), "{error}");
}

#[test]
fn nan_needs_a_marker_in_an_integer() {
    let (from, mut to, mut options) = (array![f32::NAN, 2.5], Array1::<i8>::zeros(2), Options::default());
    assert!(cast(from.view(), to.view_mut(), &options).is_err());
    options.nan = Some(-128);
    assert_eq!(cast(from.view(), to.view_mut(), &options).unwrap().nodata, 1);
    assert_eq!(to, array![-128, 2]);
}

#[test]
fn expressions_broadcast_subscript_and_reduce() {
    let (a, b) = (Array::from_shape_fn((4, 6), |(y, x)| (y * x) as u8), array![1i8, -2, 3, -4]);
    let (operands, options) = ([("a", a.view().into()), ("b", b.view().into())], Options::default());
    let mut out = Array2::<f64>::zeros((4, 6));
    evaluate("a[:, ::-1] * b[:, None] - mean(a, axis=0)", &operands, out.view_mut(), &options).unwrap();
    let (wide, column) = (a.mapv(f64::from), b.mapv(f64::from).insert_axis(Axis(1)));
    assert_eq!(out, &wide.slice(s![.., ..;-1]) * &column - wide.mean_axis(Axis(0)).unwrap());
    let mut any = arr0(false);
    evaluate("max(sum(a, axis=1)) == 45", &operands, any.view_mut(), &options).unwrap();
    assert_eq!(any, arr0(true));
    assert_eq!(evaluate("a", &operands, any.view_mut(), &options).unwrap_err().kind(), ErrorKind::Usage);
}
