//! The benchmark's own guest program.

fn main() -> anyhow::Result<()> {
    verbs_check::bench::main()
}
