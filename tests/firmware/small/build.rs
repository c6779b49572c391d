fn main() {
    println!("cargo:rustc-link-search={}", env!("CARGO_MANIFEST_DIR"));
    println!("cargo:rustc-link-arg=-Tlink.x");
    // Identical functions are kept once.
    println!("cargo:rustc-link-arg=--icf=all");
}
