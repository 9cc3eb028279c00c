//! Compiles the C++ so that it needs no libstdc++, which could displace a program's own copy.

const SOURCE: &str = "src/ct2_allocator.cc";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    if !std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        return;
    }
    cc::Build::new()
        .cpp(true)
        .std("c++11")
        .cpp_link_stdlib(None)
        // Type information and catching both need libstdc++.
        .flags(["-fno-rtti", "-fno-exceptions"])
        // With the tables, an exception still passes through.
        .flag("-fasynchronous-unwind-tables")
        .flag("-fvisibility=hidden")
        .file(SOURCE)
        .compile("gpushim_cshim");
}
