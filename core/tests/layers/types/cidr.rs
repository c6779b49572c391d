use verbcore_core::types::Cidr;

fn contains(subnet: &str, address: &str) -> bool {
    subnet.parse::<Cidr>().unwrap().contains(address.parse().unwrap())
}

#[test]
fn a_subnet_ends_at_its_prefix() {
    assert!(contains("10.0.0.7/23", "10.0.1.255"));
    assert!(!contains("10.0.0.7/23", "10.0.2.0"));
    assert!(contains("fd00::7/128", "fd00::7"));
    assert!(!contains("fd00::7/128", "fd00::6"));
    assert!(contains("0.0.0.0/0", "192.0.2.1"));
    assert!(!contains("::/0", "192.0.2.1"));
}

#[test]
fn text_keeps_the_host_bits_and_needs_a_prefix_that_fits() {
    assert_eq!("10.0.0.7/24".parse::<Cidr>().unwrap().to_string(), "10.0.0.7/24");
    for text in ["10.0.0.7", "10.0.0.7/33", "fd00::/129", "/8", "10.0.0.7/"] {
        assert!(text.parse::<Cidr>().is_err(), "{text}");
    }
}
