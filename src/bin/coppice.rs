//! The operator's binary.

fn main() -> std::process::ExitCode {
    coppice_operator::cli::main()
}
