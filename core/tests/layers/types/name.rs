use verbcore_core::types::Name;

#[test]
fn a_name_prints_like_its_text() {
    let name = Name::new("mlx5_0");
    assert_eq!(format!("{name:8}|{name:?}"), "mlx5_0  |\"mlx5_0\"");
}

#[test]
fn a_long_name_is_cut_between_characters() {
    let x = |count| "x".repeat(count);
    assert_eq!(Name::new(&x(64)).as_str(), x(63));
    assert_eq!(Name::new(&(x(61) + "é")).as_str(), x(61) + "é");
    assert_eq!(Name::new(&(x(62) + "éy")).as_str(), x(62));
}

#[test]
fn characters_that_steer_a_terminal_are_replaced() {
    assert_eq!(Name::new("a\x1b[2J\n\0\x7f\u{9b}é").as_str(), "a?[2J????é");
}

#[test]
fn characters_that_reorder_or_break_a_line_are_replaced() {
    let direction_marks = ['\u{61c}', '\u{200e}', '\u{200f}'];
    for character in ('\u{2028}'..='\u{202e}').chain('\u{2066}'..='\u{2069}').chain(direction_marks) {
        assert_eq!(Name::new(&format!("a{character}b")).as_str(), "a?b", "{character:?}");
    }
}
