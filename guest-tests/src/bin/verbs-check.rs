//! The byte-checking program, built inside this package so that Cargo hands the tests its path.

fn main() -> std::process::ExitCode {
    verbs_check::main()
}
