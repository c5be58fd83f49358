//! `bird-relay convert`.

#[derive(clap::Args)]
pub struct Args {}

pub fn run(global: &super::Global, _args: Args) -> anyhow::Result<std::process::ExitCode> {
    let _ = (&global.config, global.json);
    anyhow::bail!("this command is not built yet")
}
