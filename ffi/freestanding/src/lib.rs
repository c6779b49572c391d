//! verbcore's C library with no operating system. All that it adds to `verbcore-ffi` is a panic handler.

#![no_std]

/// Only the place is reported, so that no message of a panic takes flash.
#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    if !cfg!(feature = "error-text") {
        verbcore_ffi::report_panic(&"");
    } else if let Some(place) = info.location() {
        verbcore_ffi::report_panic(&format_args!("verbcore has a bug at {}:{}", place.file(), place.line()));
    }
    loop {
        core::hint::spin_loop();
    }
}
