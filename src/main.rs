fn main() -> std::process::ExitCode {
    bird_relay::cli::main()
}
