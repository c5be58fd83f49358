//! `man` and `completions`.

use crate::assert_has;
use crate::support::{BINARY, command, run, run_with_input};

#[test]
fn the_man_page_formats_without_a_warning_and_covers_the_nested_commands() {
    let roff = run(command(BINARY).arg("man")).success().stdout;
    let mut groff = command("groff");
    let page = run_with_input(groff.args(["-man", "-ww", "-Tascii", "-P-cbou"]), roff).success();
    assert_eq!(page.stderr, "");
    assert_has(
        &page.stdout,
        &["bird-relay queue list", "--older-than AGE", "EXIT STATUS", "SIGHUP"],
    );
    assert_has(&page.stdout, &["-f ADDRESS", "-bp", "BIRD_RELAY_SMTP", "75     The", "deferred"]);
}

#[test]
fn bash_completes_a_nested_command() {
    let script = r#"source <("$0" completions bash)
        COMP_WORDS=(bird-relay queue ret) COMP_CWORD=2
        $(complete -p bird-relay | sed -E 's/.*-F ([^ ]+).*/\1/') bird-relay ret queue
        echo "${COMPREPLY[@]}""#;
    assert_eq!(run(command("bash").args(["-c", script, BINARY])).success().stdout, "retry\n");
}
