//! Another project's Rust library, with its own copy of `std`, its own allocations and its own unwinding.

#[unsafe(no_mangle)]
pub extern "C" fn other_catches_a_panic() -> bool {
    std::panic::set_hook(Box::new(|_| {}));
    std::panic::catch_unwind(|| panic!("{}", String::from("on purpose"))).is_err()
}
