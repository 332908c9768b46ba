//! The `softhca` command, built inside this package so that Cargo hands the tests its path.

fn main() -> std::process::ExitCode {
    softhca::main()
}
