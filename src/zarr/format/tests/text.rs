//! The JSON reader and writer.

use zarr_convert_kernels::dtype::Number;

use super::*;

fn rewritten(text: &str) -> String {
    String::from_utf8(json::to_bytes(&json::parse(text.as_bytes()).unwrap())).unwrap().split_whitespace().collect()
}

#[test]
fn nothing_is_lost_on_the_way_through() {
    for text in [
        r#"{"z":NaN,"a":[Infinity,-Infinity,"NaN",-0,-0.0,{},[]]}"#,
        "[123456789012345678901234567890,18446744073709551615,0.1,1.0,1e999,1e-999,3.14159265358979323846264338]",
        r#"["\u00e9\ud83d\ude00\n\"\\\u001b","\ud800"]"#,
        r#"{"\u0000verbatim":"NaN"}"#,
    ] {
        assert_eq!(rewritten(text), text);
    }
    assert_eq!(rewritten("\u{feff}{\r\n\"é\": true}\r\n"), r#"{"\u00e9":true}"#);
}

#[test]
fn only_bare_tokens_are_numbers() {
    let number = |text: &str| json::number(&json::parse(text.as_bytes()).unwrap());
    assert!(number("NaN").unwrap().is_nan());
    assert_eq!(number("-Infinity"), Some(Number::Float(f64::NEG_INFINITY)));
    assert_eq!(number("36893488147419103232"), Some(Number::Int(1 << 65)));
    assert_eq!((number(r#""NaN""#), number(r#"{"\u0000verbatim":"1"}"#)), (None, None));
}

#[test]
fn bad_documents_are_errors() {
    let whole = r#"{"a": [1.5e3, "é\u00e9", null]}"#.as_bytes();
    assert!((0..whole.len()).all(|len| json::parse(&whole[..len]).is_err()));
    for text in ["[1,]", "01", "1.", "nan", "{1: 2}", "1 2", r#""\x""#, r#""\u+123""#, r#""\é""#] {
        assert_fails(json::parse(text.as_bytes()), "not JSON");
    }
    assert_fails(json::parse(b"{\n  \"a\" 1}"), "line 2, column 7");
    assert_fails(json::parse(&[b'['; 100_000]), "deep");
}
