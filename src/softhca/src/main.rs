//! The `softhca` executable.

fn main() -> std::process::ExitCode {
    softhca::main()
}
