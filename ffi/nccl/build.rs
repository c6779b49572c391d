//! Keeps the plugin in memory after `dlclose`. NCCL unloads it with its last communicator, when the
//! thread of a connection that it never finished or closed may still run.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    }
}
