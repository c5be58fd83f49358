//! `bird-relay hash-password`: makes the `password_hash` of a user.

use std::io::{IsTerminal, Read, Write, stdin, stdout};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use argon2::{Argon2, PasswordHasher};

use super::global::Global;

/// With the longest name, this still fits an AUTH line.
const MAX_PASSWORD: usize = 1024;

/// The password is asked for at a terminal, and otherwise read from standard input. It is never
/// an argument, which other users could see.
#[derive(clap::Args)]
pub struct Args {}

pub fn run(global: &Global, _args: Args) -> anyhow::Result<ExitCode> {
    let password = if stdin().is_terminal() { ask()? } else { read()? };
    ensure!(!password.is_empty(), "the password is empty");
    ensure!(password.len() <= MAX_PASSWORD, "the password is longer than {MAX_PASSWORD} bytes");
    ensure!(!password.contains(['\r', '\n', '\0']), "the password must be one line, with no NUL");
    let hash = Argon2::default().hash_password(password.as_bytes())?.to_string();
    if global.json {
        writeln!(stdout(), "{}", serde_json::json!({ "password_hash": hash }))?;
    } else {
        writeln!(stdout(), "{hash}")?;
    }
    Ok(ExitCode::SUCCESS)
}

fn ask() -> anyhow::Result<String> {
    let password = rpassword::prompt_password("Password: ")?;
    ensure!(password == rpassword::prompt_password("Again: ")?, "the passwords differ");
    Ok(password)
}

fn read() -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    (stdin().take(4 * MAX_PASSWORD as u64).read_to_end(&mut bytes))
        .context("cannot read the password from standard input")?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed, "the password is not UTF-8");
    Ok(text.trim_end_matches(['\r', '\n']).to_owned())
}
